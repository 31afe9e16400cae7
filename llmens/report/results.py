"""From test episodes to results: each method's score, its gain over the best single agent, and a verdict."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import pandas as pd

from llmens.core.statistics import LEVEL, Interval, corrected_level
from llmens.experience.names import BEST, parse_name
from llmens.experience.parquet import SCHEMAS
from llmens.report.comparison import (
    PairedScores,
    Verdict,
    count_comparisons,
    episodes_to_settle,
    gain_of,
    in_order,
    leads_of,
    results_frame,
    verdict_of,
    with_method_columns,
)
from llmens.report.text import decimals_for
from llmens.selection.subsets import JOINER

BESIDE_SELECTED = ("trained_longer", "lookahead")
"""The controls whose gains are shown beside those of `selected`, study by study."""


class StudyResults:
    """The results of one study. Its tables have the columns of `with_method_columns`."""

    def __init__(self, episodes: pd.DataFrame, seed: int) -> None:
        self.study, self.env_id, self.seed = episodes["study"].iloc[0], episodes["env"].iloc[0], seed
        self._methods = episodes.groupby("method")[["family", "role"]].first()
        subsets = dict(iter(episodes.groupby("subset")))
        self.episodes = subsets.pop("")
        """The test episodes of the whole pool."""
        self.scores = scores = PairedScores(self.episodes)
        primary = count_comparisons([scores.lead("selected")])
        self.comparisons = count_comparisons(map(scores.lead, scores.table)) - primary
        """The number of comparisons with `best_single` that the intervals of all but `selected` are corrected for."""
        levels = dict.fromkeys(scores.table, corrected_level(self.comparisons)) | {"selected": LEVEL}
        self.rows = self.judge(scores, levels)
        """A row for each method of the whole pool."""
        self.decimals = decimals_for(self.rows["mean"])
        self.subset_rows = self._judge_subsets(subsets) if subsets else self.rows[:0]
        """A row for each method of each subset, compared with that subset's own best member."""

    def judge(self, scores: PairedScores, levels: Mapping[str, float], subset: str = "") -> pd.DataFrame:
        """Return a row for each method that has a confidence level in `levels`."""
        rows = scores.summaries(scores.table.columns.intersection(list(levels)), self.seed)
        for method, row in rows.items():
            (gain, low, high), verdict, needed = _verdict(method, scores, self.seed, levels[method])
            row.update(study=self.study, env=self.env_id, method=method, verdict=verdict, episodes_to_settle=needed)
            row.update(gain=gain, gain_low=low, gain_high=high)
        return results_frame(rows.values()).assign(subset=subset).join(self._methods, on="method")

    def _judge_subsets(self, subsets: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """A method's verdicts hold together over the subsets."""
        random = self.episodes[self.episodes["method"] == "random"]
        scores = {subset: PairedScores(pd.concat([own, random])) for subset, own in subsets.items()}
        levels = {
            method: corrected_level(count_comparisons(leads_of(scores.values(), method)))
            for method in {method for own in scores.values() for method in own.table} - {"random"}
        }
        return pd.concat([self.judge(own, levels, subset) for subset, own in scores.items()], ignore_index=True)


class Results:
    """The results of every study in a table with the columns of `episodes.csv`.

    The report, `llmens redraw` and the Python interface all start from this. Each study needs episodes of `random`,
    `best_single` and `selected`.
    """

    def __init__(self, episodes: pd.DataFrame, seed: int) -> None:
        self.seed = seed
        self.studies = [
            StudyResults(own, seed) for _, own in with_method_columns(episodes).groupby("study", sort=False)
        ]
        self.rows = pd.concat([study.rows for study in self.studies], ignore_index=True)
        """A row for each method of each study's whole pool."""

    def stored(self) -> pd.DataFrame:
        """Return the rows of the `results` view, in which the name of a subset's method ends in the subset."""
        rows = pd.concat([own for one in self.studies for own in (one.rows, one.subset_rows)], ignore_index=True)
        names = [
            parse_name(row.method).in_subset(row.subset) if row.subset else row.method for row in rows.itertuples()
        ]
        return rows.assign(method=names)[SCHEMAS["results"].names]

    @cached_property
    def over_studies(self) -> pd.DataFrame:
        """The rows and shares of `selected` and its rivals, with verdicts that hold together over the studies."""
        scores = [study.scores for study in self.studies]
        shown = ("random", "best_single", "selected", *BESIDE_SELECTED)
        levels = {method: level_over_studies(leads_of(scores, method)) for method in shown}
        return with_shares(pd.concat([one.judge(one.scores, levels) for one in self.studies], ignore_index=True))


def results_table(
    study: str, env_id: str, episodes: pd.DataFrame, seed: int, same_episode: bool = False
) -> pd.DataFrame:
    """Return the rows of the `results` view for one study's test episodes.

    `same_episode` says that every seed gave the same episode. There are then no intervals, and no verdict is clear.
    """
    return Results(episodes.assign(study=study, env=env_id, same_episode=same_episode), seed).stored()


def level_over_studies(leads: Iterable[pd.Series]) -> float:
    """Return the confidence level, corrected for the number of studies in which two methods differ."""
    return corrected_level(sum(count_comparisons([lead]) for lead in leads))


def with_shares(rows: pd.DataFrame) -> pd.DataFrame:
    """Add `best`, the best agent's score on each row's seeds, and `share`, the gain over it where it is above 0.

    Both are NaN where that agent's interval holds 0, because a share of next to nothing is huge and mostly chance.
    """
    near_zero = (rows["method"] == "best_single") & (rows["ci_low"] <= 0) & (rows["ci_high"] >= 0)
    best = rows["mean"] - rows["gain"]
    best = best.mask(near_zero.groupby([rows["study"], rows["subset"]]).transform("any") | (best == 0))
    return rows.assign(best=best, share=rows["gain"] / best.where(best > 0))


def are_pairs(subset_rows: pd.DataFrame) -> bool:
    return bool(subset_rows["subset"].str.contains(JOINER, regex=False).any())


def ensembles_of(subset_rows: pd.DataFrame) -> list[str]:
    """List the ensembles that played in every subset."""
    counts = subset_rows.loc[subset_rows["role"] == "ensemble", "method"].value_counts()
    return in_order(counts.index[counts == subset_rows["subset"].nunique()])


def _verdict_by_limits(method: str, of_gain: Verdict, scores: PairedScores, seed: int, level: float) -> Verdict | None:
    """Keeping the limits counts before any gain. Return None where the gain decides."""
    if scores.excess(method):
        is_clear = of_gain == "worse" or scores.clearly_breaks(method, seed, level)
        return "worse" if is_clear and not scores.excess(BEST) else "unclear"
    if not scores.excess(BEST):
        return None
    if scores.clearly_breaks(BEST, seed, level) and not scores.trails_random(method):
        return "better"
    return None if of_gain == "better" else "unclear"


def _verdict(method: str, scores: PairedScores, seed: int, level: float) -> tuple[Interval, Verdict, float]:
    """Return a method's gain, its verdict, and the number of episodes that would settle an unclear one."""
    over_best, over_random = scores.lead(method), scores.lead(method, "random")
    gain = gain_of(over_best, seed, level)
    verdict = verdict_of(gain)
    if by_limits := _verdict_by_limits(method, verdict, scores, seed, level):
        return gain, by_limits, math.inf
    if verdict == "worse":
        return gain, verdict, math.inf
    needed = [episodes_to_settle(over_best, level)] if verdict == "unclear" else []
    # `better` takes both comparisons, so the second can only lower the rate of false verdicts and needs no correction.
    if gain.mean > 0 and (over_random.count() < over_best.count() or scores.excess("random")):
        if scores.trails_random(method):  # a few episodes of random play cannot show a clear lead, so none is asked for
            return gain, "unclear", math.inf
    elif gain.mean > 0 and verdict_of(gain_of(over_random, seed, level)) != "better":
        verdict = "unclear"
        needed.append(episodes_to_settle(over_random, level) if over_random.mean() > 0 else math.inf)
    return gain, verdict, max(needed, default=math.inf)
