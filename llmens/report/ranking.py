"""A study's methods as the report lists them: sorted by score, with those that play alike in one row."""

from dataclasses import dataclass

import pandas as pd

from llmens.core.statistics import Interval
from llmens.methods.names import SHUFFLED, parse_name
from llmens.methods.registry import method_of
from llmens.report.method_names import title_of
from llmens.report.results import StudyResults
from llmens.report.study_data import StudyData
from llmens.report.table import without_weak_agents

BASELINE = "baseline"
_SYNONYMS = ("average_probability", SHUFFLED)
"""Other names of methods. A row that they share with another method is named after that method."""
_DISTINCT_SCORES = 3  # policies that all reach a cap, or all fail, have equal scores without playing alike


@dataclass(frozen=True)
class Entry:
    """One policy, with the results of the methods that play it."""

    method: str
    aliases: list[str]
    """The other methods that play alike. `selected` is never among them."""
    title: str
    is_selected: bool
    is_control: bool
    n: int
    score: Interval
    std: float
    gain: Interval
    verdict: str
    """It is `baseline` for the best single agent."""
    episodes_to_settle: float

    @property
    def is_baseline(self) -> bool:
        return self.verdict == BASELINE

    @property
    def definition(self) -> str:
        return method_of(self.method).description


def rank_methods(data: StudyData, results: StudyResults) -> list[Entry]:
    """Return the entries, the highest mean first. Of a large pool only the best agents have one."""
    rows = without_weak_agents(results.rows).set_index("method")
    groups: dict[object, list[str]] = {}
    for method in rows.index:
        # The method that was selected may have been given only the first of the episodes that `selected` played.
        is_part = all(one.selected == method for one in data.choices) and rows["n"][method] < rows["n"]["selected"]
        player = "selected" if is_part else method
        groups.setdefault(_play_of(player, data, results.scores.table[player].dropna()), []).append(method)
    entries = [_entry(methods, rows, data) for methods in groups.values()]
    return sorted(entries, key=lambda entry: (-round(entry.score.mean, 9), not entry.is_selected))


def _play_of(method: str, data: StudyData, scores: pd.Series) -> object:
    """Return a key that is equal for methods with the same score on every seed, unless that may be chance."""
    if scores.nunique() >= _DISTINCT_SCORES:
        return tuple(scores.items())
    specs = (choice.recipes[method].key if method in choice.recipes else method for choice in data.choices)
    return (*scores.items(), *specs)


def _entry(methods: list[str], rows: pd.DataFrame, data: StudyData) -> Entry:
    """Name a group after the baseline, the method that was selected, or else its first in the registry."""
    is_selected, winners = "selected" in methods, [method for method, _ in data.winners]
    preferred = ["best_single", *(winners if is_selected else []), *sorted(methods, key=_SYNONYMS.__contains__)]
    method = next((one for one in preferred if one in methods and one != "selected"), "selected")
    row = rows.loc["selected" if is_selected else method]  # the primary comparison has its own interval
    title = title_of(method)
    if method == "best_single" and len(best := {one.recipes[method].actors[0].name for one in data.choices}) == 1:
        title += f" ({best.pop()})"
    return Entry(
        method=method,
        aliases=[one for one in methods if one not in (method, "selected")],
        title=title,
        is_selected=is_selected,
        is_control=row["role"] == "control" and parse_name(method).family != "distilled",
        n=int(row["n"]),
        score=Interval(*row[["mean", "ci_low", "ci_high"]]),
        std=row["std"],
        gain=Interval(*row[["gain", "gain_low", "gain_high"]]),
        verdict=BASELINE if method == "best_single" else row["verdict"],
        episodes_to_settle=float("nan") if pd.isna(row["episodes_to_settle"]) else row["episodes_to_settle"],
    )
