"""Test scores, arranged by method and paired by repeat and seed."""

import math
from collections.abc import Iterable
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from llmens.core.objective import RETURN, Objective
from llmens.core.seeding import MAX_EPISODES
from llmens.core.statistics import (
    LEVEL,
    Interval,
    Sample,
    are_all_equal,
    equal_values_interval,
    mean_interval,
    paired_differences,
    paired_rates_interval,
    rate_interval,
    repeats_interval,
    size_to_settle,
    smallest_sample,
)
from llmens.experience.names import BEST, parse_name
from llmens.experience.parquet import SCHEMAS
from llmens.methods.method import Role
from llmens.methods.registry import METHODS, method_of
from llmens.report.text import natural_key

Verdict = Literal["better", "worse", "unclear"]


def with_method_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Parse the logged names in `method` into the columns `method`, `family`, `subset` and `role`.

    The new `method` lacks the subset, which is empty for the whole pool.
    """
    names = {logged: parse_name(logged) for logged in table["method"].unique()}
    rows = [
        (name.without_subset if name.subset else logged, name.family, name.subset, method_of(logged).role)
        for logged, name in names.items()
    ]
    parsed = pd.DataFrame(rows, list(names), ["method", "family", "subset", "role"])
    return table.assign(**{column: table["method"].map(parsed[column]) for column in parsed})


def in_order(methods: Iterable[str]) -> list[str]:
    """Sort methods by role, then as their classes stand in the registry, then by name."""
    classes = [type(method) for method in METHODS]

    def place(name: str) -> tuple[int, int, tuple[str, str]]:
        method = method_of(name)
        return get_args(Role).index(method.role), classes.index(type(method)), natural_key(name)

    return sorted(set(methods), key=place)


def paired_scores(episodes: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each (repeat, seed) and a column for each method, with NaN where it did not play."""
    scores = episodes.pivot(index=["repeat", "seed"], columns="method", values="score")
    return scores.sort_index()[in_order(scores.columns)].astype("float64")


class PairedScores:
    """One pool's test scores, as the independent observations that `interval_of` and `gain_of` take.

    The optional column `same_policy` marks methods that play alike in every repeat, whose episodes count as one repeat.
    The optional column `same_episode` marks a study in which every seed gives one episode, which is one observation.
    The optional column `plays_best` marks the other names of the best member, which can have no gain over it.
    The columns that `Objective.scored` adds are optional too. The `attrs` of each series that this gives say which
    interval it needs: whether it `is_rate`, and of which `objective` it is.
    """

    def __init__(self, episodes: pd.DataFrame) -> None:
        self.episodes, self.objective = episodes, Objective.of(episodes)
        self.by_episode = paired_scores(episodes)
        self.table = self.by_episode.apply(lambda own: self._terms(own.dropna()).reindex(own.index))
        """Values whose mean is each method's objective. They are the scores, unless only the worst share counts."""
        is_flag = self.objective.measure != "return" and episodes["score"].any()  # zeros alone show no unit
        is_rate = self.objective.name == "success" or (
            is_flag and episodes["score"].isin([0, self.objective.sign]).all()
        )
        self._attrs = {"is_rate": is_rate, "objective": self.objective}
        self._scale = float(episodes["score"].abs().max())
        self._same_episode = "same_episode" in episodes and bool(episodes["same_episode"].any())
        self._same_policy, self._plays_best = (
            set(self.table) - set(episodes.loc[~episodes[flag], "method"]) if flag in episodes else set()
            for flag in ("same_policy", "plays_best")
        )

    @property
    def method_to_use(self) -> str:
        """It is `selected`, unless that scored below the best member, or breaks a limit that a tested member keeps."""
        rivals = [BEST, "selected"] if self.differences("selected", BEST).mean() < 0 else ["selected", BEST]
        agents = (one for one in self.table.mean().sort_values(ascending=False).index if parse_name(one).is_agent)
        return next((one for one in [*rivals, *agents] if not self.excess(one)), min(rivals, key=self.excess))

    def excess(self, method: str) -> float:
        """Return how far a method passes the limits, which is 0 if it keeps them."""
        if not self.objective.limits:
            return 0
        return self.objective.excess(self.episodes[self.episodes["method"] == method].to_dict("records"))

    def clearly_breaks(self, method: str, seed: int, level: float) -> bool:
        totals = ((self.measure(f"info:{key}").of(method), most) for key, most in self.objective.limits.items())
        return any(interval_of(total, seed, level).low > most for total, most in totals)

    def measure(self, name: str) -> "PairedScores":
        """Return the same episodes, scored by one of their measures."""
        measures = self.episodes.drop(columns=self.episodes.filter(regex="^limit:").columns)
        measures = measures if "return" in measures else measures.assign(**{"return": measures["score"]})
        return PairedScores(Objective(name=name).scored(measures))

    @property
    def tells_success(self) -> bool:
        return "success" in self.episodes and bool(self.episodes["success"].notna().any())

    def summaries(self, methods: Iterable[str], seed: int) -> dict[str, dict[str, Any]]:
        """Return, for each method, those columns of `results` that compare it with no other."""
        returns = self.measure("return").table
        rates = self.measure("success").table.mean() if self.tells_success else {}
        return {
            method: {
                **dict(zip(("mean", "ci_low", "ci_high"), interval_of(self.of(method), seed), strict=True)),
                "n": self.by_episode[method].count(),
                "std": self.by_episode[method].std(),
                "objective": self.objective.name,
                "mean_return": returns[method].mean(),
                "success_rate": rates.get(method, np.nan),
                "keeps_limits": not self.excess(method) if self.objective.limits else None,
            }
            for method in methods
        }

    def of(self, method: str) -> pd.Series:
        scores = self.table[method].copy()
        scores.attrs = self._attrs
        return self._observations(scores, method)

    def lead(self, method: str, rival: str = "best_single") -> pd.Series:
        return self._observations(self.differences(method, rival), method, rival)

    def differences(self, method: str, rival: str) -> pd.Series:
        """Return the method's score less the rival's, on each seed of each repeat."""
        shared = self.by_episode[[method, rival]].dropna()  # the worst share is that of the seeds which both played
        ours, theirs = (self.objective.terms(shared.iloc[:, place]) for place in (0, 1))
        lead = pd.Series(paired_differences(ours, theirs, self._scale), shared.index).reindex(self.table.index)
        lead.attrs = {} if method == rival or {method, rival} <= self._plays_best else self._attrs
        return lead

    def trails_random(self, method: str) -> bool:
        """Tell whether random play scores at least as much, both on the seeds that they share and over all of them."""
        means = self.table[[method, "random"]].mean()
        trails = self.lead(method, "random").mean() <= 0 and means[method] <= means["random"]
        return bool(trails) and not self.excess("random")

    def _terms(self, scores: pd.Series) -> pd.Series:
        return pd.Series(self.objective.terms(scores), scores.index)

    def _observations(self, column: pd.Series, *methods: str) -> pd.Series:
        if self._same_episode:
            return pd.Series(column.mean(), column.index[:1])
        if not self._same_policy.issuperset(methods):
            return column
        seeds = column.index.get_level_values("seed")
        return column.set_axis(pd.MultiIndex.from_arrays([np.zeros(len(seeds), int), seeds], names=column.index.names))


def leads_of(pools: Iterable[PairedScores], method: str, rival: str = "best_single") -> list[pd.Series]:
    """Return a method's lead over a rival in each pool where both played."""
    return [scores.lead(method, rival) for scores in pools if method in scores.table and rival in scores.table]


def count_comparisons(leads: Iterable[pd.Series]) -> int:
    """Count the paired differences that can each give a false verdict of their own.

    The rest are aliases. One that is 0 on every seed gives no verdict, and those that are equal give the same one.
    """
    played = (lead.dropna() for lead in leads)
    return len({(lead.index.get_level_values("seed").to_numpy().tobytes(), *lead) for lead in played if lead.any()})


def by_repeat(column: pd.Series) -> list[Sample]:
    """Split a column of `paired_scores`, or a difference of two, into the values of each repeat."""
    values, repeats = column.to_numpy(), column.index.get_level_values("repeat").to_numpy()
    return [values[(repeats == repeat) & ~np.isnan(values)] for repeat in np.unique(repeats)]


def interval_of(column: pd.Series, seed: int, level: float = LEVEL, *, is_lead: bool = False) -> Interval:
    repeats, is_rate, objective = by_repeat(column), column.attrs.get("is_rate"), column.attrs.get("objective", RETURN)
    values = np.concatenate([[], *repeats])
    # A total that has not occurred may still be of any size.
    is_unseen = objective.measure.startswith("info:") and not (is_rate or is_lead or values.any())
    if is_unseen or len(values) < max(objective.fewest_episodes, smallest_sample(level)):
        return Interval(float(values.mean()) if len(values) else math.nan, -math.inf, math.inf)
    # Every interval starts from the same seed, so that methods with equal scores get equal bounds.
    rng = np.random.default_rng(seed)
    if not is_rate:
        return mean_interval(values, rng, level) if len(repeats) == 1 else repeats_interval(repeats, rng, level)
    mean, low, high = paired_rates_interval(values, level) if is_lead else rate_interval(np.abs(values), level)
    if not is_lead and objective.sign < 0:
        mean, low, high = -mean, -high, -low
    over_repeats = repeats_interval(repeats, rng, level) if len(repeats) > 1 else Interval(mean, low, high)
    return Interval(mean, min(low, over_repeats.low), max(high, over_repeats.high))


def gain_of(lead: pd.Series, seed: int, level: float = LEVEL) -> Interval:
    """Return the interval of paired differences. Unlike that of scores, it has a width where they are all equal."""
    gain, values = interval_of(lead, seed, level, is_lead=True), lead.dropna().to_numpy()
    if math.isfinite(gain.low) and not lead.attrs.get("is_rate") and are_all_equal(values):
        return equal_values_interval(gain.mean, len(values), level)
    return gain


def results_frame(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return a table with the columns of `results`, and no value where a row has none or an infinite one."""
    table = pd.DataFrame(list(rows), columns=SCHEMAS["results"].names).replace([np.inf, -np.inf], np.nan)
    return table.astype({"episodes_to_settle": "Int64", "keeps_limits": "boolean"})


def verdict_of(gain: Interval) -> Verdict:
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"


def episodes_to_settle(differences: pd.Series, level: float) -> float:
    """Return the total of episodes that would give a verdict, or infinity if no run could play so many.

    A study with repeats needs more repeats of the same length.
    """
    repeats = by_repeat(differences)
    needed = size_to_settle(np.concatenate(repeats), level)
    if len(repeats) > 1:
        means = np.array([values.mean() for values in repeats if len(values)])
        needed = max(needed, size_to_settle(means, level) * max(map(len, repeats)))
    fewest = max(smallest_sample(level), differences.attrs.get("objective", RETURN).fewest_episodes)
    return max(needed, fewest) if needed <= MAX_EPISODES else math.inf
