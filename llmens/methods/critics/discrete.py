"""Critics of discrete actions. That of `fused` takes the best action, and that of the gate the best proposal."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from llmens.agents.agent import MASKED
from llmens.envs.actions import MultiDiscreteActions
from llmens.methods.critics.critic import Critic, CriticChoice, Proposals, Steps
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.combiners import Array, greedy

OTHERS_PULL = 0.5
"""The share of the pull that the proposals of the other members get."""


class DiscreteCritic(Critic):
    """A proposal holds 1 for a member's greedy actions, 0 for the others, and -1 for those that are masked.

    The value of a multi-discrete action is the sum of those of its parts (Tavakoli et al., 2018).
    """

    def __init__(self, space: MultiDiscreteActions) -> None:
        self._space = space
        self._starts = torch.tensor([part.start for part in space.parts])

    def sizes(self, features: int, settings: CriticSettings) -> dict[str, list[int]]:
        sizes = [features, *[settings.hidden] * settings.layers, 1 + self._space.size]
        return {f"critic{head}": sizes for head in range(settings.heads)}

    def proposals(self, preferences: Array) -> Proposals:
        return np.where(preferences == MASKED, -1, self._space.by_part(greedy, preferences) > 0).astype(np.int8)

    def values(self, features: Tensor) -> Tensor:
        """Return the value of each action, as [batch, actions]."""
        return self._duelling(torch.stack([head(features) for head in self.heads]).mean(dim=0))[0]

    def _duelling(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Turn [batch, 1 + actions] into values and advantages (Wang et al., 2016). Output 0 is the state's value."""
        parts = [outputs[:, 1:][:, part] for part in self._space.parts]
        advantages = torch.cat([part - part.mean(dim=1, keepdim=True) for part in parts], dim=1)
        return outputs[:, :1] / len(parts) + advantages, advantages

    def _merits(self, values: Tensor, proposals: Tensor) -> Tensor:
        """Add the pull to the values of proposed actions, and rule out the masked ones."""
        proposed = proposals > 0
        pulls = self.pull * torch.maximum(proposed[:, 0], OTHERS_PULL * proposed.any(dim=1))
        return (values + pulls).masked_fill(proposals[:, 0] < 0, -torch.inf)

    def follow(self, proposals: Proposals, members: NDArray[np.int64]) -> CriticChoice:
        return CriticChoice(members, proposals[np.arange(len(members)), members].astype(np.float64))

    def choose(self, features: Tensor, proposals: Proposals) -> CriticChoice:
        merits = self._merits(self.values(features), torch.from_numpy(proposals))
        best = self._space.by_part(greedy, merits.double().numpy())
        agrees = np.asarray(((best[:, None] > 0) <= (proposals > 0)).all(axis=-1))
        return CriticChoice(
            np.where(agrees.any(axis=1), agrees.argmax(axis=1), proposals.shape[1]), best, merits.numpy()
        )

    def explore(
        self, choice: CriticChoice, proposals: Proposals, epsilon: float, rngs: Sequence[np.random.Generator]
    ) -> CriticChoice:
        """With probability `epsilon`, take a random member's proposal or, as often, any allowed action."""
        members = proposals.shape[1]
        for row, rng in enumerate(rngs):
            if rng.random() < epsilon:
                choice.actors[row] = actor = self._explorer(members, rng)
                choice.preferences[row] = proposals[row, actor] if actor < members else proposals[row, 0].clip(max=0)
        return choice

    def _explorer(self, members: int, rng: np.random.Generator) -> int:
        return min(int(rng.integers(2 * members)), members)

    def state_values(self, steps: Steps, epsilon: float) -> tuple[Tensor, Tensor]:
        values, allowed = self.values(steps.features), steps.proposals[:, 0] >= 0
        mean = sum((values * allowed)[:, part].sum(dim=1) / allowed[:, part].sum(dim=1) for part in self._space.parts)
        expected = (1 - epsilon) * self._highest(values, steps.proposals) + epsilon * mean
        return self._value_of(values, steps.actions), expected

    def _highest(self, values: Tensor, proposals: Tensor) -> Tensor:
        merits = self._merits(values, proposals)
        best = torch.stack([merits[:, part].argmax(dim=1) for part in self._space.parts], dim=1)
        return self._value_of(values, best)

    def _value_of(self, values: Tensor, actions: Tensor) -> Tensor:
        return values.gather(1, actions.reshape(len(values), -1).long() + self._starts).sum(dim=1)

    def loss(self, name: str, network: nn.Module, steps: Steps, returns: Tensor, shrinkage: float) -> Tensor:
        """Most differences between actions are noise, so they are shrunk."""
        values, advantages = self._duelling(network(steps.features))
        taken = self._value_of(values, steps.actions)
        return nn.functional.mse_loss(taken, returns) + shrinkage * advantages.square().mean()


class GateCritic(DiscreteCritic):
    """It takes only actions that a member proposes."""

    def member_values(self, features: Tensor, proposals: Proposals) -> Array:
        """Return the value of each member's proposal, as [batch, members]."""
        return _proposal_values(self.values(features), torch.from_numpy(proposals)).double().numpy()

    def choose(self, features: Tensor, proposals: Proposals) -> CriticChoice:
        """A tie goes to the first, which is the better member."""
        return self.follow(proposals, self._best_members(self.values(features), torch.from_numpy(proposals)).numpy())

    def _best_members(self, values: Tensor, proposals: Tensor) -> Tensor:
        return _proposal_values(self._merits(values, proposals).nan_to_num(neginf=0), proposals).argmax(dim=1)

    def _explorer(self, members: int, rng: np.random.Generator) -> int:
        return int(rng.integers(members))

    def _highest(self, values: Tensor, proposals: Tensor) -> Tensor:
        return _proposal_values(values, proposals).gather(1, self._best_members(values, proposals)[:, None])[:, 0]


def _proposal_values(values: Tensor, proposals: Tensor) -> Tensor:
    """[batch, actions] and [batch, members, actions] -> [batch, members]. A member's tied actions count evenly."""
    proposed = proposals > 0
    return (proposed * values[:, None]).sum(dim=-1) / proposed.sum(dim=-1)
