"""The latest steps of experience as arrays, and batches of n-step transitions from them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from llmens.core.statistics import unit_of

_MOST_BYTES = 500e6
_SCALE_SAMPLE = 5_000
_TIME_WEIGHT = 3.0  # the input at the time limit, in standard deviations of the others
LARGEST_INPUT = 10.0
"""Standardised inputs are clipped to so many standard deviations."""


class Steps(NamedTuple):
    """What is known of some steps before their actions are taken. Every array starts with the batch."""

    inputs: Any
    """[batch, inputs]: the actor's observation, and then what only the critics read: any variables, and the time."""
    masks: Any
    """[batch, choices]. Continuous actions have no choices."""
    proposals: Any
    """[batch, teachers, values of an action]."""


class Transitions(NamedTuple):
    steps: Steps
    actions: Tensor
    returns: Tensor
    """The discounted rewards up to `later`."""
    later: Steps
    discounts: Tensor
    """What the value of `later` counts for. It is 0 after an episode's end."""


class Replay:
    """A ring of steps, each linked to the next of its episode. The latest of an episode is linked to itself.

    A score ends at the time limit, so a return does too, and the critics are told how near it is (Pardo et al., 2018).
    """

    def __init__(self, inputs: int, choices: int, teachers: int, values: int, size: int, gamma: float) -> None:
        """The first four numbers are the widths of `Steps`."""
        size = min(size, int(_MOST_BYTES / (4 * inputs + choices + 4 * (teachers + 1) * values)))
        proposals = np.zeros((size, teachers, values), np.float32)
        self._steps = Steps(np.zeros((size, inputs), np.float32), np.zeros((size, choices), bool), proposals)
        self._actions = np.zeros((size, values), np.float32)
        self._rewards = np.zeros(size)
        self._goes_on = np.zeros(size, bool)
        self._next = np.zeros(size, np.int64)
        self._gamma, self._horizon = gamma, 1 / max(1 - gamma, 1e-3)
        self.added = 0
        self.time_limit = 0
        """The length of the longest episode that was truncated, if any was."""
        self.mean, self.std = np.zeros(inputs, np.float32), np.ones(inputs, np.float32)
        self.reward_unit = 1.0

    def __len__(self) -> int:
        return min(self.added, len(self._next))

    def add(self, steps: Steps, actions: Any, rewards: Any, ended: Any, previous: Any) -> NDArray[np.int64]:
        """Add a step of each of some episodes, and return their numbers. `previous` has those of the last, or -1."""
        size, previous = len(self._next), np.asarray(previous)
        numbers = self.added + np.arange(len(previous))
        rows, self.added = numbers % size, self.added + len(previous)
        for column, new in zip(self._steps, steps, strict=True):
            column[rows] = new
        self._actions[rows], self._rewards[rows] = np.reshape(actions, (len(rows), -1)), rewards
        self._goes_on[rows], self._next[rows] = np.logical_not(ended), rows
        is_held = previous >= max(self.added - size, 0)
        self._next[previous[is_held] % size] = rows[is_held]
        return numbers

    @property
    def proposals(self) -> NDArray[np.float32]:
        return np.asarray(self._steps.proposals[: len(self)])

    def fit_scales(self, value_size: float) -> None:
        """Measure the inputs and the rewards. Returns then have about `value_size`, however dense the rewards are."""
        sample = self._steps.inputs[: len(self) : 1 + len(self) // _SCALE_SAMPLE].astype(np.float64)
        spread = np.maximum(sample.std(axis=0), np.ptp(sample, axis=0) / LARGEST_INPUT)
        self.mean = sample.mean(axis=0).astype(np.float32)
        self.std = unit_of(spread, sample[0]).astype(np.float32)
        self.std[np.isin(sample, (0, 1)).all(axis=0)] = 1  # or the rarest flags would weigh the most
        rewards = np.abs(self._rewards[: len(self)])
        usual_return = max(rewards.mean() * self._horizon, rewards.max())
        self.reward_unit = usual_return / value_size if usual_return and value_size else 1.0

    def standardised(self, steps: Steps) -> Steps:
        inputs = ((steps.inputs - self.mean) / self.std).clip(-LARGEST_INPUT, LARGEST_INPUT)
        steps_left = (self.time_limit - steps.inputs[:, -1]).clip(0)
        inputs[:, -1] = _TIME_WEIGHT * np.exp(-steps_left / self._horizon) if self.time_limit else 0
        return Steps(*map(torch.from_numpy, steps._replace(inputs=inputs)))

    def draw(self, count: int, n_step: int, rng: np.random.Generator) -> Transitions:
        """A step's chance falls linearly with its age, since recent steps are those of the best policy so far."""
        ages = rng.triangular(0, 0, len(self), size=count).astype(np.int64)
        rows = later = (self.added - 1 - ages) % len(self._next)
        returns, discounts = np.zeros(count), np.ones(count)
        for _ in range(n_step):
            returns += discounts * self._rewards[later] / self.reward_unit
            discounts *= self._gamma * self._goes_on[later]
            later = self._next[later]
        now, then = (self.standardised(Steps(*(one.take(at, axis=0) for one in self._steps))) for at in (rows, later))
        actions, totals, weights = (torch.from_numpy(one).float() for one in (self._actions[rows], returns, discounts))
        return Transitions(now, actions, totals, then, weights)
