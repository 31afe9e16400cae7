"""Agents that play from a checkpoint, alone or batched with others of the same architecture."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from llmens.agents.agent import Agent, Perception, Preferences
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Conv, Divide, Linear, build_network


class Pixels:
    """Channels last, in memory that is used again. Left to torch, this costs more than the small network."""

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self._memory = torch.empty(0, device=device, dtype=dtype)

    def __call__(self, images: Sequence[NDArray[Any]] | NDArray[Any], divisor: float) -> Tensor:
        """[batch, channels, height, width]. The next call overwrites the result."""
        channels, height, width = images[0].shape
        interleaved = np.empty((len(images), height * width, channels), np.uint8)
        for image, pixels in zip(images, interleaved, strict=True):
            cv2.transpose(np.ascontiguousarray(image, np.uint8).reshape(channels, -1), pixels)
        scaled = self._memory.resize_(interleaved.shape).copy_(torch.from_numpy(interleaved).to(self._memory.device))
        return scaled.div_(divisor).view(-1, height, width, channels).permute(0, 3, 1, 2)


_MIN_IMAGE_BATCH = 4


class NetworkAgent:
    """Its choice must not depend on who shares the batch, though kernels round differently by batch size.

    Vector networks therefore run in double precision. Image networks are too costly for that, and are
    padded to the smallest batch from which the CPU kernels agree.
    """

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.checkpoint = checkpoint
        self.traits = checkpoint.traits
        self.takes_images = self.traits.view.kind in ("grey", "image")
        # Moving a vector to an accelerator takes longer than its whole network does on the CPU.
        self._device = torch.device(device if self.takes_images else "cpu")
        with torch.device("meta"):
            self.network = build_network(checkpoint.layers)
        weights = {name: torch.tensor(array) for name, array in checkpoint.weights.items()}
        self.network.load_state_dict(weights, assign=True)
        self.network.requires_grad_(False).to(self._device, torch.float32 if self.takes_images else torch.float64)
        if self.takes_images:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        first = checkpoint.layers[0]
        self._divisor = first.by if self.takes_images and isinstance(first, Divide) else 1.0
        self._pixels = Pixels(self._device)
        pack = self.takes_images and self._device.type == "cpu" and _can_pack()
        # Calling a module costs more than a small layer's arithmetic.
        self._forwards = [_forward(module, pack=pack) for module in self.network][self._divisor != 1 :]
        learning = [place for place, layer in enumerate(checkpoint.layers) if isinstance(layer, Conv | Linear)]
        self._takes_features = [
            isinstance(layer, Linear) and place in learning[1:] for place, layer in enumerate(checkpoint.layers)
        ][self._divisor != 1 :]

    def __reduce__(self) -> tuple[Any, ...]:
        """Packed weights cannot be copied."""
        return type(self), (self.checkpoint, str(self._device))

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        return self.perceive(observations, with_features=False)[1]

    def perceive(self, observations: Sequence[Any], *, with_features: bool = True) -> Perception:
        """Its features are what enters each linear layer, the input itself aside: the convolutions' output and the
        hidden units."""
        if self.takes_images:
            padded = [*observations, *[observations[0]] * (_MIN_IMAGE_BATCH - len(observations))]
            values = self._pixels(padded, self._divisor)
        else:
            values = torch.from_numpy(np.array(observations, np.float64))
        features, count = [], len(observations)
        for forward, takes_features in zip(self._forwards, self._takes_features, strict=True):
            if takes_features and with_features:
                features.append(values.numpy(force=True)[:count])
            values = forward(values)
        return features, np.asarray(values.numpy(force=True)[:count], np.float64)


def _can_pack() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2"))  # type: ignore[no-untyped-call]


def _forward(module: nn.Module, *, pack: bool) -> Callable[[Tensor], Tensor]:
    """A linear layer lays its weights out for the CPU at every call, which for a few images is most of its work."""
    if isinstance(module, nn.ReLU):
        return torch.relu_
    if not (pack and isinstance(module, nn.Linear)):
        return module.forward
    packed, bias = torch.ops.mkldnn._reorder_linear_weight(module.weight), module.bias
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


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
