"""An episode under way: all that a policy remembers of it, and all that is logged of it."""

import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from llmens.core.objective import RETURN, Measures, Objective
from llmens.envs.actions import Action
from llmens.envs.info import InfoTotals
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.state import EnvState
from llmens.envs.wrapping import WrappedState
from llmens.situations.labeller import Label


class Labelled(NamedTuple):
    step: int
    label: Label
    frame: str | None


class Episode:
    """An episode holds all the state of play, so that its course depends on its seed and not on its batch."""

    env_state: EnvState

    def __init__(self, index: int, seed: int, selector_state: object = None, objective: Objective = RETURN) -> None:
        self.index = index
        self.seed = seed
        self.action_rng = np.random.default_rng([seed, 1])
        """Every method draws as many numbers from it at each step, so that paired episodes share their randomness."""
        self.observations: dict[int, Any] = {}
        """What the members see now, by the key of their preprocessor."""
        self._wrapped: dict[int, WrappedState] = {}
        self.actor = 0
        """Who acts now, as an index into the policy's actors."""
        self.selector_state = selector_state
        """Only the policy's selector can read this. Unless it is given, the selector makes it at the first step."""
        self.extras: list[Any] = []
        self.seen: list[tuple[Any, ...]] = []
        """The observation before each action, as the logs store it, where it is kept."""
        self.checksum = self.first_lives = 0
        self.new_life = True
        self._lives: int | None = None
        self._observed_at: int | None = None
        self.actors: list[int] = []
        self.actions: list[Action] = []
        self.rewards: list[float] = []
        """The environment's own, unclipped."""
        self.labels: list[Labelled] = []
        self.score = 0.0
        self.done = self.truncated = False
        self.cut = False
        """Whether llmens stopped it before the environment did."""
        self.objective = objective
        self.info = InfoTotals(objective.keys)
        self.objective_rewards: list[float] = []
        """Each step's part of `objective_score`. Learners read these, and a deployed policy never has them."""
        self.objective_score = 0.0

    @cached_property
    def rng(self) -> np.random.Generator:
        """The generator of every draw but that of the action."""
        return np.random.default_rng([self.seed, 2])

    @property
    def step(self) -> int:
        return len(self.actions)

    @property
    def success(self) -> bool | None:
        return self.info.success

    @property
    def measures(self) -> Measures:
        """Its return, and those of its success and of the objective's totals that were reported."""
        totals = {f"info:{key}": self.info.totals[key] for key in self.objective.keys if key in self.info.totals}
        return {"return": self.score, **totals} | ({} if self.success is None else {"success": float(self.success)})

    def add_rewards(self, reward: float, objective_reward: float) -> None:
        self.rewards.append(reward)
        self.score += reward
        self.objective_rewards.append(objective_reward)
        self.objective_score += objective_reward

    @property
    def digest(self) -> int:
        """Join the `checksum` of its observations with its rewards."""
        return zlib.crc32(np.array(self.rewards).data, self.checksum)

    @property
    def lives_left(self) -> int:
        """The lives that remain. They are 0 after termination, as some games do not count their last life off."""
        return 0 if self.done and not self.truncated else self.env_state.lives

    @property
    def situation(self) -> int | None:
        return self.labels[-1].label.situation if self.labels else None

    def observe(self, preprocessors: Mapping[int, Preprocessor], *, watch_lives: bool) -> None:
        """Update the observations. Call it at every step: a member that is not acting still needs its frame stack."""
        if self._observed_at == self.step:
            return
        self._observed_at = self.step
        for key, preprocessor in preprocessors.items():
            env_state = self.env_state
            if wrapping := preprocessor.wrapping:
                action = self.actions[-1] if self.actions else None
                env_state = self._wrapped[key] = wrapping.advance(self._wrapped.get(key), env_state, action)
            self.observations[key] = preprocessor.advance(self.observations.get(key), env_state)
        if watch_lives:
            self.new_life = self._lives is None or self.env_state.lives < self._lives
            self._lives = self.env_state.lives

    def branch(self, seed: int) -> "Episode":
        """Return a trial episode that starts with this one's present observations."""
        trial = Episode(self.index, seed, objective=self.objective)
        trial.observations, trial._observed_at = dict(self.observations), 0
        trial._wrapped = dict(self._wrapped)
        trial.new_life, trial._lives = self.new_life, self._lives
        return trial
