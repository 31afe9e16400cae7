"""Intervals and tests for a mean that keep their level on skewed scores, and the sample size of a comparison."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri, stdtr, stdtrit

Sample = NDArray[np.float64]

LEVEL = 0.95
POWER = 0.8
MOST_DECIMALS = 12
_MIN_RESAMPLES = 1999
_MAX_RESAMPLES = 8000  # enough for 50 comparisons
_RESAMPLES_IN_TAIL = 4
_DRAWS_AT_ONCE = 15_000  # small enough to stay in the processor's cache


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def corrected_level(comparisons: int) -> float:
    """Return the Bonferroni level, at which that many intervals all hold together with probability `LEVEL`."""
    return 1 - (1 - LEVEL) / max(comparisons, 1)


def smallest_sample(level: float) -> int:
    """Return the smallest size at which coin tosses all fall the same way no more often than the level allows."""
    return math.ceil(1 - math.log2(1 - level))


def paired_differences(ours: Sample, theirs: Sample, scale: float = 0.0) -> Sample:
    """Return `ours - theirs`, with 0 where rounding can explain the difference. Scores in float32 have fewer digits.

    `scale` is the size of the task's other scores. A score near 0 keeps the errors of the rewards that cancel in it.
    """
    with np.errstate(over="ignore"):
        is_single = (ours.astype(np.float32) == ours) & (theirs.astype(np.float32) == theirs)
    noise = np.where(is_single, 3e-7, 1e-11) * np.maximum(np.abs(ours), np.abs(theirs)) + 1e-14 * scale
    return np.where(np.abs(ours - theirs) <= noise, 0.0, ours - theirs)


def varies(spread: NDArray[Any], example: NDArray[Any]) -> NDArray[np.bool_]:
    """Tell for each feature whether its spread is more than the rounding of a value such as its `example`."""
    return np.asarray(spread > 1e-5 * np.abs(example))


def unit_of(spread: NDArray[Any], example: NDArray[Any]) -> NDArray[Any]:
    """Return what each feature is divided by: its spread, or its size if that would only blow up its rounding."""
    return np.where(varies(spread, example), spread, np.maximum(np.abs(example), 1))


def are_all_equal(differences: Sample) -> bool:
    """Tell whether paired differences are all the same, but for rounding, and not 0."""
    return bool(len(differences) and np.ptp(differences) < 1e-4 * abs(differences.mean()))


def equal_values_interval(value: float, size: int, level: float = LEVEL) -> Interval:
    """Return the interval that so many equal differences leave for their mean.

    They do not rule out a share of other outcomes, up to the bound of Clopper and Pearson (1934). Those are taken to be
    twice the value away, as a loss of the same size is. The interval then excludes 0 from `smallest_sample(level)` on.
    """
    margin = 2 * abs(value) * (1 - ((1 - level) / 2) ** (1 / size))
    return Interval(value, value - margin, value + margin)


def mean_interval(values: Sample, rng: np.random.Generator, level: float = LEVEL) -> Interval:
    """Return a two-sided interval for the mean, which is unbounded for fewer than `smallest_sample(level)` values.

    Each bound is the widest of Student's t, the equal-tailed bootstrap-t and the symmetric bootstrap-t (Hall, 1988).
    Alone, each of them misses too often on some small sample: skewed, heavy-tailed or tied.
    """
    values = np.asarray(values, np.float64)
    mean = float(values.mean()) if len(values) else math.nan
    if len(values) < smallest_sample(level):
        return Interval(mean, -math.inf, math.inf)
    if np.ptp(values) == 0:
        return Interval(*[float(values[0])] * 3)
    error = float(values.std(ddof=1)) / math.sqrt(len(values))
    resamples = min(max(_MIN_RESAMPLES, math.ceil(2 * _RESAMPLES_IN_TAIL / (1 - level))), _MAX_RESAMPLES)
    pivots = _resampled_pivots((values - mean) / error, resamples, rng)
    tail = (1 - level) / 2
    both = max(_cautious_t(len(values), tail), _upper_quantile(np.abs(pivots), 2 * tail))
    below, above = max(both, _upper_quantile(pivots, tail)), max(both, _upper_quantile(-pivots, tail))
    return Interval(mean, mean - error * below, mean + error * above)


def rate_interval(values: Sample, level: float = LEVEL) -> Interval:
    """Return the exact interval of Clopper and Pearson (1934) for the share of ones among zeros and ones."""
    size, ones, tail = len(values), int(values.sum()), (1 - level) / 2
    low = betaincinv(ones, size - ones + 1, tail) if ones else 0
    high = betaincinv(ones + 1, size - ones, 1 - tail) if ones < size else 1
    return Interval(ones / size, float(low), float(high))


def paired_rates_interval(differences: Sample, level: float = LEVEL) -> Interval:
    """Return the interval of Bonett and Price (2012) for the mean of differences that are -1, 0 or 1.

    It adds one win and one loss, so it has a width where two policies never differ.
    """
    values = np.append(differences, [1, -1])
    mean, margin = float(differences.mean()), ndtri((1 + level) / 2) * values.std() / math.sqrt(len(values))
    low, high = np.clip([min(values.mean() - margin, mean), max(values.mean() + margin, mean)], -1, 1)
    return Interval(mean, float(low), float(high))


def interval_decimals(gains: Iterable[Interval], fewest: int) -> int:
    """Return the fewest decimals at which no mean or bound looks like 0, and no two bounds look equal."""
    apart = [pair for mean, low, high in gains for pair in ((mean, 0), (low, 0), (high, 0), (low, high))]
    apart = [(a, b) for a, b in apart if abs(a - b) > 10**-MOST_DECIMALS]
    while fewest < MOST_DECIMALS and any(round(a, fewest) == round(b, fewest) for a, b in apart):
        fewest += 1
    return fewest


def repeats_interval(repeats: list[Sample], rng: np.random.Generator, level: float = LEVEL) -> Interval:
    """Return an interval for the mean over repeats, which also covers what varies between them, such as training.

    A handful of pools is too few to resample, so their means get Student's t. They may agree by chance, so the
    interval is never narrower than that of the episodes taken together.
    """
    pooled = mean_interval(np.concatenate(repeats), rng, level)
    means = np.array([values.mean() for values in repeats if len(values)])
    if len(means) < 2:
        return Interval(pooled.mean, -math.inf, math.inf)
    if len(means) >= smallest_sample(level):
        _, low, high = mean_interval(means, rng, level)
    else:
        margin = stdtrit(len(means) - 1, (1 + level) / 2) * means.std(ddof=1) / math.sqrt(len(means))
        low, high = means.mean() - margin, means.mean() + margin
    return Interval(pooled.mean, float(min(low, pooled.low)), float(max(high, pooled.high)))


def lead_z_score(differences: Sample) -> float:
    """Return the evidence that paired differences have a mean above 0, as the normal deviate of Student's t.

    A tie joins them as one more value, so that a few equal differences are no certainty.
    """
    values = np.append(differences, 0.0)
    size, mean = len(values), float(values.mean())
    if (variance := float(values.var(ddof=1))) == 0:
        return 0.0
    return -float(ndtri(stdtr(size - 1, -mean / math.sqrt(variance / size))))


def size_to_settle(values: Sample, level: float) -> float:
    """Estimate the sample size whose interval would exclude 0 with probability `POWER`, given this mean and spread.

    It is asked of a sample whose own interval holds 0, so the estimate is at least twice that sample's size. It is
    infinite for a mean of 0, or for fewer than two values.
    """
    if len(values) < 2 or values.mean() == 0:
        return math.inf
    critical = ndtri((1 + level) / 2)
    # The last term is Guenther's (1981) allowance for an estimated spread.
    size = ((critical + ndtri(POWER)) * values.std(ddof=1) / values.mean()) ** 2 + critical**2 / 2
    return float(max(np.ceil(size), 2 * len(values)))


def _cautious_t(size: int, tail: float) -> float:
    """Return Student's quantile plus the Cornish-Fisher term for as much skewness as a sample this small can hide.

    A sample that happens to miss a long tail looks symmetric, and no resampling of it can tell.
    """
    hidden_skewness = 2 * math.sqrt(6 / size)  # two standard errors
    shift = hidden_skewness * (2 * ndtri(tail) ** 2 + 1) / (6 * math.sqrt(size))
    return float(stdtrit(size - 1, 1 - tail) + shift)


def _upper_quantile(pivots: Sample, tail: float) -> float:
    """Estimate the value that a share `tail` of the pivots' distribution lies above.

    Resampling enough for the far tail would cost each method time in proportion to the number of methods. Beyond what
    `_MAX_RESAMPLES` can resolve, the tail is extended as a power law, which falls off more slowly than Student's t.
    """
    resolved = max(tail, _RESAMPLES_IN_TAIL / _MAX_RESAMPLES)
    outer, inner = np.quantile(pivots, [1 - resolved, 1 - min(10 * resolved, 0.5)], method="weibull")
    return float(outer * (outer / inner) ** math.log10(resolved / tail) if inner > 0 else outer)


def _resampled_pivots(centred: Sample, resamples: int, rng: np.random.Generator) -> Sample:
    """Return the t statistic of each resample of values with mean 0 and standard error 1."""
    size = len(centred)
    rows = max(1, _DRAWS_AT_ONCE // size)
    pivots = []
    for start in range(0, resamples, rows):
        drawn = centred[rng.integers(size, size=(min(rows, resamples - start), size))]
        means = drawn.mean(axis=1)
        variances = (np.einsum("ij,ij->i", drawn, drawn) / size - means**2) / (size - 1)
        # Where most scores are tied, a resample may have no spread. It gets a small one, so that bounds stay finite.
        pivots.append(means / np.sqrt(np.where(variances > 1e-12, variances, 1 / size)))
    return np.concatenate(pivots)
