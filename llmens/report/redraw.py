"""`redraw`: a Markdown page of tables and figures from a file of test episodes."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

from llmens.core.errors import UserError
from llmens.core.files import digest, write_text
from llmens.report import overview, table
from llmens.report.canvas import as_svg, house_style
from llmens.report.comparison import paired_scores
from llmens.report.score_figures import HISTOGRAMS_CAPTION, histograms_figure, studies_figure
from llmens.report.subset_figures import subsets_caption, subsets_figure
from llmens.report.subsets import of_whole_pool, study_results, with_subset
from llmens.report.text import counted, markdown, markdown_table

_SEED = 0
_CHECKSUM = re.compile(r"(.*)<!-- llmens redraw (\w+) -->\n?", re.DOTALL)


def redraw(episodes: pd.DataFrame, name: str, folder: Path) -> Path:
    """Write `<name>.md`, and its figures in `<name>/`. The same episodes give the same bytes.

    Each file ends with a checksum of itself. Only a file that still matches its checksum is replaced or deleted.
    """
    page, figure_folder = folder / f"{name}.md", folder / name
    text, figures = _draw(episodes, name)
    texts = {figure_folder / file: svg for file, svg in figures.items()} | {page: text}
    foreign = [path for path in (folder, figure_folder) if os.path.lexists(path) and not path.is_dir()]
    foreign += [path for path in reversed(texts) if os.path.lexists(path) and not _is_as_drawn(path)]
    if foreign:
        others = f" and {counted(len(foreign) - 1, 'file')} in {figure_folder}" * (len(foreign) > 1)
        raise UserError(
            f"redraw would replace {foreign[0]}{others}, which it cannot tell from your own work. Everything is left "
            "as it is. Move that away, or give another --out."
        )
    earlier = page.read_text(encoding="utf-8") if page.exists() else ""
    for path, content in texts.items():
        write_text(path, f"{content}<!-- llmens redraw {digest(content)} -->\n")
    for path in figure_folder.glob("*.svg"):
        if path.name not in figures and _link(name, path.name) in earlier and _is_as_drawn(path):
            path.unlink()
    return page


def _is_as_drawn(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    found = _CHECKSUM.fullmatch(path.read_text(encoding="utf-8", errors="replace"))
    return found is not None and digest(found[1]) == found[2]


def _draw(episodes: pd.DataFrame, name: str) -> tuple[str, dict[str, str]]:
    """Return the page, and the SVG of each figure by its file's name."""
    figures: dict[str, str] = {}
    studies = dict(iter(episodes.groupby("study", sort=False)))
    wholes = {study: of_whole_pool(own) for study, own in studies.items()}
    results = {study: study_results(study, own["env"].iloc[0], own, _SEED) for study, own in studies.items()}
    of_wholes = of_whole_pool(pd.concat(results.values(), ignore_index=True))
    corrected = overview.corrected_results(wholes, _SEED)

    def picture(figure: Figure, *words: str) -> str:
        file = ".".join([*(quote(word, safe="") for word in words), "svg"])
        figures[file] = as_svg(figure)
        return f"![{markdown(' '.join(words))}]{_link(name, file)}"

    parts = [f"# {markdown(name)}", f"Drawn by `llmens redraw` from {len(episodes):,} test episodes."]
    with house_style():
        parts += [
            "## Gains over the best single agent",
            f"{overview.gains_in_words(corrected)} A method's intervals hold together at 95% over the studies.",
            picture(studies_figure(corrected), "gains"),
            markdown_table(overview.gains_table(corrected)),
        ]
        if len(duels := overview.duels_table(wholes, _SEED)) > 1:
            parts += ["## One method against another", overview.duels_caption(wholes), markdown_table(duels)]
        if len(pairs := overview.pairs_table(results)) > 1:
            caption = "The number of pairs with each verdict, against the member that did better in validation."
            parts += ["## Pairs", caption, markdown_table(pairs)]
        if len(paper := overview.paper_table(wholes)) > 1:
            caption = "Our mean, on the n seeds that the whole row played / that of Table 1 of the LLM-Ens paper."
            parts += ["## Beside the paper", caption, markdown_table(paper)]
        parts.append(table.scores_section(of_wholes))
        for study, own in results.items():
            parts.append(f"## {markdown(study)}")
            if len(subsets := with_subset(own)):
                parts += [subsets_caption(subsets), picture(subsets_figure(subsets), study, "subsets")]
            else:
                shown = paired_scores(wholes[study])[list(table.leading(own)["method"])]
                parts += [HISTOGRAMS_CAPTION, picture(histograms_figure(shown), study, "histograms")]
    return "\n\n".join([*parts, ""]), figures


def _link(name: str, file: str) -> str:
    return f"({quote(name)}/{quote(file)})"
