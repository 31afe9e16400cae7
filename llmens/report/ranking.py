"""A study's methods as the report lists them: sorted by gain, with those that play alike in one row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmens.core.statistics import Interval
from llmens.experience.names import AGENT_PREFIX, BEST, SHUFFLED, parse_name
from llmens.report.measures import cells_beside, tested_means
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
    played_fewer: bool
    score: Interval
    std: float
    gain: Interval
    verdict: str
    """It is `baseline` for the best single agent."""
    episodes_to_settle: float
    breaks_limit: bool
    beside: dict[str, str]
    """The text of the figures that stand beside its score, by their headings."""

    @property
    def is_baseline(self) -> bool:
        return self.verdict == BASELINE


def rank_methods(data: StudyData, results: StudyResults) -> list[Entry]:
    """Return the entries, the highest gain first. Of a large pool only the best agents have one.

    The gain is paired by seed, so unlike the mean it compares methods that played different numbers of episodes.
    """
    rows = without_weak_agents(results.rows).set_index("method")
    scores, groups = results.scores.table, dict[object, list[str]]()
    policies = {method: _policies(method, data) for method in rows.index}
    for method in rows.index:
        # One policy may have played under several names, and fewer episodes under some of them.
        own = scores[method].dropna()
        names = (one for one in policies if policies[one] == policies[method] and own.equals(scores[one][own.index]))
        own = scores[max(names, key=rows["n"].get)].dropna()
        key = (*own.items(), *policies[method] * (own.nunique() < _DISTINCT_SCORES))
        groups.setdefault(key, []).append(method)
    beside = cells_beside(results.scores.objective, tested_means(results.scores))
    entries = [_entry(methods, rows, beside, data) for methods in groups.values()]
    return sorted(entries, key=lambda entry: (-round(entry.gain.mean, 9), not entry.is_selected))


def validation_ranking(data: StudyData) -> pd.DataFrame:
    """Return each candidate's mean and episodes in validation, over all repeats. Those that lasted longest come first.

    Other names of the best single agent are left out. Release 0.1 stored no counts, which are then NaN.
    """
    rows = [
        (method, mean, choice.validate_episodes.get(method, np.nan))
        for choice in data.choices
        for method, mean in choice.validate_means.items()
        if method == BEST
        or (method != AGENT_PREFIX + data.best_member and _policies(method, data) != _policies(BEST, data))
    ]
    methods = pd.DataFrame(rows, columns=["method", "mean", "episodes"]).groupby("method", sort=False)
    table = methods["mean"].mean().to_frame().assign(episodes=methods["episodes"].sum(min_count=1))
    return table.sort_values(["episodes", "mean"], ascending=False, kind="stable")


def _policies(method: str, data: StudyData) -> list[str]:
    """Return the key of the method's policy in each repeat."""
    return [choice.recipes[method].key if method in choice.recipes else method for choice in data.choices]


def _entry(methods: list[str], rows: pd.DataFrame, beside: pd.DataFrame, data: StudyData) -> Entry:
    """Name a group after the baseline, the method that was selected, or else its first in the registry."""
    is_selected, winners = "selected" in methods, [method for method, _ in data.winners]
    preferred = [BEST, *(winners if is_selected else []), *sorted(methods, key=_SYNONYMS.__contains__)]
    untested = winners[0] if len(winners) == 1 and winners[0] not in rows.index else "selected"
    method = next((one for one in preferred if one in methods and one != "selected"), untested)
    # The primary comparison has its own interval.
    row = rows.loc["selected" if is_selected else max([method, *methods], key=rows["n"].get)]
    return Entry(
        method=method,
        aliases=[one for one in methods if one not in (method, "selected")],
        title=title_of(method) + f" ({data.best_member})" * bool(method == BEST and data.best_member),
        is_selected=is_selected,
        is_control=row["role"] == "control" and parse_name(method).family != "distilled",
        n=int(row["n"]),
        played_fewer=bool(row["n"] < rows["n"].max()),
        score=Interval(*row[["mean", "ci_low", "ci_high"]]),
        std=row["std"],
        gain=Interval(*row[["gain", "gain_low", "gain_high"]]),
        verdict=BASELINE if method == BEST else row["verdict"],
        episodes_to_settle=float("nan") if pd.isna(row["episodes_to_settle"]) else row["episodes_to_settle"],
        breaks_limit=not (pd.isna(row["keeps_limits"]) or row["keeps_limits"]),
        beside=beside.loc[row.name].to_dict(),
    )
