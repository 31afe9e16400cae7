"""Agents that play from a checkpoint, alone or batched with others of the same architecture."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from llmens.agents.agent import Agent, FeaturesAndPreferences, Preferences
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.controller_agent import ControllerAgent
from llmens.agents.layers import build_network
from llmens.envs.config import EnvInfo

_MIN_IMAGE_BATCH = 4
_LINEAR_BATCH = 8
_MAX_GROUP = 10  # more would push the activations out of the cache


def image_batch(images: Sequence[NDArray[Any]] | NDArray[Any], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return a tensor [batch, channels, height, width], in the memory layout that convolutions run fastest on."""
    channels_last = np.stack(list(np.asarray(images, np.uint8).swapaxes(0, 1)), axis=-1)
    return torch.from_numpy(channels_last).to(device).permute(0, 3, 1, 2).to(dtype)


class NetworkAgent:
    """An agent that plays from a checkpoint.

    Its action must not depend on what else is in the batch, although kernels round differently for different batch
    sizes. Vector networks therefore run in double precision. So do image networks on CUDA, which may keep only three
    digits of a float32 (TF32). Elsewhere that is too costly, so convolutions get at least the batch size from which
    their CPU kernels agree, and linear layers always get the same batch size.
    """

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.checkpoint = checkpoint
        self.spec = checkpoint.spec
        self.takes_images = self.spec.preprocessor.kind in ("grey", "image")
        # Moving a vector to an accelerator takes longer than its whole network does on the CPU.
        self._device = torch.device(device if self.takes_images else "cpu")
        self._dtype = torch.float32 if self.takes_images and self._device.type != "cuda" else torch.float64
        with torch.device("meta"):
            self.network = build_network(checkpoint.layers)
        weights = {name: torch.tensor(array) for name, array in checkpoint.weights.items()}
        self.network.load_state_dict(weights, assign=True)
        self.network.requires_grad_(False).to(self._device, self._dtype)
        if self.takes_images:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        weighted = [module for module in self.network if isinstance(module, nn.Conv2d | nn.Linear)]
        self._feature_layers = {module for module in weighted[1:] if isinstance(module, nn.Linear)}

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        return self.forward(observations, with_features=False)[1]

    def forward(self, observations: Sequence[Any], *, with_features: bool = True) -> FeaturesAndPreferences:
        """Return the features, which are the inputs of the linear layers after the first layer, and the preferences."""
        if self.takes_images:
            padded = [*observations, *[observations[0]] * (_MIN_IMAGE_BATCH - len(observations))]
            values = image_batch(padded, self._device, self._dtype)
        else:
            values = torch.from_numpy(np.array(observations, np.float64))
        features, count = [], len(observations)
        for module in self.network:
            if with_features and module in self._feature_layers:
                features.append((values.float() if self.takes_images else values).numpy(force=True)[:count])
            rounds_by_batch = self._dtype == torch.float32 and isinstance(module, nn.Linear)
            values = _in_equal_batches(module, values) if rounds_by_batch else module(values)
        return features, np.asarray(values.numpy(force=True)[:count], np.float64)


def build_agent(checkpoint: Checkpoint, env: EnvInfo, device: str = "cpu") -> Agent:
    """Make the agent that plays from a checkpoint, which holds our layers, a controller or an ONNX graph."""
    if checkpoint.controller:
        return ControllerAgent(checkpoint, env)
    if checkpoint.onnx is None:
        return NetworkAgent(checkpoint, device)
    from llmens.agents.onnx_agent import OnnxAgent

    return OnnxAgent(checkpoint, env)


def _in_equal_batches(linear: nn.Module, inputs: Tensor) -> Tensor:
    """Apply a linear layer to `_LINEAR_BATCH` rows at a time. Rows of zeros fill the last batch, and are returned."""
    padded = nn.functional.pad(inputs, (0, 0, 0, -len(inputs) % _LINEAR_BATCH))
    return torch.cat([linear(batch) for batch in padded.split(_LINEAR_BATCH)])  # type: ignore[no-untyped-call]


class NetworkGroup:
    """Vector networks of one architecture, run together with one batched matrix product for each layer."""

    def __init__(self, agents: Sequence[NetworkAgent]) -> None:
        self._size = len(agents)
        self._layers: list[Callable[[Tensor], Tensor] | tuple[Tensor, Tensor]] = []
        for same_layers in zip(*(agent.network for agent in agents), strict=True):
            if isinstance(same_layers[0], nn.Linear):
                biases = torch.stack([layer.bias[None] for layer in same_layers])
                self._layers.append((biases, torch.stack([layer.weight.T for layer in same_layers])))
            else:
                self._layers.append(same_layers[0])

    def preferences(self, observations: Sequence[Any] | NDArray[Any]) -> Preferences:
        """Return an array [members, batch, actions]."""
        values = torch.from_numpy(np.asarray(observations, np.float64)).expand(self._size, -1, -1)
        for layer in self._layers:
            values = torch.baddbmm(layer[0], values, layer[1]) if isinstance(layer, tuple) else layer(values)
        return values.numpy()


def group_networks(agents: Sequence[Agent]) -> list[tuple[list[int], NetworkGroup | None]]:
    """Return the positions of each `NetworkGroup`'s agents with that group, and of each other agent with None."""
    alike: dict[object, dict[int, NetworkAgent]] = defaultdict(dict)
    groups: list[tuple[list[int], NetworkGroup | None]] = []
    for row, agent in enumerate(agents):
        if isinstance(agent, NetworkAgent) and _can_be_grouped(agent):
            alike[repr(agent.checkpoint.layers), agent.spec.preprocessor][row] = agent
        else:
            groups.append(([row], None))
    for group in alike.values():
        for start in range(0, len(group), _MAX_GROUP):
            rows = list(group)[start : start + _MAX_GROUP]
            groups.append((rows, NetworkGroup([group[row] for row in rows]) if len(rows) > 1 else None))
    return groups


def _can_be_grouped(agent: NetworkAgent) -> bool:
    simple = ("linear", "activation", "divide", "clip", "to_bounds")  # the members of a pool have the same bounds
    return not agent.takes_images and all(layer.op in simple for layer in agent.checkpoint.layers)
