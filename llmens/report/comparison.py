"""A study's test scores, paired by repeat and seed."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from llmens.core.seeding import MAX_EPISODES
from llmens.core.statistics import (
    LEVEL,
    Interval,
    Sample,
    mean_interval,
    repeats_interval,
    size_to_settle,
    smallest_sample,
)
from llmens.report.methods import in_order

Verdict = Literal["better", "worse", "unclear"]


def paired_scores(episodes: pd.DataFrame) -> pd.DataFrame:
    """A row for each (repeat, seed) and a column for each method; NaN where the method did not play."""
    scores = episodes.pivot(index=["repeat", "seed"], columns="method", values="score")
    return scores.sort_index()[in_order(scores.columns)].astype("float64")


class PairedScores:
    """One pool's test scores, ready for `interval_of`.

    Where a method plays the same policy in every repeat, its episodes are one sample and are counted as one repeat.
    The optional column `same_policy` marks such methods.
    """

    def __init__(self, episodes: pd.DataFrame) -> None:
        self.table = paired_scores(episodes)
        self._same_policy = set()
        if "same_policy" in episodes:
            self._same_policy = set(self.table) - set(episodes.loc[~episodes["same_policy"], "method"])

    def of(self, method: str) -> pd.Series:
        return self._pooled(self.table[method], method)

    def lead(self, method: str, rival: str = "best_single") -> pd.Series:
        """Return the method's score less the rival's, on each seed."""
        return self._pooled(self.table[method] - self.table[rival], method, rival)

    def _pooled(self, column: pd.Series, *methods: str) -> pd.Series:
        if not self._same_policy.issuperset(methods):
            return column
        seeds = column.index.get_level_values("seed")
        return column.set_axis(pd.MultiIndex.from_arrays([np.zeros(len(seeds), int), seeds], names=column.index.names))


def count_comparisons(leads: Iterable[pd.Series]) -> int:
    """Count the paired differences that can each give a false verdict of their own.

    The rest are aliases. One that is 0 on every seed gives no verdict, and those that are equal give the same one.
    """
    played = (lead.dropna() for lead in leads)
    return len({(lead.index.get_level_values("seed").to_numpy().tobytes(), *lead) for lead in played if lead.any()})


def by_repeat(column: pd.Series) -> list[Sample]:
    """The values of a column of `paired_scores`, or of a difference of two, for each repeat of the study."""
    values, repeats = column.to_numpy(), column.index.get_level_values("repeat").to_numpy()
    return [values[(repeats == repeat) & ~np.isnan(values)] for repeat in np.unique(repeats)]


def interval_of(column: pd.Series, seed: int, level: float = LEVEL) -> Interval:
    # Every interval starts from the same seed, so that methods with equal scores get equal bounds.
    rng = np.random.default_rng(seed)
    repeats = by_repeat(column)
    return mean_interval(repeats[0], rng, level) if len(repeats) == 1 else repeats_interval(repeats, rng, level)


def verdict_of(gain: Interval) -> Verdict:
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"


def episodes_to_settle(differences: pd.Series, level: float) -> float:
    """In all, and infinite if no run could play them. A study with repeats needs more repeats of the same length."""
    repeats = by_repeat(differences)
    needed = size_to_settle(np.concatenate(repeats), level)
    if len(repeats) > 1:
        means = np.array([values.mean() for values in repeats if len(values)])
        needed = max(needed, size_to_settle(means, level) * max(map(len, repeats)))
    return max(needed, smallest_sample(level)) if needed <= MAX_EPISODES else math.inf
