"""The gate's critic in training: the value of each action, learnt from a projection of the members' features."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter
from torch import Tensor, nn

from llmens.agents.layers import Activation, LayerNorm, Linear, build_network
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Features, Pool
from llmens.agents.readers.formats import blank_input
from llmens.core.files import Arrays, read_arrays, write_arrays
from llmens.methods.gate import proposal_values
from llmens.policies.combiners import Array
from llmens.training.model import seeded_torch

_HIDDEN = 256
_GAMMA = 0.98
_TRACE_DECAY = 0.8
_BATCH = 256
_LEARNING_RATE = 1e-3
_WEIGHT_DECAY = 0.3
_SHRINKAGE = 0.05  # of the differences between actions, most of which are noise
_AVERAGING = 0.01


class Segment(NamedTuple):
    """Steps up to a lost life or the end of an episode."""

    features: NDArray[np.float16]
    """[steps, features], compressed."""
    proposed: NDArray[np.bool_]
    """[steps, members, actions]."""
    actions: NDArray[np.int64]
    rewards: Array
    cut_off: bool
    """By a time limit, so that more was to come."""

    @property
    def proposals(self) -> Array:
        return np.asarray(self.proposed / self.proposed.sum(axis=-1, keepdims=True))


def corrected_returns(life: Segment, values: Array, epsilon: float, gamma: float, trace_decay: float) -> Array:
    """Q(lambda) with off-policy corrections (Harutyunyan et al., 2016), for a policy that takes the best proposal.

    `values` is [steps, actions]. What followed a cut is not known, so the last step stands in for it.
    """
    expected = (1 - epsilon) * proposal_values(life.proposals, values).max(axis=1) + epsilon * values.mean(axis=1)
    taken = values[np.arange(len(values)), life.actions]
    errors = life.rewards + gamma * np.append(expected[1:], expected[-1] * life.cut_off) - taken
    return np.asarray(taken + lfilter([1], [1, -gamma * trace_decay], errors[::-1])[::-1])


class Critic:
    """Targets and choices come from a running average of its weights, which is steadier than they are."""

    def __init__(self, inputs: int, actions: int, epsilon: float, rng: np.random.Generator) -> None:
        self._epsilon = epsilon
        self._rng = rng
        with seeded_torch(rng):
            self._network = critic_network(inputs, _HIDDEN, 1 + actions)
        for parameter in self._network[-1].parameters():
            torch.nn.init.zeros_(parameter)  # every proposal ties, so that an untaught gate plays the best member
        self._average = deepcopy(self._network).requires_grad_(False)
        self._adam = torch.optim.AdamW(self._network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        # A duelling head (Wang et al., 2016): what a step teaches of the state's value reaches every action.
        self._duel = torch.cat([torch.ones(1, actions), torch.eye(actions) - 1 / actions])

    def values(self, features: Features | NDArray[np.float16]) -> Array:
        """[batch, features] -> [batch, actions]."""
        return np.asarray((self._average(torch.from_numpy(features).float()) @ self._duel).numpy(), np.float64)

    def learn(self, lives: Sequence[Segment], rate_share: float) -> None:
        """One pass over these lives, at a share of the full learning rate."""
        features = np.concatenate([life.features for life in lives], dtype=np.float32)
        values = np.split(self.values(features), np.cumsum([len(life.actions) for life in lives[:-1]], dtype=int))
        returns = [
            corrected_returns(life, own, self._epsilon, _GAMMA, _TRACE_DECAY)
            for life, own in zip(lives, values, strict=True)
        ]
        inputs, targets = torch.from_numpy(features), torch.from_numpy(np.concatenate(returns)).float()
        actions = torch.from_numpy(np.concatenate([life.actions for life in lives]))
        self._adam.param_groups[0]["lr"] = _LEARNING_RATE * rate_share
        for rows in np.array_split(self._rng.permutation(len(targets)), max(1, len(targets) // _BATCH)):
            self._optimizer_step(inputs[rows], actions[rows], targets[rows])

    def _optimizer_step(self, inputs: Tensor, actions: Tensor, targets: Tensor) -> None:
        values = self._network(inputs) @ self._duel
        error = torch.nn.functional.mse_loss(values.gather(1, actions[:, None])[:, 0], targets)
        self._adam.zero_grad()
        (error + _SHRINKAGE * values.var(dim=1).mean()).backward()
        self._adam.step()
        for average, latest in zip(self._average.parameters(), self._network.parameters(), strict=True):
            average.lerp_(latest.detach(), _AVERAGING)

    def weights(self) -> Arrays:
        """Of a `critic_network` with one output for each action."""
        weights = self._average.state_dict()
        weights |= {name: self._duel.T @ weights[name] for name in ("3.weight", "3.bias")}
        return {name: tensor.numpy().copy() for name, tensor in weights.items()}


_COMPONENTS = 192
_LARGEST = 100.0  # standard deviations; far more would overflow half precision


class PcaProjection:
    """Each kind of feature keeps its own principal components, so that the many cannot crowd out the few."""

    def __init__(self, sample: Sequence[Features], rng: np.random.Generator) -> None:
        """`sample` has [steps, features] for each kind."""
        self._weights = [torch.from_numpy(_components(kind, rng)).float() for kind in sample]
        self._bias = -self._projected([kind.mean(axis=0, keepdims=True) for kind in sample])[0]
        self.size = len(self._bias)

    def __call__(self, features: Sequence[Features]) -> Features:
        return (self._projected(features) + self._bias).clip(-_LARGEST, _LARGEST).numpy()

    def _projected(self, features: Sequence[Features]) -> torch.Tensor:
        return torch.cat([torch.from_numpy(kind) @ own for kind, own in zip(features, self._weights, strict=True)], 1)

    def before(self, critic: Arrays) -> "GateNetwork":
        """A gate that takes the features as they come: this is linear, and so is the critic's first layer."""
        first = torch.from_numpy(critic["0.weight"])
        weight, bias = first @ torch.block_diag(*self._weights).T, first @ self._bias  # type: ignore[no-untyped-call]
        return GateNetwork(critic | {"0.weight": weight.numpy(), "0.bias": bias.numpy() + critic["0.bias"]})


def _components(sample: Features, rng: np.random.Generator) -> Array:
    """[features, components]. They are whitened only halfway, since the faintest are mostly noise."""
    deviations = sample.std(axis=0)
    varies = deviations > 1e-4 * deviations.max()
    if not varies.any():
        return np.zeros((len(deviations), 1))
    scales = varies / (deviations + deviations[varies].mean())  # a unit that seldom fires must not be blown up
    count = min(_COMPONENTS, int(varies.sum()), len(sample))
    with seeded_torch(rng):
        centred = torch.from_numpy((sample - sample.mean(axis=0)) * scales).float()
        _, spreads, axes = (part.numpy() for part in torch.svd_lowrank(centred, count, niter=1))
    variances = spreads**2 / len(sample)
    weights = (variances + 1e-3 * variances.mean()) ** -0.25
    return np.asarray(scales[:, None] * axes * weights / np.sqrt(np.mean(variances * weights**2)))


def critic_network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = Linear(inputs=inputs, outputs=hidden), LayerNorm(channels=hidden), Activation()
    return build_network([*layers, Linear(inputs=hidden, outputs=outputs)])


class GateNetwork:
    """Runs in double precision, so that a choice does not depend on who shares the batch."""

    def __init__(self, weights: Arrays) -> None:
        """Those of a `critic_network`."""
        self._weights = weights
        hidden, inputs = weights["0.weight"].shape
        with torch.device("meta"):
            self._critic = critic_network(inputs, hidden, len(weights["3.bias"]))
        self._critic.load_state_dict({name: torch.tensor(one).double() for name, one in weights.items()}, assign=True)
        self._critic.requires_grad_(False)

    def values(self, features: Sequence[Features]) -> Array:
        """[batch, actions]."""
        return np.asarray(self._critic(torch.from_numpy(np.concatenate(features, axis=1, dtype=np.float64))).numpy())

    def check_fits(self, pool: Pool, members: Sequence[str]) -> None:
        """Raise `ValueError` unless the critic takes these members' features and values each action."""
        env, agents = pool.env, [pool.agents[name] for name in members]
        networks = [agent for agent in agents if isinstance(agent, NetworkAgent)]
        layers = [layer for agent in networks for layer in agent.perceive([blank_input(agent.traits, env)])[0]]
        inputs = sum(layer.shape[1] for layer in layers) + (env.shape[0] if env.kind == "vector" else 0)
        if (inputs, env.actions) != (self._weights["0.weight"].shape[1], len(self._weights["3.bias"])):
            raise ValueError("its gate was trained for other members")

    def save(self, path: Path) -> None:
        write_arrays(path, "gate", {}, self._weights)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(read_arrays(path, "gate")[1])
