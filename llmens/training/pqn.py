"""Parallel Q(lambda) without replay or a target network, kept stable by layer norm (Gallici et al., 2025)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from llmens.core.files import Arrays, nest, unnest
from llmens.core.settings import Count, Positive, Share
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.feasibility import check_buffer_fits
from llmens.training.learner import BatchSize, ExploringSettings, LearnerContext, NeuralLearner, NeuralSettings, NumEnvs
from llmens.training.transitions import Actions, Flags, Floats, Observations, Transitions, epsilon_greedy


class PqnSettings(NeuralSettings, ExploringSettings):
    learner: Literal["pqn"] = "pqn"
    learning_rate: Positive = 2e-3
    games: NumEnvs = 8
    rollout_steps: Annotated[Count, Field(le=4096)] = 16
    batch_size: BatchSize = 32
    epochs: Count = 2
    epsilon_end: Share = 0.2
    trace_decay: Share = 0.9
    """The lambda of Q(lambda)."""

    FOR_IMAGES = {"learning_rate": 5e-4, "epsilon_end": 0.05, "trace_decay": 0.65}

    def build(self, context: LearnerContext) -> "Pqn":
        return Pqn(self, context)

    def check(self, env: EnvInfo, at_once: int) -> None:
        super().check(env, at_once)
        check_buffer_fits("rollout_steps × games", self.rollout_steps * self.games, env, at_once, whole_stacks=True)


def lambda_returns(rewards: Floats, discounts: Floats, next_values: Floats, cut: Flags, trace_decay: float) -> Floats:
    """Compute the returns of Peng's Q(lambda). All arrays are [time, envs].

    `next_values` are the highest values after each step. Where `cut` is set, and at the last time, a return takes
    nothing from the steps that follow.
    """
    returns = rewards + discounts * next_values
    for time in reversed(range(len(rewards) - 1)):
        returns[time] += ~cut[time] * discounts[time] * trace_decay * (returns[time + 1] - next_values[time])
    return returns


class Pqn(NeuralLearner[PqnSettings]):
    def __init__(self, settings: PqnSettings, context: LearnerContext) -> None:
        super().__init__(settings, context, layer_norm=True)
        slots, shape = (settings.rollout_steps, settings.games), training_preprocessor(context.env).shape(context.env)
        self._rollout: Arrays = {
            "observations": np.zeros((*slots, *shape), np.float32 if context.env.kind == "vector" else np.uint8),
            "actions": np.zeros(slots, np.int64),
            "rewards": np.zeros(slots),
            "discounts": np.zeros(slots),
            "next_values": np.zeros(slots),
            "cut": np.zeros(slots, bool),
        }

    def act(self, observations: Observations, step: int) -> Actions:
        values = self._model.predict(observations)
        if time := self._time(step):  # these are also the next values of the step before
            np.copyto(self._rollout["next_values"][time - 1], values.max(axis=1), where=~self._rollout["cut"][time - 1])
        return epsilon_greedy(values, self._settings.epsilon_at(step), self._rng)

    def learn(self, transitions: Transitions, step: int) -> None:
        settings, rollout, time = self._settings, self._rollout, self._time(step)
        complete = time + 1 == settings.rollout_steps or step + settings.games >= settings.steps
        rollout["observations"][time] = transitions.observations
        rollout["actions"][time] = transitions.actions
        rollout["rewards"][time] = transitions.rewards
        rollout["discounts"][time] = settings.gamma * ~transitions.terminal
        rollout["cut"][time] = transitions.done
        if complete or (transitions.done & ~transitions.terminal).any():
            rollout["next_values"][time] = self._model.predict(transitions.next_observations).max(axis=1)
        if complete:
            self._update({name: array[: time + 1] for name, array in rollout.items()}, settings.learning_rate_at(step))

    def _update(self, rollout: Arrays, learning_rate: float) -> None:
        settings = self._settings
        targets = lambda_returns(
            rollout["rewards"], rollout["discounts"], rollout["next_values"], rollout["cut"], settings.trace_decay
        ).ravel()
        observations, actions = np.concatenate(rollout["observations"]), rollout["actions"].ravel()
        batches = max(1, len(targets) // settings.batch_size)
        for _ in range(settings.epochs):
            for rows in np.array_split(self._rng.permutation(len(targets)), batches):
                self._model.regress(observations[rows], actions[rows], targets[rows], learning_rate)

    def _time(self, step: int) -> int:
        return step // self._settings.games % self._settings.rollout_steps

    def state(self) -> Arrays:
        return nest(model=self._model.state(), rollout=self._rollout)

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "model"))
        self._rollout = unnest(state, "rollout")
