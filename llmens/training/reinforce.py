"""REINFORCE (Williams, 1992) on whole episodes, with returns standardised over each batch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from llmens.agents.layers import Layer
from llmens.core.files import Arrays
from llmens.envs.config import EnvInfo
from llmens.training.learner import Actions, Flags, Floats, Observations, Transitions, learning_rate_at, nest, unnest
from llmens.training.model import Model, architecture
from llmens.training.settings import ReinforceSettings

_CHUNK = 512  # steps in one pass of the network: a long episode of images would not fit


def returns_to_go(rewards: Floats, ends: Flags, gamma: float) -> Floats:
    """The discounted rewards from each step to the next end. There is no value to bootstrap a time limit from."""
    returns, following = np.zeros(len(rewards)), 0.0
    for time in reversed(range(len(rewards))):
        returns[time] = following = rewards[time] + (0.0 if ends[time] else gamma * following)
    return returns


def policy_gradient_loss(logits: Tensor, actions: Actions, weights: Floats) -> Tensor:
    """Minus the weighted sum of the log-probabilities of the actions taken."""
    taken = torch.from_numpy(actions).to(logits.device)
    surprise = torch.nn.functional.cross_entropy(logits, taken, reduction="none")
    return (surprise * torch.from_numpy(weights).to(logits)).sum()


class Reinforce:
    """Plays one game, so that every episode of a batch comes from the policy that is being updated."""

    def __init__(self, settings: ReinforceSettings, env: EnvInfo, device: str, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        # On pixels, without layer norm, the policy often settles on one action before it has learnt to see.
        self._model = Model(architecture(settings, env, layer_norm=env.kind != "vector"), device, rng)
        self._steps: dict[str, list[Observations]] = {"observations": [], "actions": [], "rewards": [], "ends": []}

    def act(self, observations: Observations, step: int) -> Actions:
        logits = self._model.predict(observations)
        actions: Actions = (logits + self._rng.gumbel(size=logits.shape)).argmax(axis=1)  # a draw from their softmax
        return actions

    def learn(self, transitions: Transitions, step: int) -> None:
        steps = self._steps
        steps["observations"].append(transitions.observations[0])
        steps["actions"].append(transitions.actions[0])
        steps["rewards"].append(transitions.rewards[0])
        steps["ends"].append(ends := transitions.terminal[0] | transitions.done[0])
        if ends and len(steps["ends"]) >= self._settings.batch_size:
            self._model.optimizer_step(self._losses(), learning_rate_at(step, self._settings))
            self._steps = {name: [] for name in steps}

    def _losses(self) -> Iterator[Tensor]:
        steps = self._steps
        returns = returns_to_go(np.array(steps["rewards"]), np.array(steps["ends"]), self._settings.gamma)
        weights = (returns - returns.mean()) / (returns.std() + 1e-8) / len(returns)
        for start in range(0, len(returns), _CHUNK):
            rows = slice(start, start + _CHUNK)
            logits = self._model(np.stack(steps["observations"][rows]))
            yield policy_gradient_loss(logits, np.array(steps["actions"][rows]), weights[rows])

    def start_from(self, weights: Arrays) -> None:
        self._model.load_weights(weights)

    def policy(self) -> tuple[list[Layer], Arrays]:
        return self._model.layers, self._model.weights()

    def state(self) -> Arrays:
        return nest(model=self._model.state(), steps={name: np.array(rows) for name, rows in self._steps.items()})

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "model"))
        self._steps = {name: list(rows) for name, rows in unnest(state, "steps").items()}
