"""What the training loop asks of a learner, and the schedules that learners share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from llmens.agents.layers import Layer
from llmens.core.files import Arrays
from llmens.training.settings import ExploringSettings, TrainingSettings

Observations = NDArray[Any]
Actions = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]


class Transitions(NamedTuple):
    """One step of every game: each array is [games, ...]."""

    observations: Observations
    actions: Actions
    rewards: Floats
    next_observations: Observations
    """Where an episode ended, its true last observation."""
    terminal: Flags
    """Nothing follows that is worth anything. True for a lost life if the settings say so; never for a time limit."""
    done: Flags
    """The episode ended, for whatever reason, and the next step begins a new one."""


class Learner(Protocol):
    """`step` counts the steps of all games together, before the present ones."""

    def act(self, observations: Observations, step: int) -> Actions: ...

    def learn(self, transitions: Transitions, step: int) -> None:
        """Called once after each `act`."""

    def start_from(self, weights: Arrays) -> None:
        """Take on the weights that `policy` gave at the end of an earlier run."""

    def policy(self) -> tuple[list[Layer], Arrays]:
        """The layers and weights that play."""

    def state(self) -> Arrays:
        """All that `restore` needs to carry on exactly, apart from the random generator."""

    def restore(self, state: Arrays) -> None: ...


def nest(**parts: Mapping[str, NDArray[Any]]) -> Arrays:
    """Join the states of several parts into one."""
    return {f"{name}/{key}": array for name, part in parts.items() for key, array in part.items()}


def unnest(state: Arrays, name: str) -> Arrays:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): array for key, array in state.items() if key.startswith(prefix)}


_Settings = TypeVar("_Settings", bound=TrainingSettings)


def learning_rate_at(step: int, settings: TrainingSettings) -> float:
    return settings.learning_rate * (1 - step / settings.steps if settings.anneal else 1)


def epsilon_at(step: int, settings: ExploringSettings) -> float:
    start, end = settings.epsilon_start, settings.epsilon_end
    if settings.epsilon_decay is not None:
        return max(end, start * settings.epsilon_decay**step)
    return start + (end - start) * min(1, step / (settings.epsilon_share * settings.steps))


def continued(settings: _Settings, steps: int) -> _Settings:
    """For so many steps more. Exploration goes on from where it was; an annealed rate, being at zero, starts again."""
    changes: dict[str, float] = {"steps": steps}
    if isinstance(settings, ExploringSettings):
        changes["epsilon_start"] = epsilon_at(settings.steps, settings)
    return settings.model_validate(settings.model_dump() | changes)


def epsilon_greedy(values: Floats, epsilon: float, rng: np.random.Generator) -> Actions:
    """[batch, actions] -> [batch]. Ties are broken at random: a new table holds nothing else."""
    allowed = (values == values.max(axis=1, keepdims=True)) | (rng.random((len(values), 1)) < epsilon)
    actions: Actions = (allowed + rng.random(values.shape)).argmax(axis=1)
    return actions
