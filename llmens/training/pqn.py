"""Parallel Q(lambda) without replay or a target network, kept stable by layer norm (Gallici et al., 2025)."""

import numpy as np

from llmens.agents.layers import Layer
from llmens.core.files import Arrays
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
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
from llmens.training.settings import PqnSettings


def lambda_returns(rewards: Floats, discounts: Floats, next_values: Floats, cut: Flags, trace_decay: float) -> Floats:
    """Peng's Q(lambda). All arrays are [time, games]; `next_values` are the highest values after each step.

    Where `cut` is set, and at the last time, a return takes nothing from the steps that follow.
    """
    returns = rewards + discounts * next_values
    for time in reversed(range(len(rewards) - 1)):
        returns[time] += ~cut[time] * discounts[time] * trace_decay * (returns[time + 1] - next_values[time])
    return returns


class Pqn:
    def __init__(self, settings: PqnSettings, env: EnvInfo, device: str, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self._model = Model(architecture(settings, env, layer_norm=True), device, rng)
        slots, shape = (settings.rollout_steps, settings.games), training_preprocessor(env).shape(env)
        self._rollout: Arrays = {
            "observations": np.zeros((*slots, *shape), np.float32 if env.kind == "vector" else np.uint8),
            "actions": np.zeros(slots, np.int64),
            "rewards": np.zeros(slots),
            "discounts": np.zeros(slots),
            "next_values": np.zeros(slots),
            "cut": np.zeros(slots, bool),
        }

    def act(self, observations: Observations, step: int) -> Actions:
        values = self._model.predict(observations)
        if time := self._time(step):  # acting has just worked out what the step before led to
            np.copyto(self._rollout["next_values"][time - 1], values.max(axis=1), where=~self._rollout["cut"][time - 1])
        return epsilon_greedy(values, epsilon_at(step, self._settings), self._rng)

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
            self._update({name: array[: time + 1] for name, array in rollout.items()}, learning_rate_at(step, settings))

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

    def start_from(self, weights: Arrays) -> None:
        self._model.load_weights(weights)

    def policy(self) -> tuple[list[Layer], Arrays]:
        return self._model.layers, self._model.weights()

    def state(self) -> Arrays:
        return nest(model=self._model.state(), rollout=self._rollout)

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "model"))
        self._rollout = unnest(state, "rollout")
