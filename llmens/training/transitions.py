"""The arrays that pass between a learner and its environments, and the epsilon-greedy choice of actions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Observations = NDArray[Any]
Actions = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]


class Transitions(NamedTuple):
    """One step of every environment. Each array is [envs, ...]."""

    observations: Observations
    actions: Actions
    rewards: Floats
    next_observations: Observations
    """Where an episode ended, this holds its true last observation."""
    terminal: Flags
    """True where no value is bootstrapped: at a termination, or a lost life if the settings say so."""
    done: Flags
    """True where the episode ended, also by a time limit, so that the next step begins a new one."""


def epsilon_greedy(values: Floats, epsilon: float, rng: np.random.Generator) -> Actions:
    """Choose actions, [batch, actions] -> [batch]. Ties are broken at random, since a new table is all ties."""
    allowed = (values == values.max(axis=1, keepdims=True)) | (rng.random((len(values), 1)) < epsilon)
    actions: Actions = (allowed + rng.random(values.shape)).argmax(axis=1)
    return actions
