"""Semi-gradient SARSA (Sutton and Barto, 2018, section 10.1): one update for each step of all environments."""

from typing import Literal

import numpy as np

from llmens.core.files import Arrays, nest, unnest
from llmens.core.settings import Positive
from llmens.training.learner import ExploringSettings, LearnerContext, NeuralLearner, NeuralSettings, NumEnvs
from llmens.training.transitions import Actions, Flags, Floats, Observations, Transitions, epsilon_greedy

_UNPLANNED = -1


class SarsaSettings(NeuralSettings, ExploringSettings):
    learner: Literal["sarsa"] = "sarsa"
    learning_rate: Positive = 2e-3
    games: NumEnvs = 8

    FOR_IMAGES = {"learning_rate": 2.5e-4}

    def build(self, context: LearnerContext) -> "Sarsa":
        return Sarsa(self, context)


def sarsa_targets(rewards: Floats, terminal: Flags, next_values: Floats, next_actions: Actions, gamma: float) -> Floats:
    """Bootstrap from the action that is taken next, be it the best or not. `next_values` is [batch, actions]."""
    targets: Floats = rewards + gamma * ~terminal * next_values[np.arange(len(rewards)), next_actions]
    return targets


class Sarsa(NeuralLearner[SarsaSettings]):
    def __init__(self, settings: SarsaSettings, context: LearnerContext) -> None:
        super().__init__(settings, context, layer_norm=True)
        self._planned: Actions = np.full(settings.games, _UNPLANNED)
        """The next actions, which the last update bootstrapped from."""

    def act(self, observations: Observations, step: int) -> Actions:
        actions = self._planned.copy()
        if (starting := actions == _UNPLANNED).any():
            values = self._model.predict(observations[starting])
            actions[starting] = epsilon_greedy(values, self._settings.epsilon_at(step), self._rng)
        return actions

    def learn(self, transitions: Transitions, step: int) -> None:
        settings = self._settings
        next_values = self._model.predict(transitions.next_observations)
        next_actions = epsilon_greedy(next_values, settings.epsilon_at(step), self._rng)
        targets = sarsa_targets(transitions.rewards, transitions.terminal, next_values, next_actions, settings.gamma)
        self._model.regress(transitions.observations, transitions.actions, targets, settings.learning_rate_at(step))
        self._planned = np.where(transitions.done, _UNPLANNED, next_actions)

    def state(self) -> Arrays:
        return {**nest(model=self._model.state()), "planned": self._planned}

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "model"))
        self._planned = state["planned"]
