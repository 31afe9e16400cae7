"""`table.tex`: each study's ranked methods with their gains and intervals, for a paper."""

import re
from collections.abc import Mapping, Sequence

from llmens.core.objective import Objective
from llmens.core.statistics import interval_decimals
from llmens.experience.names import SHUFFLED, parse_name
from llmens.report.method_names import title_of
from llmens.report.ranking import Entry
from llmens.report.study_data import StudyData
from llmens.report.text import MISSING, counted, decimals_for, latex, number, span

_HEADS = ("Score (std)", "Gain", "Interval")
_NUMBER = re.compile(r"[-+]?\d+(,\d{3})*(\.\d+)?")


def ranked_tables(studies: Sequence[StudyData], rankings: Mapping[str, Sequence[Entry]]) -> str:
    """Return a `tabular` for each study. It needs no package, and stands in the text or inside a `table` alike."""
    return "\n\\bigskip\n\n".join(_tabular(data, rankings[data.study]) for data in studies)


def _tabular(data: StudyData, entries: Sequence[Entry]) -> str:
    objective = Objective.of(data.episodes)
    scores = "Mean score" if objective.name == "return" else f"The {latex(objective.in_words)}"
    decimals, episodes = decimals_for(entry.score.mean for entry in entries), max(entry.n for entry in entries)
    figures = [_figures(entry, decimals) for entry in entries]
    rows = {False: list[str](), True: list[str]()}
    for entry, cells in zip(entries, figures, strict=True):
        title = rf"\textbf{{{latex(entry.title)}}}" if entry.is_selected else latex(entry.title)
        title += rf" ($n={entry.n}$)" * entry.played_fewer
        score, gain, interval = (_NUMBER.sub(lambda one: f"${one[0].replace(',', '{,}')}$", cell) for cell in cells)
        gain += r"\rlap{$^*$}" * (entry.verdict in ("better", "worse"))
        rows[entry.is_control].append(rf"\raggedright {title} & {score} & {gain} & {interval} \\")
    # The names get what the figures leave of the line, so the table fits a column of any usual width.
    characters = sum(max(map(len, column)) for column in zip(_HEADS, *figures, strict=True))
    names = rf"p{{\dimexpr\linewidth-{characters / 2:g}em-6\tabcolsep\relax}}"
    lines = [
        r"{\small\renewcommand{\arraystretch}{1.15}\noindent",
        rf"\begin{{tabular}}{{@{{}}{names}rrr@{{}}}}",
        _across(rf"\textbf{{{latex(data.study)}}} ({latex(data.env_id)})"),
        r"\hline",
        rf"Method & {' & '.join(_HEADS)} \\",
        r"\hline",
        *rows[False],
        *([r"\hline", _across(r"\textit{Controls}"), *rows[True]] if rows[True] else []),
        r"\hline",
        _across(rf"\footnotesize {scores} {_notes(entries, episodes, len(data.choices))}"),
        r"\end{tabular}\par}",
    ]
    return "\n".join([*lines, ""])


def _figures(entry: Entry, decimals: int) -> list[str]:
    score = f"{number(entry.score.mean, decimals)} ({number(entry.std, decimals)})".replace(MISSING, "--")
    if entry.is_baseline:
        return [score, "baseline", ""]
    decimals = interval_decimals([entry.gain], decimals)
    bounds = span(entry.gain.low, entry.gain.high, decimals)
    interval = "--" if bounds == MISSING else f"[{bounds.replace(' to ', ', ')}]"
    return [score, number(entry.gain.mean, decimals, signed=True), interval]


def _notes(entries: Sequence[Entry], episodes: int, repeats: int) -> str:
    words = (
        f"over {counted(episodes, 'test episode')}{f' of {repeats} repeats' * (repeats > 1)}. "
        "The gain is over the best single agent, on the same seeds. The method in bold was selected before the test, "
        r"and its gain has a 95\% confidence interval; the other intervals hold together at 95\% (Bonferroni). "
        "$^*$Clearly better or clearly worse."
    )
    for entry in entries:
        same = [title_of(one) for one in entry.aliases if not (parse_name(one).is_agent or SHUFFLED in one)]
        if same:
            words += f" Same scores as {latex(entry.title)}: {latex('; '.join(same))}."
    return words


def _across(text: str) -> str:
    return rf"\multicolumn{{4}}{{@{{}}p{{\linewidth}}@{{}}}}{{{text}}} \\"
