"""How often the intervals give a false verdict when no method is truly better, and a true one when one is.

python benchmarks/false_verdicts.py [--trials 1000]
"""

import argparse
import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from llmens.core.statistics import LEVEL, corrected_level, mean_interval, repeats_interval
from llmens.report.comparison import verdict_of

Draw = Callable[[np.random.Generator, int], NDArray[np.float64]]

FAMILY = 10
POOL_EPISODES = 20


def lognormal(rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    return rng.lognormal(0, 1, size) - math.exp(0.5)


def gamma(rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    return rng.gamma(2, 1, size) - 2


def normal(rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    return rng.normal(0, 1, size)


def heavy_tails(rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    return rng.standard_t(2.5, size)


def capped(rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    """Four episodes in five reach the time limit, as a good CartPole agent's do."""
    return np.where(rng.random(size) < 0.2, rng.uniform(-2, 0, size), 0) + 0.2


# The scores of a method and of the best single agent. All have the mean 0.
CASES: dict[str, tuple[Draw, Draw]] = {
    "lognormal, both": (lognormal, lognormal),
    "heavy tails, both": (heavy_tails, heavy_tails),
    "capped, both": (capped, capped),
    "gamma against normal": (gamma, normal),
    "lognormal against normal": (lognormal, normal),
}


def clear_share(case: str, size: int, trials: int, family: int = 0, gain: float = 0.0) -> float:
    """The share of trials with a verdict: of the primary comparison, or of any in a family that shares one baseline."""
    rng = np.random.default_rng(0)
    ours, theirs = CASES[case]
    level = corrected_level(family) if family else LEVEL
    clear = 0
    for _ in range(trials):
        baseline = theirs(rng, size)
        gains = [mean_interval(ours(rng, size) + gain - baseline, rng, level) for _ in range(family or 1)]
        clear += any(verdict_of(interval) != "unclear" for interval in gains)
    return clear / trials


def clear_share_of_repeats(case: str, repeats: int, trials: int) -> float:
    """Each pool has a true gain of its own, drawn like a difference of scores, and these average 0."""
    rng = np.random.default_rng(0)
    ours, theirs = CASES[case]
    clear = 0
    for _ in range(trials):
        gains = ours(rng, repeats) - theirs(rng, repeats)
        pools = [gain + ours(rng, POOL_EPISODES) - theirs(rng, POOL_EPISODES) for gain in gains]
        clear += verdict_of(repeats_interval(pools, rng)) != "unclear"
    return clear / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    rates = {
        case: {
            **{f"n={size}": clear_share(case, size, trials) for size in (6, 10, 30, 100)},
            f"any of {FAMILY}, n=30": clear_share(case, 30, trials, FAMILY),
            "5 repeats": clear_share_of_repeats(case, 5, trials),
            "true gain of 1, n=100": clear_share(case, 100, trials, gain=1),
        }
        for case in CASES
    }
    print(f"Share of {trials} trials with a verdict other than `unclear`; without a true gain 5% is nominal.")
    print(pd.DataFrame(rates).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
