"""Vector networks of one architecture, run as a single batched network."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from llmens.agents.agent import Agent, Preferences
from llmens.agents.network_agent import NetworkAgent

_MOST_STACKED = 10  # more would push the activations out of the cache


class Stack:
    def __init__(self, agents: Sequence[NetworkAgent]) -> None:
        self._size = len(agents)
        self._layers: list[Callable[[Tensor], Tensor] | tuple[Tensor, Tensor]] = []
        for twins in zip(*(agent.network for agent in agents), strict=True):
            if isinstance(twins[0], nn.Linear):
                biases = torch.stack([layer.bias[None] for layer in twins])
                self._layers.append((biases, torch.stack([layer.weight.T for layer in twins])))
            else:
                self._layers.append(torch.relu_ if isinstance(twins[0], nn.ReLU) and self._layers else twins[0].forward)

    def preferences(self, observations: Sequence[Any] | NDArray[Any]) -> Preferences:
        """[members, batch, actions]."""
        values = torch.from_numpy(np.asarray(observations, np.float64)).expand(self._size, -1, -1)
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
    for twins in alike.values():
        for start in range(0, len(twins), _MOST_STACKED):
            rows = list(twins)[start : start + _MOST_STACKED]
            groups.append((rows, Stack([twins[row] for row in rows]) if len(rows) > 1 else None))
    return groups


def _is_stackable(agent: NetworkAgent) -> bool:
    simple = ("linear", "activation", "divide")
    return not agent.takes_images and all(layer.op in simple for layer in agent.checkpoint.layers)
