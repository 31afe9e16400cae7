"""REINFORCE (Williams, 1992) on whole episodes, with returns standardised over each batch."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import numpy as np

from llmens.core.files import Arrays, nest, unnest
from llmens.core.settings import Positive
from llmens.training.learner import BatchSize, LearnerContext, NeuralLearner, NeuralSettings
from llmens.training.transitions import Actions, Flags, Floats, Observations, Transitions

if TYPE_CHECKING:
    from torch import Tensor

_CHUNK = 512  # steps in one pass of the network: a long episode of images would not fit


class ReinforceSettings(NeuralSettings):
    learner: Literal["reinforce"] = "reinforce"
    learning_rate: Positive = 5e-3
    games: Literal[1] = 1
    batch_size: BatchSize = 200
    """An update waits for whole episodes of at least this many steps together."""

    FOR_IMAGES = {"learning_rate": 2.5e-4}
    OUTPUT_KIND = "logits"

    def build(self, context: LearnerContext) -> "Reinforce":
        return Reinforce(self, context)


def returns_to_go(rewards: Floats, ends: Flags, gamma: float) -> Floats:
    """Sum the discounted rewards from each step to the next end. Without a critic, a time limit is an end too."""
    returns, following = np.zeros(len(rewards)), 0.0
    for time in reversed(range(len(rewards))):
        returns[time] = following = rewards[time] + (0.0 if ends[time] else gamma * following)
    return returns


def policy_gradient_loss(logits: "Tensor", actions: Actions, weights: Floats) -> "Tensor":
    """Return minus the weighted sum of the log-probabilities of the actions taken."""
    import torch

    taken = torch.from_numpy(actions).to(logits.device)
    cross_entropy = torch.nn.functional.cross_entropy(logits, taken, reduction="none")
    return (cross_entropy * torch.from_numpy(weights).to(logits)).sum()


class Reinforce(NeuralLearner[ReinforceSettings]):
    """It plays one environment, so that every episode of a batch comes from the policy that is being updated."""

    def __init__(self, settings: ReinforceSettings, context: LearnerContext) -> None:
        # On pixels, without layer norm, the policy often settles on one action before it has learnt to see.
        super().__init__(settings, context, layer_norm=context.env.kind != "vector")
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
            self._model.optimizer_step(self._losses(), self._settings.learning_rate_at(step))
            self._steps = {name: [] for name in steps}

    def _losses(self) -> Iterator["Tensor"]:
        steps = self._steps
        returns = returns_to_go(np.array(steps["rewards"]), np.array(steps["ends"]), self._settings.gamma)
        weights = (returns - returns.mean()) / (returns.std() + 1e-8) / len(returns)
        for start in range(0, len(returns), _CHUNK):
            rows = slice(start, start + _CHUNK)
            logits = self._model(np.stack(steps["observations"][rows]))
            yield policy_gradient_loss(logits, np.array(steps["actions"][rows]), weights[rows])

    def state(self) -> Arrays:
        return nest(model=self._model.state(), steps={name: np.array(rows) for name, rows in self._steps.items()})

    def restore(self, state: Arrays) -> None:
        self._model.restore(unnest(state, "model"))
        self._steps = {name: list(rows) for name, rows in unnest(state, "steps").items()}
