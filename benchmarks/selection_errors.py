"""How often the selection takes an ensemble that gains nothing, and how often one that gains 0.3 standard deviations.

python benchmarks/selection_errors.py [--trials 1000] [--episodes 40] [--cases normal ...] [--scenarios gain ...]
python benchmarks/selection_errors.py --tight

The product's own race and confirmation run on simulated scores. Pairs are uncorrelated, and the gain is 0.3 of the
standard deviation of one policy's score. To measure another version, put its checkout first on PYTHONPATH.

With `--tight` the selection has only 70 episodes, as on Atari with `total_steps: 300000`, and the gain is one standard
deviation. Twelve ensembles have played two episodes each, except a learnt one, which has played twelve.
"""

import argparse
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from llmens.experience.jobs import RolloutStats
from llmens.methods import selection
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec

Scores = NDArray[np.float64]
Draw = Callable[[Generator, int], Scores]
"""It draws scores with mean 0 and, except for `steady`, standard deviation 1."""

GAIN = 0.3
RESULTS = Path(__file__).parents[1] / "docs" / "results"
_PUBLISHED_EPISODES = 30


def normal(rng: Generator, size: int) -> Scores:
    return rng.normal(0, 1, size)


def right_skewed(rng: Generator, size: int) -> Scores:
    """Lognormal, with skewness 6."""
    return (rng.lognormal(0, 1, size) - math.exp(0.5)) / math.sqrt(math.e * (math.e - 1))


def left_skewed(rng: Generator, size: int) -> Scores:
    return -right_skewed(rng, size)


def heavy_tails(rng: Generator, size: int) -> Scores:
    return rng.standard_t(3, size) / math.sqrt(3)


def rare_falls(rng: Generator, size: int) -> Scores:
    """One episode in 20 loses 20 times the spread of the others, as a walker's fall does."""
    return (rng.normal(1, 1, size) - 20 * (rng.random(size) < 0.05)) / math.sqrt(20)


def steady(rng: Generator, size: int) -> Scores:
    """As `rare_falls` without the falls, so that nothing but a fall tells the two apart."""
    return rng.normal(0, 1, size) / math.sqrt(20)


def ties(rng: Generator, size: int) -> Scores:
    return rng.poisson(1, size) - 1.0


def capped(rng: Generator, size: int) -> Scores:
    """Four episodes in five reach the time limit, as a good CartPole agent's do."""
    return (np.where(rng.random(size) < 0.2, rng.uniform(-2, 0, size), 0) + 0.2) / math.sqrt(0.8 / 3 - 0.04)


CASES: dict[str, tuple[Draw, Draw]] = {  # the scores of the ensembles, and of the single agents
    "normal": (normal, normal),
    "heavy tails": (heavy_tails, heavy_tails),
    "ties": (ties, ties),
    "capped": (capped, capped),
    "rare falls": (rare_falls, rare_falls),
    "right skew against normal": (right_skewed, normal),
    "left skew against normal": (left_skewed, normal),
    "normal against right skew": (normal, right_skewed),
    "rare falls against normal": (rare_falls, normal),
    "rare falls against steady": (rare_falls, steady),
    "capped against normal": (capped, normal),
}

SCENARIOS: dict[str, tuple[Sequence[float], float | None]] = {  # the gains of the ensembles, and of tuned exploration
    "no gain": ([0], None),
    "no gain, best of 8": ([0] * 8, None),
    "only randomness": ([GAIN], GAIN),
    "gain": ([GAIN], None),
    "gain, second rival": ([GAIN], 0),
    "gain, among 8": ([0, 0, -0.3, GAIN, -0.3, -0.6, -1, -2], None),
}

TIGHT_EPISODES = 70
_OTHERS = [0, 0, 0, 0, -0.3, -0.3, -0.6, -1, -2, -2]
TIGHT_SCENARIOS: dict[str, Sequence[float]] = {  # the gains of the ensembles, with the learnt one last
    "no gain": [*_OTHERS, 0, 0],
    "the learnt one gains": [*_OTHERS, 0, 1],
    "another gains": [*_OTHERS, 1, 0],
}


@cache
def published_pairs() -> list[tuple[Scores, Scores]]:
    """Return the published test scores of each ensemble that varies, with those of its study's best single agent."""
    pairs = []
    for path in sorted(RESULTS.glob("*.csv")):
        for _, study in pd.read_csv(path).groupby("study"):
            scores = {str(method): own.to_numpy(float) for method, own in study.groupby("method")["score"]}
            varied = {name: own for name, own in scores.items() if len(own) >= _PUBLISHED_EPISODES and own.std()}
            ensembles = [name for name in varied if not name.startswith(("agent:", "best_single", "random"))]
            if "best_single" in varied:
                pairs += [(varied[name], varied["best_single"]) for name in ensembles if "/" not in name]
    return pairs


def published(rng: Generator) -> tuple[Draw, Draw]:
    """Resample one published pair. Both keep their shapes and spreads, and the wider has standard deviation 1."""
    ours, theirs = published_pairs()[rng.integers(len(published_pairs()))]
    spread = max(ours.std(), theirs.std())

    def resampling(scores: Scores) -> Draw:
        return lambda rng, size: (rng.choice(scores, size) - scores.mean()) / spread

    return resampling(ours), resampling(theirs)


@cache
def _spec(name: str) -> FixedSpec:
    return FixedSpec(actors=[Actor(kind="member", name=name)])


def simulate(
    policies: Mapping[str, tuple[Draw, float]], episodes: int, rng: Generator, *, tight: bool = False
) -> tuple[str, int]:
    """Select among policies given as (draw, gain). Return the winner, and the episodes that the selection played."""
    played = 0

    def run_jobs(jobs: Sequence[Any]) -> list[Any]:
        nonlocal played
        results = []
        for job in jobs:
            (draw, gain), count = policies[job.spec.actors[0].name], max(job.episodes.values())
            scores, played = (draw(rng, count) + gain).tolist(), played + count
            results.append(RolloutStats.model_construct(scores=scores, lengths=[1] * count, steps=count))
        return results

    ensembles = {name: _spec(name) for name in policies}
    singles = {name: ensembles.pop(name, _spec("best_single")) for name in ("best_single", "best_single_tuned")}
    validation = vars(selection)["Validation"](run_jobs, episodes, "", {})
    validation.ranking({**singles, "other member": singles["best_single"]})
    if tight:
        from llmens.experience.budget import Budget  # release 0.1 has none
        from llmens.methods.settings import SearchSettings

        validation.scores(ensembles, 2)
        validation.scores(dict([*ensembles.items()][-1:]), 12)
        validation.budget = Budget(SearchSettings(total_steps=1_000_000))
        validation.budget.spent = 1_000_000 - TIGHT_EPISODES
    played = 0
    select: Callable[..., tuple[str, str]] = selection.select
    resamples = "rng" in inspect.signature(select).parameters
    return select(validation, ensembles, singles, *[rng] * resamples)[0], played


def selected_share(
    case: str, scenario: str, trials: int, episodes: int = 40, *, tight: bool = False
) -> tuple[float, float]:
    """Return the share of trials that select an ensemble with the scenario's highest gain, and their mean episodes."""
    rng = np.random.default_rng(0)
    gains, tuned = (TIGHT_SCENARIOS[scenario], None) if tight else SCENARIOS[scenario]
    selected = played = 0
    for _ in range(trials):
        ours, theirs = published(rng) if case == "published" else CASES[case]
        policies = {f"ensemble{place}": (ours, gain) for place, gain in enumerate(gains)}
        singles = {"best_single": (theirs, 0.0)} | ({} if tuned is None else {"best_single_tuned": (theirs, tuned)})
        winner, count = simulate(singles | policies, episodes, rng, tight=tight)
        selected += winner in policies and policies[winner][1] == max(gains)
        played += count
    return selected / trials, played / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--episodes", type=int, default=40, help="evaluate.validate_episodes")
    parser.add_argument("--cases", nargs="+", default=[*CASES, "published"], choices=[*CASES, "published"])
    parser.add_argument("--scenarios", nargs="+", default=list(SCENARIOS), choices=SCENARIOS)
    parser.add_argument("--tight", action="store_true", help="play the scenarios of a tight budget instead")
    given = parser.parse_args()
    shares, episodes = pd.DataFrame(), pd.DataFrame()
    for case in given.cases:
        for scenario in TIGHT_SCENARIOS if given.tight else given.scenarios:
            outcome = selected_share(case, scenario, given.trials, given.episodes, tight=given.tight)
            shares.loc[case, scenario], episodes.loc[case, scenario] = outcome
    print(f"Share of {given.trials} trials in which the ensemble is selected")
    print(shares.to_string(float_format="{:.1%}".format))
    print("\nMean episodes of the last race and the confirmation")
    print(episodes.mean().to_string(float_format="{:.0f}".format))


if __name__ == "__main__":
    main()
