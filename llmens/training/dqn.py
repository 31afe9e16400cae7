"""Deep Q-learning (Mnih et al., 2015), with double (van Hasselt et al., 2016) and n-step targets as options."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from llmens.core.files import Arrays, nest, unnest
from llmens.core.settings import Count, Positive, Whole
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.feasibility import check_buffer_fits
from llmens.training.learner import BatchSize, ExploringSettings, LearnerContext, NeuralLearner, NeuralSettings, NumEnvs
from llmens.training.replay import Replay
from llmens.training.transitions import Actions, Floats, Observations, Transitions, epsilon_greedy


class DqnSettings(NeuralSettings, ExploringSettings):
    learner: Literal["dqn"] = "dqn"
    learning_rate: Positive = 2e-3
    games: NumEnvs = 4
    batch_size: BatchSize = 64
    replay_size: Annotated[Count, Field(ge=100)] = 50_000
    learning_starts: Whole = 500
    update_every: Count = 4
    target_every: Count = 200
    """This and `update_every` count environment steps, not updates."""
    double: bool = False
    n_step: Annotated[Count, Field(le=100)] = 1

    FOR_IMAGES = {
        "learning_rate": 2.5e-4,
        "anneal": False,
        "batch_size": 32,
        "learning_starts": 1000,
        "target_every": 1000,
    }

    def build(self, context: LearnerContext) -> "Dqn":
        return Dqn(self, context)

    def check(self, env: EnvInfo, at_once: int) -> None:
        super().check(env, at_once)
        check_buffer_fits("replay_size", self.replay_size, env, at_once, whole_stacks=False)


def q_targets(returns: Floats, discounts: Floats, values: Floats, choosing_values: Floats) -> Floats:
    """Bootstrap from `values` at the action with the highest `choosing_values`. Both are [batch, actions]."""
    targets: Floats = returns + discounts * values[np.arange(len(values)), choosing_values.argmax(axis=1)]
    return targets


class Dqn(NeuralLearner[DqnSettings]):
    def __init__(self, settings: DqnSettings, context: LearnerContext) -> None:
        super().__init__(settings, context, layer_norm=False)
        self._target = self._model.frozen_copy(context.rng)
        preprocessor = training_preprocessor(context.env)
        self._replay = Replay(settings.replay_size, settings.games, preprocessor.shape(context.env), preprocessor.stack)

    def act(self, observations: Observations, step: int) -> Actions:
        return epsilon_greedy(self._model.predict(observations), self._settings.epsilon_at(step), self._rng)

    def learn(self, transitions: Transitions, step: int) -> None:
        settings = self._settings
        self._replay.add(transitions)
        for taken in range(max(step + 1, settings.learning_starts), step + settings.games + 1):
            if taken % settings.update_every == 0:
                self._update(settings.learning_rate_at(step))
            if taken % settings.target_every == 0:
                self._target.load_weights(self._model.weights())

    def _update(self, learning_rate: float) -> None:
        settings = self._settings
        batch = self._replay.sample(settings.batch_size, settings.n_step, settings.gamma, self._rng)
        values = self._target.predict(batch.later_observations)
        choosing_values = self._model.predict(batch.later_observations) if settings.double else values
        targets = q_targets(batch.returns, batch.discounts, values, choosing_values)
        self._model.regress(batch.observations, batch.actions, targets, learning_rate)

    def start_from(self, weights: Arrays) -> None:
        super().start_from(weights)
        self._target.load_weights(weights)

    def state(self) -> Arrays:
        return nest(online=self._model.state(), target=self._target.weights(), replay=self._replay.state())

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "online"))
        self._target.load_weights(unnest(state, "target"))
        self._replay.restore(unnest(state, "replay"))
