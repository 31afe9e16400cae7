"""The paper's table, with methods down the side and studies across, as Markdown, LaTeX and CSV."""

from typing import NamedTuple

import pandas as pd

from llmens.report.comparison import in_order
from llmens.report.overview import PAPER_RULES
from llmens.report.text import MISSING, decimals_for, latex, markdown, markdown_table, number

CAPTION = (
    "Mean (std) of test scores. The best of a study is in bold and the second underlined; references are not ranked. "
    "n is given where a method played fewer episodes; places go by the gain over the best agent on the same seeds."
)
MAX_AGENTS = 8
_STUDIES_ACROSS = 4
_HEADINGS = {"baseline": "Alone", "ensemble": "Ensembles", "control": "References"}


class Cell(NamedTuple):
    text: str
    place: str = ""
    """It is `best`, `second` or empty."""


class Block(NamedTuple):
    """A part of the table, with as many studies as fit side by side."""

    studies: list[str]
    episodes: list[int]
    groups: dict[str, dict[str, list[Cell]]]


def without_weak_agents(results: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows of agents that are not among their study's best `MAX_AGENTS`."""
    agents = results[results["family"] == "agent"]
    ranks = agents.groupby("study")["gain"].rank(method="first", ascending=False)
    return results.drop(ranks.index[ranks > MAX_AGENTS])


def caption(results: pd.DataFrame) -> str:
    cut = len(without_weak_agents(results)) < len(results)
    rules = [rule for rule in PAPER_RULES[1:] if rule in set(results["method"])]
    words = f" The paper's rule is llm_ens; as {' and '.join(rules)} it plays on that labeller in place of an LLM."
    return (
        CAPTION
        + " A method that breaks a limit has no place." * (not results["keeps_limits"].all())
        + words * bool(rules)
        + (f" A large pool shows its {MAX_AGENTS} best agents; table.csv has them all." if cut else "")
    )


def blocks(results: pd.DataFrame) -> list[Block]:
    shown = without_weak_agents(results.assign(place=_places(results)))
    columns = {study: _column(rows) for study, rows in shown.groupby("study", sort=False)}
    episodes, headings = results.groupby("study")["n"].max(), _headings(results)
    laid_out = []
    for start in range(0, len(columns), _STUDIES_ACROSS):
        studies = list(columns)[start : start + _STUDIES_ACROSS]
        groups: dict[str, dict[str, list[Cell]]] = {}
        for method in in_order(method for study in studies for method in columns[study]):
            cells = [columns[study].get(method, Cell(MISSING)) for study in studies]
            groups.setdefault(headings[method], {})[method] = cells
        laid_out.append(Block(studies, episodes[studies].tolist(), groups))
    return laid_out


def as_markdown(results: pd.DataFrame) -> str:
    parts = ["## Scores", caption(results)]
    marks = {"best": "**{}**", "second": "<ins>{}</ins>", "": "{}"}
    for block in blocks(results):
        rows = [["Method", *(f"{markdown(study)} (n={n})" for study, n in zip(*block[:2], strict=True))]]
        for group, methods in block.groups.items():
            rows.append([f"*{group}*", *[""] * len(block.studies)])
            for method, cells in methods.items():
                rows.append([markdown(method), *(marks[cell.place].format(cell.text) for cell in cells)])
        parts.append(markdown_table(rows))
    return "\n\n".join(parts)


def as_latex(results: pd.DataFrame) -> str:
    """Return `tabular` blocks that need no LaTeX package."""
    marks = {"best": r"\textbf{%s}", "second": r"\underline{%s}", "": "%s"}
    lines = [f"% {caption(results)}"]
    for block in blocks(results):
        heads = (f"{latex(study)} (n={n})" for study, n in zip(*block[:2], strict=True))
        lines += [
            rf"\begin{{tabular}}{{l{'r' * len(block.studies)}}}",
            r"\hline",
            " & ".join(["Method", *heads]) + r" \\",
        ]
        for group, methods in block.groups.items():
            lines += [r"\hline", rf"\multicolumn{{{len(block.studies) + 1}}}{{l}}{{\textit{{{group}}}}} \\"]
            for method, cells in methods.items():
                scores = (marks[cell.place] % cell.text.replace("-", "$-$").replace(MISSING, "--") for cell in cells)
                lines.append(" & ".join([latex(method), *scores]) + r" \\")
        lines += [r"\hline", r"\end{tabular}", ""]
    return "\n".join(lines)


def as_frame(results: pd.DataFrame) -> pd.DataFrame:
    """Return a row for every method, with each study's mean, std, n and place in columns of their own."""
    methods = in_order(results["method"])
    table = {"method": methods, "group": _headings(results)[methods].array}
    for study, rows in results.assign(place=_places(results)).astype({"n": "Int64"}).groupby("study", sort=False):
        own = rows.set_index("method").reindex(methods)
        table |= {f"{study} {column}": own[column].array for column in ("mean", "std", "n", "place")}
    return pd.DataFrame(table)


def _headings(results: pd.DataFrame) -> pd.Series:
    return results.groupby("method")["role"].first().map(_HEADINGS)


def _places(results: pd.DataFrame) -> pd.Series:
    """Rank by the paired gain, since a mean of fewer episodes depends on their seeds. Equal gains share a place."""
    rivals = results[(results["role"] != "control") & results["keeps_limits"].fillna(True)]
    ranks = rivals["gain"].round(9).groupby(rivals["study"]).rank(method="dense", ascending=False)
    return ranks.map({1: "best", 2: "second"}).reindex(results.index).fillna("")


def _column(rows: pd.DataFrame) -> dict[str, Cell]:
    decimals, most = decimals_for(rows["mean"]), rows["n"].max()
    return {
        row.method: Cell(
            f"{number(row.mean, decimals)} ({number(row.std, decimals)})" + (f" n={row.n}" if row.n < most else ""),
            row.place,
        )
        for row in rows.itertuples()
    }
