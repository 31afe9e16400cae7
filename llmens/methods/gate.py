"""The gate: at every step each member proposes an action, and a critic on their features says whose is best."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from llmens.agents.layers import Activation, LayerNorm, Linear, build_network
from llmens.agents.pool import Pool
from llmens.core.files import Arrays, read_arrays, write_arrays
from llmens.envs.failures import refuse_nan
from llmens.policies.combiners import Array, greedy
from llmens.policies.episode import Episode
from llmens.policies.selectors import label_now
from llmens.policies.spec import PolicySpec
from llmens.situations.labeller import Labeller

Features = NDArray[np.float32]


class MemberOutputs(NamedTuple):
    features: list[Features]
    """[batch, features] of each kind there is: a vector observation, the members' last hidden layers, their others."""
    preferences: Array
    """[batch, members, actions]."""


class Panel:
    """The members that a gate consults, the best first."""

    def __init__(self, pool: Pool, recipe: PolicySpec, labeller: Labeller | None) -> None:
        self.pool = pool
        self.recipe = recipe
        self.labeller = labeller

    def consult(self, episodes: Sequence[Episode]) -> MemberOutputs:
        if self.labeller:
            label_now(self.labeller, [episode for episode in episodes if episode.step % self.recipe.interval == 0])
        seen = [self.pool.perceive(actor.name, episodes) for actor in self.recipe.actors]
        kinds = [
            [np.array([episode.env_state.state for episode in episodes])] if self.pool.env.kind == "vector" else [],
            [layer for layers, _ in seen for layer in layers[-1:]],
            [layer for layers, _ in seen for layer in layers[:-1]],
        ]
        features = [np.concatenate(kind, axis=1, dtype=np.float32) for kind in kinds if kind]
        if self.pool.env.kind == "vector":
            refuse_nan(features[0], self.pool.env.name, "the gate")
        return MemberOutputs(features, np.stack([preferences for _, preferences in seen], axis=1))


def proposal_values(proposals: Array, values: Array) -> Array:
    """What each member's proposal is worth: [batch, members, actions] and [batch, actions] -> [batch, members].

    A proposal is a distribution, spread evenly over tied actions.
    """
    return np.asarray((proposals * values[:, None]).sum(axis=-1))


def hand_over(episodes: Sequence[Episode], members: Sequence[int], opinions: MemberOutputs) -> None:
    for episode, member, preferences in zip(episodes, members, opinions.preferences, strict=True):
        episode.actor, episode.preferences = member, preferences[member]


def critic_network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = Linear(inputs=inputs, outputs=hidden), LayerNorm(channels=hidden), Activation()
    return build_network([*layers, Linear(inputs=hidden, outputs=outputs)])


class Gate:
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

    def save(self, path: Path) -> None:
        write_arrays(path, "gate", {}, self._weights)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(read_arrays(path, "gate")[1])


class GateChooser:
    """Of members that propose the same action, the better one is said to act."""

    def __init__(self, panel: Panel, gate: Gate) -> None:
        self.panel = panel
        self.gate = gate

    def choose(self, episodes: Sequence[Episode]) -> None:
        opinions = self.panel.consult(episodes)
        worths = proposal_values(greedy(opinions.preferences), self.gate.values(opinions.features))
        hand_over(episodes, worths.argmax(axis=1).tolist(), opinions)
