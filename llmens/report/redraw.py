"""`redraw`: a Markdown page of tables and figures from a file of test episodes."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure

from llmens.core.errors import UserError
from llmens.core.files import digest, write_text
from llmens.experience.names import BEST
from llmens.report import table
from llmens.report.measures import objective_remarks
from llmens.report.overview import overview_tables
from llmens.report.plotting import as_svg, report_style
from llmens.report.results import Results
from llmens.report.score_figures import HISTOGRAMS_CAPTION, histograms_figure, studies_figure
from llmens.report.subset_figures import subsets_caption, subsets_figure
from llmens.report.text import counted, markdown, markdown_message, markdown_table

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
    results = Results(episodes, _SEED)

    def picture(figure: Figure, *words: str) -> str:
        file = ".".join([*(quote(word, safe="") for word in words), "svg"])
        figures[file] = as_svg(figure)
        return f"![{markdown(' '.join(words))}]{_link(name, file)}"

    parts = [f"# {markdown(name)}", f"Drawn by `llmens redraw` from {len(episodes):,} test episodes."]
    with report_style():
        for index, (title, caption, header, rows) in enumerate(overview_tables(results)):
            parts += [f"## {title}", markdown_message(caption)]
            if index == 0:
                parts.append(picture(studies_figure(results.over_studies), "gains"))
            parts.append(markdown_table([header, *(list(map(markdown, row)) for row in rows)]))
        parts.append(table.as_markdown(results.rows))
        for own in results.studies:
            parts.append(f"## {markdown(own.study)}")
            parts += map(markdown, objective_remarks(own.scores, [own.scores.method_to_use, "selected", BEST], _SEED))
            if len(subsets := own.subset_rows):
                parts += [subsets_caption(subsets), picture(subsets_figure(subsets), own.study, "subsets")]
            else:
                histograms = histograms_figure(own.scores.by_episode, table.without_weak_agents(own.rows))
                parts += [HISTOGRAMS_CAPTION, picture(histograms, own.study, "histograms")]
    return "\n\n".join([*parts, ""]), figures


def _link(name: str, file: str) -> str:
    return f"({quote(name)}/{quote(file)})"
