"""What the critics of `gate` and `fused` share: their networks, their file, and learning by Q(lambda)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter
from torch import Tensor, nn

from llmens.agents.layers import Activation, Layer, LayerNorm, Linear, build_network
from llmens.core.files import Arrays, nest, read_arrays, unnest, write_arrays
from llmens.methods.critics.encoder import FEATURES, EncoderTrainer
from llmens.methods.critics.projection import PcaProjection
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.combiners import Array
from llmens.training.model import DivergedError, seeded_torch
from llmens.training.updates import Adam, approach, as_arrays, fill, numbered

_ENCODER_HEAD = "critic_encoder"

Proposals = NDArray[Any]
"""[batch, members, outputs]: the action of each member, the best member first, in the form that a critic keeps."""


class Segment(NamedTuple):
    """Consecutive steps of one episode, within one life."""

    features: NDArray[Any]
    """[steps, components], after the projection."""
    proposals: Proposals
    actions: NDArray[Any]
    rewards: Array
    situations: NDArray[np.int64]
    """The label of each step, or -1. Only the report reads them."""
    end: Literal["terminal", "truncated", "open"]
    """An open segment's episode goes on, and the next segment begins with its last step."""
    images: Sequence[bytes] = ()
    """What the encoder sees at each step, compressed. It is empty where there is no encoder."""


class Steps(NamedTuple):
    """The steps of several segments, as a network takes them."""

    features: Tensor
    proposals: Tensor
    actions: Tensor


class CriticChoice(NamedTuple):
    """What a critic decides for a batch."""

    actors: NDArray[np.int64]
    """For each row, the member whose proposal is taken, or the number of members if the action is the critic's own."""
    preferences: Array
    """[batch, outputs], as that actor's preferences."""
    values: Array | None = None
    """[batch, actions], where the choice is the discrete action of the highest value. `distilled` learns from them."""


def corrected_returns(segment: Segment, taken: Array, expected: Array, gamma: float, trace_decay: float) -> Array:
    """Compute the returns of Q(lambda) with off-policy corrections (Harutyunyan et al., 2016).

    All arrays are [steps]: `taken` is the value of each step's action, and `expected` that of the target policy's.
    The state after a truncation is not kept, so the last step's value stands in for it.
    """
    errors = segment.rewards + gamma * np.append(expected[1:], expected[-1] * (segment.end == "truncated")) - taken
    if segment.end == "open":
        errors[-1] = 0
    return np.asarray(taken + lfilter([1], [1, -gamma * trace_decay], errors[::-1])[::-1])


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    return build_network(mlp_layers(sizes))


def mlp_layers(sizes: Sequence[int]) -> list[Layer]:
    """List the layers of a network with these numbers of inputs, hidden units and outputs, and layer normalisation."""
    layers: list[Layer] = []
    for inputs, hidden in pairwise(sizes[:-1]):
        layers += [Linear(inputs=inputs, outputs=hidden), LayerNorm(channels=hidden), Activation()]
    return [*layers, Linear(inputs=sizes[-2], outputs=sizes[-1])]


class Critic(ABC):
    """Networks that choose an action from the members' features and proposals. A subclass suits a kind of action."""

    networks: dict[str, nn.Sequential]
    encoder_weights: Arrays
    """Those of a loaded critic's encoder, whose features come after all others. It is empty where there is none."""
    averages_heads = True
    """If not, the heads must agree, so one that cannot see what the others see would overrule them."""
    pull: float = 0.0
    """A bonus on the value of the best member's proposal, which another action must exceed to be taken.

    It keeps the critic from leaving a member that is already good because of noise in its values.
    """

    @abstractmethod
    def sizes(self, features: int, settings: CriticSettings) -> dict[str, list[int]]:
        """Return the `mlp` sizes of each network, by its name."""

    @abstractmethod
    def proposals(self, preferences: Array) -> Proposals:
        """Turn the members' preferences, [batch, members, outputs], into proposals."""

    @abstractmethod
    def follow(self, proposals: Proposals, members: NDArray[np.int64]) -> CriticChoice:
        """Take the proposal of one member in each row."""

    @abstractmethod
    def choose(self, features: Tensor, proposals: Proposals) -> CriticChoice: ...

    @abstractmethod
    def explore(
        self, choice: CriticChoice, proposals: Proposals, epsilon: float, rngs: Sequence[np.random.Generator]
    ) -> CriticChoice:
        """Vary a choice for learning, with each row's own generator."""

    @abstractmethod
    def state_values(self, steps: Steps, epsilon: float) -> tuple[Tensor, Tensor]:
        """Return the values of the actions taken, and of those of the target policy, which explores at `epsilon`."""

    @abstractmethod
    def loss(self, name: str, network: nn.Module, steps: Steps, returns: Tensor, shrinkage: float) -> Tensor:
        """Return the loss of the copy of network `name` that is being trained."""

    def save(self, path: Path, projection: PcaProjection, encoder_weights: Arrays) -> None:
        """Save it as a critic of the raw features. The projection is linear, so each first layer takes it in."""
        weights = {name: projection.folded_into(as_arrays(one.state_dict())) for name, one in self.networks.items()}
        description = {"networks": list(weights), "pull": self.pull}
        write_arrays(path, "gate", description, nest(**weights, encoder=encoder_weights))

    def load(self, path: Path) -> None:
        """Load the networks in double precision, so that no choice depends on the batch."""
        description, arrays = read_arrays(path, "gate")
        if not description:  # release 0.1 stored one network, without the output for the state's value
            arrays |= {name: np.insert(arrays[name], 0, 0, axis=0) for name in ("3.weight", "3.bias")}
            description, arrays = {"networks": ["critic0"], "pull": 0.0}, nest(critic0=arrays)
        self.networks, self.pull, self.encoder_weights = {}, description["pull"], unnest(arrays, "encoder")
        for name in description["networks"]:
            weights = unnest(arrays, name)
            shapes = [weights[f"{place}.weight"].shape for place in range(0, 3 * (len(weights) // 4 + 1), 3)]
            with torch.device("meta"):
                network = self.networks[name] = mlp([shapes[0][1], *(outputs for outputs, _ in shapes)])
            network.load_state_dict({key: torch.tensor(one).double() for key, one in weights.items()}, assign=True)
            network.requires_grad_(False)

    @property
    def heads(self) -> list[nn.Sequential]:
        """The networks that estimate values."""
        return [network for name, network in self.networks.items() if name.startswith("critic")]


class CriticTrainer:
    """It trains copies of a critic's networks. The critic's own are their running averages, which are steadier.

    An encoder gets a further head, which reads it alone and trains it. Where the heads are averaged, the others read
    the frozen features alone, so that their errors differ from that head's and partly cancel. What a network must not
    read is 0 in its training, so its weights for that stay 0.
    """

    def __init__(
        self,
        critic: Critic,
        projection: PcaProjection,
        encoder: EncoderTrainer | None,
        settings: CriticSettings,
        rng: np.random.Generator,
    ) -> None:
        self._critic = critic
        self.projection = projection
        self.encoder = encoder
        self._settings = settings
        self._rng = rng
        features = projection.size + FEATURES * bool(encoder)
        self._unread = slice(projection.size if critic.averages_heads else features, features)  # by the other networks
        sizes = critic.sizes(features, settings)
        sizes |= {_ENCODER_HEAD: sizes["critic0"]} if encoder else {}
        with seeded_torch(rng):
            self._networks = {name: mlp(own) for name, own in sizes.items()}
        for name, network in self._networks.items():
            unread = slice(projection.size) if name == _ENCODER_HEAD else self._unread
            torch.nn.init.zeros_(network.get_parameter("0.weight")[:, unread])
            for parameter in network[-1].parameters():
                torch.nn.init.zeros_(parameter)  # every action ties, so that an untrained critic plays the best member
        critic.networks = {name: deepcopy(one).requires_grad_(False) for name, one in self._networks.items()}
        self._adams = {name: Adam(network, settings.weight_decay) for name, network in self._networks.items()}
        self._trained = numbered([one for adam in self._adams.values() for one in (*adam.parameters, *adam.moments)])
        self._averages = {
            f"{name}/{key}": one for name, network in critic.networks.items() for key, one in network.named_parameters()
        }

    def features(self, projected: NDArray[Any], images: Sequence[bytes]) -> Tensor:
        """Return the critic's inputs: the projected features of the members, and then those of the encoder."""
        frozen = torch.from_numpy(projected).float()
        return torch.cat([frozen, self.encoder.encode(images)], dim=1) if self.encoder else frozen

    def learn(self, segments: Sequence[Segment], epsilon: float, learning_rate: float) -> None:
        """Make one pass over these segments, towards the values of a critic that plays with this `epsilon`."""
        settings, critic = self._settings, self._critic
        projected, *columns = map(np.concatenate, list(zip(*segments, strict=True))[:3])
        images = [image for segment in segments for image in segment.images]
        steps = Steps(self.features(projected, images), *(torch.from_numpy(column).float() for column in columns))
        starts = np.cumsum([len(one.actions) for one in segments[:-1]], dtype=int)
        taken, expected = (np.split(values.double().numpy(), starts) for values in critic.state_values(steps, epsilon))
        by_segment = zip(segments, taken, expected, strict=True)
        returns = [corrected_returns(*one, settings.gamma, settings.trace_decay) for one in by_segment]
        targets = torch.from_numpy(np.concatenate(returns)).float()
        steps.features[:, self._unread] = 0
        for name, network in self._networks.items():
            order = torch.from_numpy(self._rng.permutation(len(targets)))
            average, adam = list(critic.networks[name].parameters()), self._adams[name]
            for rows in order.tensor_split(max(1, len(targets) // settings.batch_size)):
                batch = Steps(*(column[rows] for column in steps))
                if self.encoder and name == _ENCODER_HEAD:
                    seen = self.encoder.encode_for_learning([images[row] for row in rows.tolist()])
                    batch = batch._replace(features=nn.functional.pad(seen, (self.projection.size, 0)))
                    loss = critic.loss(name, network, batch, targets[rows], settings.shrinkage)
                    self.encoder.minimise(loss, learning_rate)
                else:
                    critic.loss(name, network, batch, targets[rows], settings.shrinkage).backward()  # type: ignore[no-untyped-call]
                adam.step(adam.take_gradients(), learning_rate)
                approach(average, adam.parameters, settings.averaging)
            if not all(parameter.isfinite().all() for parameter in average):
                raise DivergedError(
                    "the critic diverged: a weight is not finite. In search.fused or search.gate, lower learning_rate "
                    "or, if some rewards are far larger than the rest, reward_power."
                )

    def weights(self) -> Arrays:
        """Return those with which the critic plays."""
        encoder = self.encoder.average.weights() if self.encoder else {}
        return as_arrays(self._averages) | nest(encoder=encoder)

    def load_weights(self, weights: Arrays) -> None:
        fill(self._averages, weights)
        if self.encoder:
            self.encoder.average.load_weights(unnest(weights, "encoder"))

    def save(self, path: Path) -> None:
        self._critic.save(path, self.projection, unnest(self.weights(), "encoder"))

    def state(self) -> Arrays:
        encoder = self.encoder.state() if self.encoder else {}
        return nest(trained=as_arrays(self._trained), average=self.weights(), encoder=encoder)

    def restore(self, state: Arrays) -> None:
        fill(self._trained, unnest(state, "trained"))
        self.load_weights(unnest(state, "average"))
        if self.encoder:
            self.encoder.restore(unnest(state, "encoder"))
