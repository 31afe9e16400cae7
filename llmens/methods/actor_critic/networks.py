"""The actor and the critics of `fused` on vectors, and their update for each kind of action.

The critics are normalised by layer and learn from n-step returns, and the teachers' proposals compete with the actor's
action in play, as in IBRL (Hu et al., 2023). The actor is drawn towards a proposal that the critics prefer to its own
action, as in CUP (Zhang et al., 2022).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from llmens.agents.layers import Layer, ToBounds
from llmens.core.files import Arrays
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.methods.actor_critic.replay import Steps, Transitions
from llmens.methods.critics.critic import mlp, mlp_layers
from llmens.methods.critics.settings import CriticSettings
from llmens.training.updates import Adam, approach, as_arrays, fill, numbered

_FORBIDDEN = -1e9
_TEMPERATURE, _COPYING_TEMPERATURE = 0.1, 0.05  # of discrete actions' values
_PRIOR_WEIGHT, _LOWEST_PRIOR = 0.9, -8.0  # of the averaged actor's log-probabilities
_TARGET_NOISE, _LARGEST_TARGET_NOISE = 0.2, 0.5  # in halves of the range, as in TD3 (Fujimoto et al., 2018)
_OPTIMISM = 0.25  # the weight of the highest critic's value in a target, beside the lowest
_SATURATION_COST = 1e-4
_COPYING_PULL = 0.1  # as large as later gradients, which share Adam's moments
_VAST, _REACH = 1e4, 4.0  # as multiples of the largest proposal
_ACTOR_INTERVAL = 2  # updates of the critics


class Critics(nn.Module):
    """Several networks of one shape, which run as one batched product: [..., inputs] -> [critics, ..., outputs]."""

    def __init__(self, count: int, sizes: Sequence[int]) -> None:
        super().__init__()
        shapes = list(pairwise(sizes[:-1]))
        self.weights = [nn.Parameter((2 * torch.rand(count, *shape) - 1) / shape[0] ** 0.5) for shape in shapes]
        self.biases = [nn.Parameter((2 * torch.rand(count, 1, shape[1]) - 1) / shape[0] ** 0.5) for shape in shapes]
        self.hidden = nn.ParameterList([*self.weights, *self.biases])
        # All actions tie at first, so that the first teacher acts. The layer is transposed, which is thrice as fast.
        self.last_weight = nn.Parameter(torch.zeros(count, sizes[-1], sizes[-2]))
        self.last_bias = nn.Parameter(torch.zeros(count, sizes[-1], 1))

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs.flatten(0, -2).expand(len(self.last_bias), -1, -1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            values = functional.layer_norm(torch.baddbmm(bias, values, weight), bias.shape[-1:]).relu_()
        return torch.baddbmm(self.last_bias, self.last_weight, values.mT).mT.unflatten(1, inputs.shape[:-1])  # type: ignore[no-untyped-call,no-any-return]


class ActorCritic(ABC):
    """It trains one actor and its critics. Their running averages give the targets."""

    def __init__(self, actor: Sequence[int], critic: Sequence[int], settings: CriticSettings) -> None:
        """`actor` and `critic` are the numbers of their inputs and outputs."""
        self._settings, hidden = settings, [settings.hidden] * settings.layers
        self.observed, self._sizes = actor[0], [actor[0], *hidden, actor[1]]
        self.actor, self.critics = mlp(self._sizes), Critics(settings.heads, [critic[0], *hidden, critic[1]])
        self.slow_actor = deepcopy(self.actor).requires_grad_(False)
        self.slow_critics = deepcopy(self.critics).requires_grad_(False)
        self._fast: list[Tensor] = [*self.actor.parameters(), *self.critics.parameters()]
        self._slow: list[Tensor] = [*self.slow_actor.parameters(), *self.slow_critics.parameters()]
        self._actor_adam, self._critic_adam = (Adam(one, settings.weight_decay) for one in (self.actor, self.critics))
        self._state = numbered([*self._fast, *self._slow, *self._actor_adam.moments, *self._critic_adam.moments])
        self.updates = 0

    @abstractmethod
    def own_actions(self, steps: Steps) -> Tensor:
        """Return the actor's actions in play, as [batch, values of an action]."""

    @abstractmethod
    def values(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """[batch, inputs] and [batch, candidates, values of an action] -> [batch, candidates]."""

    @abstractmethod
    def explore(self, actions: NDArray[Any], masks: Any, amount: float, rng: np.random.Generator) -> list[Any]:
        """Vary these actions, and return them as an environment takes them."""

    @abstractmethod
    def _state_values(self, steps: Steps) -> Tensor:
        """Return what the averaged critics expect of the averaged actor, as [batch]."""

    @abstractmethod
    def _critic_loss(self, inputs: Tensor, actions: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def _actor_loss(self, steps: Steps, pull: float | None) -> Tensor: ...

    def _observations(self, steps: Steps) -> Tensor:
        inputs: Tensor = steps.inputs
        return inputs[:, : self.observed]

    @torch.no_grad()
    def choose(self, steps: Steps) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Return who acts, which is a teacher or else the actor, and the action. A tie goes to the first."""
        candidates = torch.cat([steps.proposals, self.own_actions(steps)[:, None]], dim=1)
        best = self.values(steps.inputs, candidates).argmax(dim=1)
        return best.numpy(), candidates[torch.arange(len(best)), best].numpy()

    def update(self, drawn: Transitions, rate: float, pull: float | None) -> None:
        """Take a gradient step on each batch of these transitions, whose targets are computed together.

        `pull` weighs the teachers' proposals. With None, the actor only copies the first teacher.
        """
        targets, size = drawn.returns + drawn.discounts * self._state_values(drawn.later), self._settings.batch_size
        for first in range(0, len(targets), size):
            rows = slice(first, first + size)
            loss = self._critic_loss(drawn.steps.inputs[rows], drawn.actions[rows], targets[rows])
            self._critic_adam.minimise(loss, rate)
            if pull is None or not self.updates % _ACTOR_INTERVAL:
                self._actor_adam.minimise(self._actor_loss(Steps(*(one[rows] for one in drawn.steps)), pull), rate)
            self.updates += 1
        weight = max(self._settings.averaging, 1 / (1 + self.updates / 10))
        approach(self._slow, self._fast, 1 - (1 - weight) ** (len(targets) / size))

    @property
    def has_diverged(self) -> bool:
        return not all(parameter.isfinite().all() for parameter in self._slow)

    def layers(self) -> list[Layer]:
        """Return the layers of the actor, which takes standardised observations."""
        return mlp_layers(self._sizes)

    def weights(self) -> list[Arrays]:
        """Return the weights of each of those layers."""
        return [as_arrays(layer.state_dict()) for layer in self.slow_actor]

    def state(self) -> Arrays:
        return as_arrays(self._state)

    def restore(self, state: Arrays) -> None:
        fill(self._state, state)


def usable_bounds(space: BoxActions, proposals: NDArray[np.float32]) -> list[list[float]]:
    """Return the lowest and highest action. Where a bound is infinite or vast, stay near the teachers' proposals."""
    size = np.abs(proposals).max(axis=(0, 1), initial=1).astype(np.float64)
    bounds = np.array([space.low, space.high])
    return list(np.where(np.abs(bounds) < _VAST * size, bounds, np.sign(bounds) * _REACH * size).tolist())


class ContinuousActorCritic(ActorCritic):
    """TD3, whose networks measure actions from -1 to 1 between their bounds."""

    def __init__(self, space: BoxActions, bounds: Any, observed: int, inputs: int, settings: CriticSettings) -> None:
        """`bounds` holds the lowest and the highest action that it may take."""
        super().__init__([observed, space.size], [inputs + space.size, 1], settings)
        self._space = space
        self._low, self._high = np.array(bounds, np.float32)
        self._centre = torch.from_numpy(self._low / 2 + self._high / 2)
        self._half_range = torch.from_numpy(self._high / 2 - self._low / 2)
        self._unit = self._half_range.where(self._half_range > 0, 1)

    def _scaled(self, actions: Tensor) -> Tensor:
        return (actions - self._centre) / self._unit

    @torch.no_grad()
    def own_actions(self, steps: Steps) -> Tensor:
        return self._centre + self._half_range * torch.tanh(self.actor(self._observations(steps)))

    def values(self, inputs: Tensor, actions: Tensor) -> Tensor:
        repeated = inputs[:, None].expand(-1, actions.shape[1], -1)
        return torch.amin(self.slow_critics(torch.cat([repeated, self._scaled(actions)], dim=-1)), dim=0)[..., 0]

    def explore(self, actions: NDArray[Any], masks: Any, amount: float, rng: np.random.Generator) -> list[Any]:
        """`amount` is the standard deviation of Gaussian noise, in halves of the range."""
        return self._space.likeliest(actions + amount * self._unit.numpy() * rng.normal(size=actions.shape), None)

    def _state_values(self, steps: Steps) -> Tensor:
        actions = self.slow_actor(self._observations(steps)).tanh()
        actions += (_TARGET_NOISE * torch.randn_like(actions)).clamp_(-_LARGEST_TARGET_NOISE, _LARGEST_TARGET_NOISE)
        values = self.slow_critics(torch.cat([steps.inputs, actions.clamp_(-1, 1)], dim=1))[..., 0]
        return torch.lerp(values.amin(dim=0), values.amax(dim=0), _OPTIMISM)

    def _critic_loss(self, inputs: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        values = self.critics(torch.cat([inputs, self._scaled(actions)], dim=1))[..., 0]
        return functional.mse_loss(values, targets.expand_as(values))

    def _actor_loss(self, steps: Steps, pull: float | None) -> Tensor:
        outputs: Tensor = self.actor(self._observations(steps))
        actions, loss = outputs.tanh(), _SATURATION_COST * outputs.square().mean()
        if pull is None:
            return loss + _COPYING_PULL * functional.mse_loss(actions, self._scaled(steps.proposals[:, 0]))
        values: Tensor = self.critics(torch.cat([steps.inputs, actions], dim=1))
        loss = loss - values.mean() / (self._settings.value_size or 1)
        if not pull:
            return loss
        rows = torch.arange(max(len(actions) // steps.proposals.shape[1], 1))  # so that more teachers cost no more
        own = self._centre + self._half_range * actions[rows, None].detach()
        candidates = torch.cat([own, steps.proposals[rows]], dim=1)
        preferred = candidates[rows, self.values(steps.inputs[rows], candidates).argmax(dim=1)]
        return loss + pull * functional.mse_loss(actions[rows], self._scaled(preferred))

    def layers(self) -> list[Layer]:
        return [*super().layers(), ToBounds(size=self._space.size, squash=True)]

    def weights(self) -> list[Arrays]:
        return [*super().weights(), {"low": self._low, "high": self._high}]


class DiscreteActorCritic(ActorCritic):
    """The actor learns by mirror descent, which averages out the critics' noise (Vieillard et al., 2020).

    The critics are duelling (Wang et al., 2016). The value of a multi-discrete action is the sum of those of its parts
    (Tavakoli et al., 2018).
    """

    def __init__(self, space: MultiDiscreteActions, observed: int, inputs: int, settings: CriticSettings) -> None:
        super().__init__([observed, space.size], [inputs, 1 + space.size], settings)
        self._space = space
        self._starts = torch.tensor([part.start for part in space.parts])
        self._advantages = torch.empty(0)
        """Those of the latest batch, from which the actor learns."""

    def _by_part(self, function: Any, scores: Tensor, masks: Tensor) -> Tensor:
        """Apply a function such as `torch.softmax` to the allowed choices of each part, and join the results."""
        allowed = scores.where(masks, _FORBIDDEN)
        return torch.cat([function(allowed[:, part], 1).view(len(scores), -1) for part in self._space.parts], dim=1)

    def _places(self, actions: Tensor) -> Tensor:
        return actions.long() + self._starts

    @torch.no_grad()
    def own_actions(self, steps: Steps) -> Tensor:
        """They are drawn from the softmax of its logits."""
        logits = self.actor(self._observations(steps))
        return self._by_part(torch.argmax, logits - torch.empty_like(logits).exponential_().log(), steps.masks).float()

    def values(self, inputs: Tensor, actions: Tensor) -> Tensor:
        advantages: Tensor = self.slow_critics(inputs).mean(dim=0)[:, 1:]
        return advantages.gather(1, self._places(actions).flatten(1)).view(actions.shape).sum(dim=-1)

    def explore(self, actions: NDArray[Any], masks: Any, amount: float, rng: np.random.Generator) -> list[Any]:
        """`amount` is the chance of a random action."""
        chosen = np.zeros((len(actions), self._space.size))
        np.put_along_axis(chosen, actions.astype(int) + self._starts.numpy(), 1, axis=1)
        amounts = np.full(len(actions), amount)
        return self._space.explore(chosen, masks, amounts, amounts, [rng] * len(actions))

    def _state_values(self, steps: Steps) -> Tensor:
        actions = self._by_part(torch.argmax, self.slow_actor(self._observations(steps)), steps.masks)
        outputs: Tensor = self.slow_critics(steps.inputs).mean(dim=0)
        return outputs[:, 0] + outputs[:, 1:].gather(1, self._places(actions)).sum(dim=1)

    def _critic_loss(self, inputs: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        """Most differences between actions are noise, so they are shrunk."""
        outputs: Tensor = self.critics(inputs)
        advantages, taken = outputs[..., 1:], self._places(actions).expand(len(outputs), -1, -1)
        values = outputs[..., 0] + advantages.gather(2, taken).sum(dim=2)
        self._advantages = advantages.detach().mean(dim=0)
        shrinkage = self._settings.shrinkage * advantages.square().mean()
        return functional.mse_loss(values, targets.expand_as(values)) + shrinkage

    def _actor_loss(self, steps: Steps, pull: float | None) -> Tensor:
        """The pull is a bonus on the value of the first teacher's proposal, and half of one on the others'."""
        proposed, first = (
            torch.zeros_like(self._advantages).scatter_(1, self._places(one).flatten(1), 1.0)
            for one in (steps.proposals, steps.proposals[:, 0])
        )
        if pull is None:
            logits = first / _COPYING_TEMPERATURE
        else:
            prior = self._by_part(torch.log_softmax, self.slow_actor(self._observations(steps)), steps.masks)
            merits = self._advantages + pull * (proposed + first) / 2
            logits = merits / _TEMPERATURE + _PRIOR_WEIGHT * prior.clamp(min=_LOWEST_PRIOR)
        wanted = self._by_part(torch.softmax, logits, steps.masks)
        logs = self._by_part(torch.log_softmax, self.actor(self._observations(steps)), steps.masks)
        return -(wanted * logs).sum(dim=1).mean()
