"""Vector networks of one architecture, run as a single batched network."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from llmens.agents.agent import Agent, Preferences
from llmens.agents.network_agent import NetworkAgent


class Stack:
    def __init__(self, agents: Sequence[NetworkAgent]) -> None:
        self._size = len(agents)
        self._layers: list[nn.Module | tuple[Tensor, Tensor]] = []
        for twins in zip(*(agent.network for agent in agents), strict=True):
            if isinstance(twins[0], nn.Linear):
                biases = torch.stack([layer.bias[None] for layer in twins])
                self._layers.append((biases, torch.stack([layer.weight.T for layer in twins])))
            else:
                self._layers.append(twins[0])

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        """[members, batch, actions]."""
        values = torch.from_numpy(np.array(observations, np.float64)).expand(self._size, -1, -1)
        for layer in self._layers:
            values = torch.baddbmm(layer[0], values, layer[1]) if isinstance(layer, tuple) else layer(values)
        return values.numpy()


def stack_alike(agents: Sequence[Agent]) -> list[tuple[list[int], Stack | None]]:
    """Positions that run together, with their stack; or one position and None."""
    alike: dict[object, dict[int, NetworkAgent]] = defaultdict(dict)
    groups: list[tuple[list[int], Stack | None]] = []
    for row, agent in enumerate(agents):
        if isinstance(agent, NetworkAgent) and _is_stackable(agent):
            alike[repr(agent.checkpoint.layers), agent.traits.view][row] = agent
        else:
            groups.append(([row], None))
    return groups + [(list(rows), Stack(list(rows.values())) if len(rows) > 1 else None) for rows in alike.values()]


def _is_stackable(agent: NetworkAgent) -> bool:
    simple = ("linear", "activation", "divide", "quantile_mean")
    return not agent.takes_images and all(layer.op in simple for layer in agent.checkpoint.layers)
