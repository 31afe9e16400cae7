"""`redraw`: a Markdown page of tables and figures from a file of test episodes."""

from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

from llmens.errors import UserError
from llmens.files import write_text
from llmens.report import overview, table
from llmens.report.canvas import as_svg, house_style
from llmens.report.comparison import paired_scores
from llmens.report.score_figures import HISTOGRAMS_CAPTION, histograms_figure, studies_figure
from llmens.report.subset_figures import subsets_caption, subsets_figure
from llmens.report.subsets import of_whole_pool, study_results, with_subset
from llmens.report.text import markdown, markdown_table

_SEED = 0
_SIGNATURE = "Drawn by `llmens redraw`"


def redraw(episodes: pd.DataFrame, name: str, folder: Path) -> Path:
    """Writes `<name>.md`, and its figures in `<name>/`. The same episodes give the same bytes."""
    page = folder / f"{name}.md"
    earlier = page.read_text(encoding="utf-8", errors="replace") if page.exists() else _SIGNATURE
    if _SIGNATURE not in earlier:
        raise UserError(f"{page} is not a page that this command drew, and is left as it is. Give another --out.")
    studies = dict(iter(episodes.groupby("study", sort=False)))
    wholes = {study: of_whole_pool(own) for study, own in studies.items()}
    results = {study: study_results(study, own["env"].iloc[0], own, _SEED) for study, own in studies.items()}
    of_wholes = of_whole_pool(pd.concat(results.values(), ignore_index=True))
    corrected = overview.corrected_results(wholes, _SEED)

    def picture(figure: Figure, *words: str) -> str:
        file = ".".join([*(quote(word, safe="") for word in words), "svg"])
        write_text(folder / name / file, as_svg(figure))
        return f"![{markdown(' '.join(words))}]{_link(name, file)}"

    parts = [f"# {markdown(name)}", f"{_SIGNATURE} from {len(episodes):,} test episodes."]
    with house_style():
        parts += [
            "## Gains over the best single agent",
            f"{overview.gains_in_words(corrected)} A method's intervals hold together at 95% over the studies.",
            picture(studies_figure(corrected), "gains"),
            markdown_table(overview.gains_table(corrected)),
        ]
        if len(duels := overview.duels_table(wholes, _SEED)) > 1:
            caption = "The number of studies with each verdict, paired by seed. A row's verdicts hold together at 95%."
            parts += ["## One method against another", caption, markdown_table(duels)]
        if len(pairs := overview.pairs_table(results)) > 1:
            caption = "The number of pairs with each verdict, against the member that did better in validation."
            parts += ["## Pairs", caption, markdown_table(pairs)]
        if len(paper := overview.paper_table(wholes)) > 1:
            caption = (
                "Our mean, on the n seeds that the whole row played / that of Table 1 of the LLM-Ens paper. "
                "Without live labels, ours is `llm_ens:student`."
            )
            parts += ["## Beside the paper", caption, markdown_table(paper)]
        parts.append(table.scores_section(of_wholes))
        for study, own in results.items():
            parts.append(f"## {markdown(study)}")
            if len(subsets := with_subset(own)):
                parts += [subsets_caption(subsets), picture(subsets_figure(subsets), study, "subsets")]
            else:
                shown = paired_scores(wholes[study])[list(table.leading(own)["method"])]
                parts += [HISTOGRAMS_CAPTION, picture(histograms_figure(shown), study, "histograms")]
    write_text(page, text := "\n\n".join(parts) + "\n")
    for figure in (folder / name).glob("*.svg"):
        if (link := _link(name, figure.name)) in earlier and link not in text:
            figure.unlink()
    return page


def _link(name: str, file: str) -> str:
    return f"({quote(name)}/{quote(file)})"
