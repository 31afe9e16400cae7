"""How often the interval of each kind of objective misses the truth. 5% is nominal.

python benchmarks/objective_errors.py [--trials 1000]
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from llmens.core.objective import Objective
from llmens.report.comparison import PairedScores, gain_of, interval_of

Values = NDArray[np.float64]
Draw = Callable[[Generator, Values], Values]
"""It gives a policy's measure on seeds of these difficulties, which lie between 0 and 1 and which policies share."""

_TRUTH_EPISODES = 1_000_000
_AT_ONCE = 50  # trials that share a table


def chance(rate: float, rng: Generator, difficulty: Values) -> Values:
    """Half of the episodes are decided by the seed, and half by the policy's own luck."""
    return 1.0 * (np.where(rng.random(len(difficulty)) < 0.5, difficulty, rng.random(len(difficulty))) < rate)


def normal(rng: Generator, difficulty: Values) -> Values:
    return rng.normal(0, 1, len(difficulty)) - difficulty


def steady(rng: Generator, difficulty: Values) -> Values:
    return rng.normal(0, 0.1, len(difficulty))


def skewed_losses(rng: Generator, difficulty: Values) -> Values:
    return -rng.lognormal(0, 1, len(difficulty))


def falls(rate: float, rng: Generator, difficulty: Values) -> Values:
    return rng.normal(0, 1, len(difficulty)) - 20 * chance(rate, rng, difficulty)


def costs(rate: float, rng: Generator, difficulty: Values) -> Values:
    return rng.exponential(10, len(difficulty)) * chance(rate, rng, difficulty)


RATES = [(0.01, 0.01), (0.05, 0.01), (0.5, 0.5), (0.7, 0.5), (0.95, 0.95), (0.99, 0.95), (1.0, 0.98)]
CASES: dict[str, tuple[str, Draw, Draw]] = {
    **{f"{a:.0%} against {b:.0%}": ("success", partial(chance, a), partial(chance, b)) for a, b in RATES},
    "a crash in 2% against 5%": ("-info:cost", partial(chance, 0.02), partial(chance, 0.05)),
    "costs in 50% of episodes, both": ("-info:cost", partial(costs, 0.5), partial(costs, 0.5)),
    "costs in 5% of episodes, both": ("-info:cost", partial(costs, 0.05), partial(costs, 0.05)),
    "normal, both": ("cvar:0.1", normal, normal),
    "skewed losses against normal": ("cvar:0.1", skewed_losses, normal),
    "falls in 5%, both": ("cvar:0.1", partial(falls, 0.05), partial(falls, 0.05)),
    "falls in 5% against none": ("cvar:0.1", partial(falls, 0.05), steady),
}


def miss_rates(case: str, size: int, trials: int) -> tuple[float, float]:
    """Return the shares of trials whose intervals miss the true gain, and the first policy's true figure."""
    name, *draws = CASES[case]
    objective, rng, misses = Objective(name=name), np.random.default_rng(0), []
    every_seed = rng.random(_TRUTH_EPISODES)
    ours, theirs = (objective.terms(objective.sign * one(np.random.default_rng(1), every_seed)).mean() for one in draws)
    for start in range(0, trials, _AT_ONCE):
        count = min(_AT_ONCE, trials - start)
        values = [draw(rng, seeds) for seeds in rng.random((count, size)) for draw in draws]
        methods = [f"agent:{number}" for number in range(2 * count)]
        columns = {"method": np.repeat(methods, size), "seed": np.tile(range(size), 2 * count), "repeat": 0}
        scores = PairedScores(objective.scored(pd.DataFrame(columns | {objective.measure: np.concatenate(values)})))
        for method, rival in zip(methods[::2], methods[1::2], strict=True):
            gain, own = gain_of(scores.lead(method, rival), 0), interval_of(scores.of(method), 0)
            misses.append((not gain.low <= ours - theirs <= gain.high, not own.low <= ours <= own.high))
    gain_misses, own_misses = np.mean(misses, axis=0)
    return float(gain_misses), float(own_misses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, rows = parser.parse_args().trials, {}
    for case, (name, *_) in CASES.items():
        sizes = {"few": max(20, Objective(name=name).fewest_episodes), "100": 100}
        rates = {label: miss_rates(case, size, trials) for label, size in sizes.items()}
        rows[name, case] = {
            f"{what}, n={label}": own[place]
            for place, what in enumerate(("gain", "own"))
            for label, own in rates.items()
        }
    print(f"Share of {trials} trials in which the 95% interval misses. Few is 20 episodes, or 50 for cvar:0.1.")
    print(pd.DataFrame(rows).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
