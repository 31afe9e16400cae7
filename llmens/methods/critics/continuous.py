"""The critic of continuous actions. It chooses among the members' proposals and a learnt correction of the best one's.

Proposals compete in play and in the targets, as in IBRL (Hu et al., 2023). The correction starts at zero and is
bounded, as in Policy Decorator (Yuan et al., 2024), and follows the critic's gradient, as the actor of TD3 does.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from llmens.envs.actions import BoxActions
from llmens.methods.critics.critic import Critic, CriticChoice, Proposals, Steps
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.combiners import Array

ACTION_SCALE = 3.0  # an action is a few small numbers among many features
_NOISE = 0.2  # the standard deviation of exploration, in halves of the range
_CORRECTION_SHRINKAGE = 0.1  # as a share of `shrinkage`


class ContinuousCritic(Critic):
    """Its networks measure actions in halves of their range, and take each as its difference from the best member's.

    A candidate replaces the best member's action only if every head values it more. Another member's proposal must
    also lead by the pull.
    """

    averages_heads = False

    def __init__(self, space: BoxActions, bound: float) -> None:
        self._space = space
        self.bound = bound
        self._low, self._high = (torch.from_numpy(self._scaled(end)) for end in (space.low, space.high))

    def _scaled(self, actions: Array) -> Array:
        return (actions - self._space.centre) / self._space.unit

    def sizes(self, features: int, settings: CriticSettings) -> dict[str, list[int]]:
        hidden, actions = [settings.hidden] * settings.layers, self._space.size
        heads = {f"critic{head}": [features + actions, *hidden, 1] for head in range(settings.heads)}
        return {**heads, "correction": [features, *hidden, actions]}

    def proposals(self, preferences: Array) -> Proposals:
        return self._scaled(preferences.clip(self._space.low, self._space.high)).astype(np.float32)

    def follow(self, proposals: Proposals, members: NDArray[np.int64]) -> CriticChoice:
        return CriticChoice(
            members, self._space.centre + self._space.unit * proposals[np.arange(len(members)), members]
        )

    def _corrected(self, correction: Tensor, best: Tensor) -> Tensor:
        return (best + self.bound * correction.tanh()).clamp(self._low.to(best.dtype), self._high.to(best.dtype))

    def _value(self, head: nn.Module, features: Tensor, departures: Tensor) -> Tensor:
        value: Tensor = head(torch.cat([features, ACTION_SCALE * departures], dim=-1))[..., 0]
        return value

    def _best(self, features: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return all candidates, the index of the best in each row, and its value by the more cautious head."""
        proposals = proposals.to(features.dtype)
        corrected = self._corrected(self.networks["correction"](features), proposals[:, 0])
        candidates = torch.cat([proposals, corrected[:, None]], dim=1)
        repeated, departures = features[:, None].expand(-1, candidates.shape[1], -1), candidates - proposals[:, :1]
        values = torch.stack([self._value(head, repeated, departures) for head in self.heads])
        merit = (values - values[..., :1]).amin(dim=0)
        merit[:, 1:-1] -= self.pull
        best = merit.argmax(dim=1)
        return candidates, best, values.amin(dim=0).gather(1, best[:, None])[:, 0]

    def choose(self, features: Tensor, proposals: Proposals) -> CriticChoice:
        candidates, best, _ = self._best(features, torch.from_numpy(proposals))
        return self.follow(candidates.numpy(), best.numpy())

    def explore(
        self, choice: CriticChoice, proposals: Proposals, epsilon: float, rngs: Sequence[np.random.Generator]
    ) -> CriticChoice:
        """With probability `epsilon` take a random member's proposal. Add Gaussian noise to every action."""
        for row, rng in enumerate(rngs):
            if rng.random() < epsilon:
                choice.actors[row] = actor = rng.integers(proposals.shape[1])
                choice.preferences[row] = self._space.centre + self._space.unit * proposals[row, actor]
            choice.preferences[row] += _NOISE * self._space.unit * rng.standard_normal(self._space.size)
        return choice

    def _taken(self, head: nn.Module, steps: Steps) -> Tensor:
        actions = torch.from_numpy(self._scaled(steps.actions.numpy())).float()
        return self._value(head, steps.features, actions - steps.proposals[:, 0])

    def state_values(self, steps: Steps, epsilon: float) -> tuple[Tensor, Tensor]:
        taken = torch.stack([self._taken(head, steps) for head in self.heads]).amin(dim=0)
        return taken, self._best(steps.features, steps.proposals)[2]

    def loss(self, name: str, network: nn.Module, steps: Steps, returns: Tensor, shrinkage: float) -> Tensor:
        if name != "correction":
            return nn.functional.mse_loss(self._taken(network, steps), returns)
        correction: Tensor = network(steps.features)
        best = steps.proposals[:, 0]
        value = self._value(self.heads[0], steps.features, self._corrected(correction, best) - best)
        return shrinkage * _CORRECTION_SHRINKAGE * correction.square().mean() - value.mean()
