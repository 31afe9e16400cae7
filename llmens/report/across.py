"""Summaries over several studies (Agarwal et al., 2021). A run is one pool: one repeat of one study."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pandas as pd

from llmens.core.statistics import LEVEL, Interval, Sample, mean_interval, smallest_sample
from llmens.report.comparison import by_repeat, in_order
from llmens.report.study_data import StudyData

_RESAMPLES = 2000

Stratum = list[Sample]
"""A value for each episode of each run of one study."""


@dataclass(frozen=True)
class MethodSummary:
    iqm: Interval
    improvement: Interval
    runs: Sample
    """The normalised score of each run."""


@dataclass(frozen=True)
class CrossStudySummary:
    methods: dict[str, MethodSummary]
    """The methods that played in every study used. There are none if fewer than two studies can be normalised."""
    used: list[str]
    left_out: list[str]


def across_studies(scores: Mapping[str, pd.DataFrame], seed: int) -> CrossStudySummary:
    """Summarise each method over the studies, from the `paired_scores` of each."""
    used = {study: table for study, table in scores.items() if _has_scale(table, seed)}
    shared = set.intersection(*(set(table.columns) for table in used.values())) if len(used) > 1 else set()
    methods = {
        method: _summary(list(used.values()), method, np.random.default_rng(seed))
        for method in in_order(shared - {"random"})
    }
    return CrossStudySummary(methods, list(used), [study for study in scores if study not in used])


def normalised(scores: pd.DataFrame, method: str) -> pd.Series:
    """Scale scores so that random play has the mean 0 and the best single agent 1, paired with the latter."""
    return 1 + (scores[method] - scores["best_single"]) / (scores["best_single"] - scores["random"]).mean()


def improvement_shares(ours: Sample, theirs: Sample) -> Sample:
    """Return a value for each seed whose mean is P(ours > theirs), ties counting half (DeLong et al., 1988)."""
    from scipy.stats import percentileofscore  # slow to import, and a report of one study does without

    above = percentileofscore(theirs, ours, kind="mean") / 100
    below = 1 - percentileofscore(ours, theirs, kind="mean") / 100
    return np.asarray(above + below - above.mean())


def stratified_interval(
    strata: list[Stratum], statistic: Callable[[list[Sample]], Sample], rng: np.random.Generator
) -> Interval:
    """Return the percentile interval of a statistic of each study's run means, [resamples, runs] -> [resamples].

    A study resamples its runs, or its episodes if it has only one run. Each study's scale is taken as known, and
    with only a few runs the interval is too narrow.
    """
    means = [np.array([run.mean() for run in stratum]) for stratum in strata]
    estimate = float(statistic([runs[None] for runs in means])[0])
    if any(sum(map(len, stratum)) < smallest_sample(LEVEL) for stratum in strata):
        return Interval(estimate, -math.inf, math.inf)
    resampled = [
        rng.choice(runs, (_RESAMPLES, len(runs)))
        if len(runs) > 1
        else rng.choice(stratum[0], (_RESAMPLES, len(stratum[0]))).mean(axis=1, keepdims=True)
        for stratum, runs in zip(strata, means, strict=True)
    ]
    low, high = np.quantile(statistic(resampled), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Interval(estimate, float(low), float(high))


def interquartile_mean(studies: list[Sample]) -> Sample:
    from scipy.stats import trim_mean

    return np.asarray(trim_mean(np.concatenate(studies, axis=1), 0.25, axis=1))


def performance_profile(runs: Sample, thresholds: Sample) -> Sample:
    """Return the share of runs above each threshold."""
    return np.asarray((runs > thresholds[:, None]).mean(axis=1))


def human_normalised(data: StudyData, score: float) -> float | None:
    """Scale a score so that the published random one is 0 and the human one 1, if a listed game was played whole."""
    if data.env.kind != "atari" or data.capped:
        return None
    with (files("llmens.report") / "atari_human_random.csv").open(encoding="utf-8") as file:
        games = pd.read_csv(file, comment="#", index_col="game")
    if data.env.name not in games.index:
        return None
    random, human = games.loc[data.env.name, ["random", "human"]]
    return float((score - random) / (human - random))


def _has_scale(scores: pd.DataFrame, seed: int) -> bool:
    """Tell whether the best agent clearly beats random play. Dividing by a distance near 0 would magnify noise."""
    distances = (scores["best_single"] - scores["random"]).dropna().to_numpy()
    return mean_interval(distances, np.random.default_rng(seed)).low > 0


def _summary(studies: list[pd.DataFrame], method: str, rng: np.random.Generator) -> MethodSummary:
    pairs = [table[table[method].notna() & table["best_single"].notna()] for table in studies]
    scores = [by_repeat(normalised(table, method).dropna()) for table in studies]
    shares = [list(map(improvement_shares, by_repeat(pair[method]), by_repeat(pair["best_single"]))) for pair in pairs]
    chance = stratified_interval(shares, lambda runs: np.mean([study.mean(axis=1) for study in runs], axis=0), rng)
    return MethodSummary(
        iqm=stratified_interval(scores, interquartile_mean, rng),
        improvement=Interval(*(min(max(value, 0), 1) if math.isfinite(value) else value for value in chance)),
        runs=np.array([run.mean() for stratum in scores for run in stratum]),
    )
