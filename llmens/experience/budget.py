"""The budget of a study's repeat: its size, the share of each part of a run, and the steps that are left."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env, default_max_steps, time_limit_of
from llmens.experience.jobs import Played, PoolJob, Result

CHECK_STEPS = 800
"""Set aside for the checks of the environment and the agents, whatever they take, so that no result depends on it."""

# Shares of the budget, in the order of a run. What a part leaves goes to learning, which gets at least the rest.
SCORES, SCREENING = 0.1, 0.25  # the most for checking imported agents, and for a folder of many checkpoints
SAMPLE, RANKING = 0.06, 0.03
TRIALS, RACES, SEARCHES = 0.04, 0.12, 0.08
ROUNDS, TUNING = 0.12, 0.18  # for trying the controllers that a model writes, and for tuning one
CHOOSING, DISTILLING, TEST = 0.10, 0.03, 0.25
SPARE, REPLAYING = 0.02, 0.01  # the first is for replaying stored episodes, and for the checks of an export

_SMALL_BUDGET = 20_000  # a budget up to this size keeps the usual shares

LENGTH_MARGIN = 1.25
"""Episodes that must be finished are allowed so many times the mean length so far."""

_USUAL_EPISODES = 800  # the test's share then pays for about 100 pairs
_LEAST_STEPS, _USUAL_STEPS = 20_000, 300_000
_FEWEST_EPISODES, _MOST_STEPS = 300, 1_000_000  # long episodes get more than the usual steps
_SHARE_OF_LIMIT = 0.2  # better policies may last longer, so an episode counts for at least this much of a time limit

Bound = Literal["about", "at most", "at least"]


def default_budget(episode_steps: float, time_limit: int | None) -> int:
    length = max(episode_steps, _SHARE_OF_LIMIT * (time_limit or 0))
    most = min(max(_USUAL_STEPS, _FEWEST_EPISODES * length), _MOST_STEPS)
    return _rounded_up(min(max(_USUAL_EPISODES * length, _LEAST_STEPS), most))


def beside_learning(size: float, part: float) -> float:
    """Return the steps that shares are taken of, where they keep only this `part` and learning gets the rest."""
    return max(part * size, min(size, _SMALL_BUDGET))


def smallest_budget(episodes: int, episode_steps: float, other_steps: int = 0, taken: float = 0) -> int:
    """Return the budget that pays for the checks, so many episodes and some other steps, once a share is `taken`."""
    return _rounded_up((CHECK_STEPS + other_steps + LENGTH_MARGIN * episodes * episode_steps) / (1 - SPARE - taken))


def too_small(budget: int, needed: int, episodes: int, length: float, bound: Bound) -> UserError:
    """`length` is a measured mean, a time limit, or the steps in which an episode did not end."""
    return UserError(
        f"the budget is too small for a verdict. The smallest that would do is {bound} {needed:,} steps, for the "
        f"checks and {episodes:,} episodes of {bound} {length:,.0f} steps. Raise `budget` from {budget:,}."
    )


def refuse_if_tiny(budget: int, env: EnvConfig, episodes: int, other_steps: int = 0, spent: int = 0) -> None:
    """Refuse a budget that no length of episode would fit. Without a time limit, it pays to measure one at random."""
    if budget >= smallest_budget(episodes, 1, other_steps):
        return
    length = time_limit_of(env, default_max_steps(env)) or 0
    bound: Bound = "at most" if length else "at least"
    if not length:
        with closing(create_env(env)) as instance:
            instance.reset(0)
            rng = np.random.default_rng(0)
            while length < budget - spent and bound != "about":
                length, bound = length + 1, "about" if instance.step(instance.random_action(rng)).done else bound
    raise too_small(budget, smallest_budget(episodes, length or 1, other_steps), episodes, length, bound)


def _rounded_up(steps: float) -> int:
    """Keep two digits."""
    unit = 10 ** max(len(str(math.ceil(steps))) - 2, 0)
    return int(math.ceil(steps / unit) * unit)


RunPoolJobs = Callable[[Sequence[PoolJob[Result]]], list[Played[Result]]]
"""Runs the jobs, perhaps side by side, and returns what each played, in order."""


@dataclass
class Budget:
    """The steps that one stage may play on one pool. Allowances follow from settings and results, never from timing.

    A budget that the user gave is never raised. A default one is raised by whatever the user asks for by name.
    """

    run_jobs: RunPoolJobs  # type: ignore[type-arg]
    size: float
    """The number of steps that shares are taken of."""
    is_given: bool
    steps: float
    """The steps that may be played."""
    spent: int = 0
    kept: float = 0
    """The steps that are kept for later parts."""
    skipped: list[str] = field(default_factory=list)
    """The methods for which too few steps were left."""

    @property
    def left(self) -> float:
        return max(self.steps - self.spent - self.kept, 0)

    def share(self, share: float) -> float:
        """Return a part's share in steps, or all that is left if that is less."""
        return min(share * self.size, self.left)

    def allow(self, steps: float, named: int | None = None) -> int:
        """Return the allowance of a part whose share is `steps`. A number that the user `named` for it is its cap."""
        if named is None or self.is_given:
            return int(min(steps, self.left, named or math.inf))
        self.steps += max(named - min(steps, self.left), 0)
        return named

    def for_episodes(self, steps: float, *, named: bool) -> float:
        """Return the allowance for some episodes. Those that the user named have no limit under a default budget."""
        return math.inf if named and not self.is_given else min(steps, self.left)

    def run(self, jobs: Sequence[PoolJob[Result]]) -> list[Result]:
        """Run jobs and pay for them. A job without an allowance raises the budget by what it plays."""
        played: list[Played[Result]] = self.run_jobs(jobs) if jobs else []
        self.spent += sum(one.steps for one in played)
        self.steps += sum(one.steps for job, one in zip(jobs, played, strict=True) if job.allowance is None)
        return [one.result for one in played]
