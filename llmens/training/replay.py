"""Replay memory that stores each frame once, and builds stacks and n-step returns when it is sampled."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.core.files import Arrays
from llmens.training.transitions import Actions, Floats, Observations, Transitions

Slots = NDArray[np.int64]


class Batch(NamedTuple):
    observations: Observations
    actions: Actions
    returns: Floats
    """The discounted rewards of up to n steps."""
    discounts: Floats
    """The weight of the value of `later_observations`: gamma to the number of those steps, or 0 after an end."""
    later_observations: Observations


class Replay:
    """Each environment has a ring buffer. A slot holds a frame, the action taken there, and its reward.

    An episode's last frame has a slot without an action, and so has the newest frame. Returns stop at
    such a slot and are bootstrapped from it, so none reaches into the next episode or round the ring.
    """

    def __init__(self, size: int, envs: int, shape: list[int], stack: int) -> None:
        self._stack = stack
        self._channels = shape[0] // stack
        self._length = max(math.ceil(size / envs), stack + 2)
        self._envs = np.arange(envs)
        slots = (self._length, envs)  # in this order, so that the part in use is one block of memory
        self._frames = np.zeros((*slots, self._channels, *shape[1:]), np.uint8 if shape[1:] else np.float32)
        self._ages = np.zeros(slots, np.int64)  # steps since the episode began
        self._acted = np.zeros(slots, bool)
        self._actions = np.zeros(slots, np.int64)
        self._rewards = np.zeros(slots, np.float32)
        self._terminal = np.zeros(slots, bool)
        self._written = np.zeros(envs, np.int64)
        self._between_episodes = np.ones(envs, bool)

    def add(self, transitions: Transitions) -> None:
        if len(starting := self._between_episodes.nonzero()[0]):
            self._write(starting, transitions.observations[starting], np.zeros_like(starting))
        newest = ((self._written - 1) % self._length, self._envs)
        self._acted[newest] = True
        self._actions[newest] = transitions.actions
        self._rewards[newest] = transitions.rewards
        self._terminal[newest] = transitions.terminal
        self._write(self._envs, transitions.next_observations, self._ages[newest] + 1)
        self._between_episodes[:] = transitions.done

    def sample(self, size: int, n_step: int, gamma: float, rng: np.random.Generator) -> Batch:
        first, envs = self._draw(size, rng)
        returns, discounts = np.zeros(size, np.float32), np.ones(size, np.float32)
        slots, going = first, np.ones(size, bool)
        for _ in range(n_step):
            returns += going * discounts * self._rewards[slots, envs]
            discounts *= np.where(going, gamma * ~self._terminal[slots, envs], 1)
            slots = (slots + going) % self._length
            going &= self._acted[slots, envs] & (discounts > 0)
        actions = self._actions[first, envs]
        return Batch(self._stacks(first, envs), actions, returns, discounts, self._stacks(slots, envs))

    def state(self) -> Arrays:
        """Return views of the part in use, not copies, because the frames may take gigabytes."""
        used = self._written.max()
        rings = {
            "frames": self._frames,
            "ages": self._ages,
            "acted": self._acted,
            "actions": self._actions,
            "rewards": self._rewards,
            "terminal": self._terminal,
        }
        in_use: Arrays = {name: ring[:used] for name, ring in rings.items()}
        return {**in_use, "written": self._written, "between_episodes": self._between_episodes}

    def restore(self, state: Arrays) -> None:
        self._written[:] = state["written"]
        for name, view in self.state().items():
            view[:] = state[name]

    def _write(self, envs: Slots, observations: Observations, ages: Slots) -> None:
        slots = self._written[envs] % self._length
        self._frames[slots, envs] = observations[:, -self._channels :]
        self._ages[slots, envs] = ages
        # The oldest slots lose a frame of their stacks.
        self._acted[(slots + np.arange(self._stack)[:, None]) % self._length, envs] = False
        self._written[envs] += 1

    def _draw(self, size: int, rng: np.random.Generator) -> tuple[Slots, Slots]:
        """Draw uniformly among the slots that have an action, and return their positions and environments."""
        acted = self._acted[: self._written.max()].ravel()
        drawn = np.empty(0, np.int64)
        while len(drawn) < size:
            candidates = rng.integers(len(acted), size=2 * size)
            drawn = np.concatenate([drawn, candidates[acted[candidates]]])
        return np.divmod(drawn[:size], len(self._envs))

    def _stacks(self, slots: Slots, envs: Slots) -> Observations:
        back = np.minimum(np.arange(self._stack)[::-1], self._ages[slots, envs][:, None])
        frames = self._frames[(slots[:, None] - back) % self._length, envs[:, None]]
        return frames.reshape(len(slots), -1, *frames.shape[3:])
