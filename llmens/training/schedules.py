"""Exploration and the learning rate as training goes on."""

from typing import TypeVar

import numpy as np

from llmens.config.learners import ExploringSettings, TrainingSettings
from llmens.training.learner import Actions, Floats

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
