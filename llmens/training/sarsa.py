"""Semi-gradient SARSA (Sutton and Barto, 2018, section 10.1): one update for each step of all games."""

import numpy as np

from llmens.agents.layers import Layer
from llmens.core.files import Arrays
from llmens.envs.config import EnvInfo
from llmens.training.learner import (
    Actions,
    Flags,
    Floats,
    Observations,
    Transitions,
    epsilon_at,
    epsilon_greedy,
    learning_rate_at,
    nest,
    unnest,
)
from llmens.training.model import Model, architecture
from llmens.training.settings import SarsaSettings

_UNPLANNED = -1


def sarsa_targets(rewards: Floats, terminal: Flags, next_values: Floats, next_actions: Actions, gamma: float) -> Floats:
    """Bootstrap from the action that is taken next, be it the best or not. `next_values` is [batch, actions]."""
    targets: Floats = rewards + gamma * ~terminal * next_values[np.arange(len(rewards)), next_actions]
    return targets


class Sarsa:
    def __init__(self, settings: SarsaSettings, env: EnvInfo, device: str, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._model = Model(architecture(settings, env, layer_norm=True), device, rng)
        self._planned: Actions = np.full(settings.games, _UNPLANNED)
        """The actions that the last update counted on."""

    def act(self, observations: Observations, step: int) -> Actions:
        actions = self._planned.copy()
        if (starting := actions == _UNPLANNED).any():
            values = self._model.predict(observations[starting])
            actions[starting] = epsilon_greedy(values, epsilon_at(step, self._settings), self._rng)
        return actions

    def learn(self, transitions: Transitions, step: int) -> None:
        settings = self._settings
        next_values = self._model.predict(transitions.next_observations)
        next_actions = epsilon_greedy(next_values, epsilon_at(step, settings), self._rng)
        targets = sarsa_targets(transitions.rewards, transitions.terminal, next_values, next_actions, settings.gamma)
        self._model.regress(transitions.observations, transitions.actions, targets, learning_rate_at(step, settings))
        self._planned = np.where(transitions.done, _UNPLANNED, next_actions)

    def start_from(self, weights: Arrays) -> None:
        self._model.load_weights(weights)

    def policy(self) -> tuple[list[Layer], Arrays]:
        return self._model.layers, self._model.weights()

    def state(self) -> Arrays:
        return {**nest(model=self._model.state()), "planned": self._planned}

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "model"))
        self._planned = state["planned"]
