"""Deep Q-learning (Mnih et al., 2015), with double (van Hasselt et al., 2016) and n-step targets as options."""

import numpy as np

from llmens.agents.layers import Layer
from llmens.core.files import Arrays
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.learner import (
    Actions,
    Floats,
    Observations,
    Transitions,
    epsilon_at,
    epsilon_greedy,
    learning_rate_at,
    nest,
    unnest,
)
from llmens.training.model import Model, Network, architecture
from llmens.training.replay import Replay
from llmens.training.settings import DqnSettings


def q_targets(returns: Floats, discounts: Floats, values: Floats, choosing_values: Floats) -> Floats:
    """Bootstrap from `values` at the action that `choosing_values` likes best; both are [batch, actions]."""
    targets: Floats = returns + discounts * values[np.arange(len(values)), choosing_values.argmax(axis=1)]
    return targets


class Dqn:
    def __init__(self, settings: DqnSettings, env: EnvInfo, device: str, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._online = Model(architecture(settings, env, layer_norm=False), device, rng)
        self._target = Network(self._online.layers, device, rng)
        self._copy_to_target()
        view = training_preprocessor(env)
        self._replay = Replay(settings.replay_size, settings.games, view.shape(env), view.stack)

    def act(self, observations: Observations, step: int) -> Actions:
        return epsilon_greedy(self._online.predict(observations), epsilon_at(step, self._settings), self._rng)

    def learn(self, transitions: Transitions, step: int) -> None:
        settings = self._settings
        self._replay.add(transitions)
        for taken in range(max(step + 1, settings.learning_starts), step + settings.games + 1):
            if taken % settings.update_every == 0:
                self._update(learning_rate_at(step, settings))
            if taken % settings.target_every == 0:
                self._copy_to_target()

    def _update(self, learning_rate: float) -> None:
        settings = self._settings
        batch = self._replay.sample(settings.batch_size, settings.n_step, settings.gamma, self._rng)
        values = self._target.predict(batch.later_observations)
        choosing_values = self._online.predict(batch.later_observations) if settings.double else values
        targets = q_targets(batch.returns, batch.discounts, values, choosing_values)
        self._online.regress(batch.observations, batch.actions, targets, learning_rate)

    def _copy_to_target(self) -> None:
        self._target.load_weights(self._online.weights())

    def start_from(self, weights: Arrays) -> None:
        self._online.load_weights(weights)
        self._copy_to_target()

    def policy(self) -> tuple[list[Layer], Arrays]:
        return self._online.layers, self._online.weights()

    def state(self) -> Arrays:
        return nest(online=self._online.state(), target=self._target.weights(), replay=self._replay.state())

    def restore(self, state: Arrays) -> None:
        self._online.restore(unnest(state, "online"))
        self._target.load_weights(unnest(state, "target"))
        self._replay.restore(unnest(state, "replay"))
