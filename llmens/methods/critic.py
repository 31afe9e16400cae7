"""The gate's critic: the value of each action, learnt from a projection of the members' features."""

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
from llmens.agents.pool import Features, MemberOutputs, Pool
from llmens.agents.readers.formats import blank_input
from llmens.core.errors import UserError
from llmens.core.files import Arrays, nest, read_arrays, unnest, write_arrays
from llmens.methods.settings import GateSettings
from llmens.policies.combiners import Array, greedy
from llmens.training.model import seeded_torch

_LARGEST_FEATURE = 100.0  # standard deviations; far more would overflow half precision


class Segment(NamedTuple):
    """The steps of an episode up to a lost life or its end."""

    features: NDArray[np.float16]
    """[steps, components], after the projection."""
    proposed: NDArray[np.bool_]
    """[steps, members, actions]: each member's greedy actions."""
    actions: NDArray[np.int64]
    rewards: Array
    situations: NDArray[np.int64]
    """The label of each step, or -1. Only the report reads them."""
    truncated: bool
    """Whether a time limit ended the segment, so that more reward was to come."""

    @property
    def proposals(self) -> Array:
        return np.asarray(self.proposed / self.proposed.sum(axis=-1, keepdims=True))


def proposal_values(proposals: Array, values: Array) -> Array:
    """Return the value of each member's proposal, which is a distribution spread evenly over its greedy actions.

    [batch, members, actions] and [batch, actions] -> [batch, members].
    """
    return np.asarray((proposals * values[:, None]).sum(axis=-1))


def corrected_returns(segment: Segment, values: Array, epsilon: float, gamma: float, trace_decay: float) -> Array:
    """Compute the returns of Q(lambda) with off-policy corrections (Harutyunyan et al., 2016).

    [steps, actions] -> [steps]. The target policy takes the best proposal, or with probability `epsilon` any action.
    The state after a truncation is not kept, so the last step's value stands in for it.
    """
    expected = (1 - epsilon) * proposal_values(segment.proposals, values).max(axis=1) + epsilon * values.mean(axis=1)
    taken = values[np.arange(len(values)), segment.actions]
    errors = segment.rewards + gamma * np.append(expected[1:], expected[-1] * segment.truncated) - taken
    return np.asarray(taken + lfilter([1], [1, -gamma * trace_decay], errors[::-1])[::-1])


class PcaProjection:
    """Each kind of feature keeps its own principal components, so that the many cannot crowd out the few."""

    def __init__(self, state: Arrays) -> None:
        self.state = state
        self.weights = [torch.tensor(state[f"weights{kind}"]) for kind in range(len(state) - 1)]
        self.bias = torch.tensor(state["bias"])

    @classmethod
    def fit(cls, sample: Sequence[Features], components: int, rng: np.random.Generator) -> Self:
        """`sample` has [steps, features] for each kind."""
        weights = [torch.from_numpy(_components(kind, components, rng)).float() for kind in sample]
        bias = -_project([kind.mean(axis=0, keepdims=True) for kind in sample], weights)[0]
        return cls({"bias": bias.numpy(), **{f"weights{kind}": one.numpy() for kind, one in enumerate(weights)}})

    def __call__(self, features: Sequence[Features]) -> Features:
        return (_project(features, self.weights) + self.bias).clip(-_LARGEST_FEATURE, _LARGEST_FEATURE).numpy()


def _project(features: Sequence[Features], weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([torch.from_numpy(kind) @ own for kind, own in zip(features, weights, strict=True)], 1)


def _components(sample: Features, most: int, rng: np.random.Generator) -> Array:
    """Return [features, components]. They are whitened only halfway, since the faintest are mostly noise."""
    deviations = sample.std(axis=0)
    varies = deviations > 1e-4 * deviations.max()
    if not varies.any():
        return np.zeros((len(deviations), 1))
    scales = varies / (deviations + deviations[varies].mean())  # a unit that seldom fires must not be blown up
    count = min(most, int(varies.sum()), len(sample))
    with seeded_torch(rng):
        centred = torch.from_numpy((sample - sample.mean(axis=0)) * scales).float()
        _, spreads, axes = (part.numpy() for part in torch.svd_lowrank(centred, count, niter=1))
    variances = spreads**2 / len(sample)
    weights = (variances + 1e-3 * variances.mean()) ** -0.25
    return np.asarray(scales[:, None] * axes * weights / np.sqrt(np.mean(variances * weights**2)))


def critic_network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = Linear(inputs=inputs, outputs=hidden), LayerNorm(channels=hidden), Activation()
    return build_network([*layers, Linear(inputs=hidden, outputs=outputs)])


class Critic:
    """Targets and choices come from a running average of the network's weights, which is steadier than they are."""

    def __init__(self, inputs: int, actions: int, settings: GateSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        with seeded_torch(rng):
            self._network = critic_network(inputs, settings.hidden, 1 + actions)
        for parameter in self._network[-1].parameters():
            torch.nn.init.zeros_(parameter)  # every proposal ties, so that an untrained gate plays the best member
        self._average = deepcopy(self._network).requires_grad_(False)
        self._adam = torch.optim.AdamW(self._network.parameters(), weight_decay=settings.weight_decay, fused=True)
        # A duelling head (Wang et al., 2016): what a step teaches of the state's value reaches every action.
        self._duel = torch.cat([torch.ones(1, actions), torch.eye(actions) - 1 / actions])

    def values(self, features: Features | NDArray[np.float16]) -> Array:
        """[batch, components] -> [batch, actions]."""
        return np.asarray((self._average(torch.from_numpy(features).float()) @ self._duel).numpy(), np.float64)

    def learn(self, segments: Sequence[Segment], epsilon: float, learning_rate: float) -> None:
        """Make one pass over these segments, towards the values of a gate that plays with this `epsilon`."""
        settings = self._settings
        features = np.concatenate([one.features for one in segments], dtype=np.float32)
        values = np.split(self.values(features), np.cumsum([len(one.actions) for one in segments[:-1]], dtype=int))
        returns = [
            corrected_returns(segment, own, epsilon, settings.gamma, settings.trace_decay)
            for segment, own in zip(segments, values, strict=True)
        ]
        inputs, targets = torch.from_numpy(features), torch.from_numpy(np.concatenate(returns)).float()
        actions = torch.from_numpy(np.concatenate([one.actions for one in segments]))
        self._adam.param_groups[0]["lr"] = learning_rate
        for rows in np.array_split(self._rng.permutation(len(targets)), max(1, len(targets) // settings.batch_size)):
            self._optimizer_step(inputs[rows], actions[rows], targets[rows])
        if not all(parameter.isfinite().all() for parameter in self._average.parameters()):
            raise UserError(
                "the gate's critic diverged: a weight is not finite. Lower search.gate.learning_rate, or, if some "
                "rewards are far larger than the rest, search.gate.reward_power."
            )

    def _optimizer_step(self, inputs: Tensor, actions: Tensor, targets: Tensor) -> None:
        values = self._network(inputs) @ self._duel
        error = torch.nn.functional.mse_loss(values.gather(1, actions[:, None])[:, 0], targets)
        spread = values.var(dim=1).mean()  # most differences between actions are noise, so they are shrunk
        self._adam.zero_grad()
        (error + self._settings.shrinkage * spread).backward()
        self._adam.step()
        for average, latest in zip(self._average.parameters(), self._network.parameters(), strict=True):
            average.lerp_(latest.detach(), self._settings.averaging)

    def fold(self, projection: PcaProjection) -> "GateNetwork":
        """Fold the projection into the first layer, and the duelling head into the last. Both are linear."""
        weights = self._average.state_dict()
        first, components = weights["0.weight"], torch.block_diag(*projection.weights)  # type: ignore[no-untyped-call]
        weights |= {"0.weight": first @ components.T, "0.bias": first @ projection.bias + weights["0.bias"]}
        weights |= {name: self._duel.T @ weights[name] for name in ("3.weight", "3.bias")}
        return GateNetwork(_as_arrays(weights))

    def state(self) -> Arrays:
        adam = {f"adam{index}": _as_arrays(one) for index, one in self._adam.state_dict()["state"].items()}
        return nest(
            network=_as_arrays(self._network.state_dict()), average=_as_arrays(self._average.state_dict()), **adam
        )

    def restore(self, state: Arrays) -> None:
        def tensors(part: str) -> dict[str, Tensor]:
            return {name: torch.tensor(array) for name, array in unnest(state, part).items()}

        self._network.load_state_dict(tensors("network"))
        self._average.load_state_dict(tensors("average"))
        moments = {index: tensors(f"adam{index}") for index, _ in enumerate(self._network.parameters())}
        self._adam.load_state_dict(self._adam.state_dict() | {"state": moments})


def _as_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {name: tensor.numpy().copy() for name, tensor in tensors.items()}


class GateNetwork:
    """A trained critic on the raw features. It runs in double precision, so that no choice depends on the batch."""

    def __init__(self, weights: Arrays) -> None:
        """Take the weights of a `critic_network` with one output for each action."""
        self._weights = weights
        hidden, inputs = weights["0.weight"].shape
        with torch.device("meta"):
            self._critic = critic_network(inputs, hidden, len(weights["3.bias"]))
        self._critic.load_state_dict({name: torch.tensor(one).double() for name, one in weights.items()}, assign=True)
        self._critic.requires_grad_(False)

    def values(self, features: Sequence[Features]) -> Array:
        """[batch, features] for each kind -> [batch, actions]."""
        return np.asarray(self._critic(torch.from_numpy(np.concatenate(features, axis=1, dtype=np.float64))).numpy())

    def choose(self, outputs: MemberOutputs) -> list[int]:
        """Return the member with the best proposal in each row. A tie goes to the first, which is the better member."""
        members = proposal_values(greedy(outputs.preferences), self.values(outputs.features)).argmax(axis=1)
        return list(members.tolist())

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
