"""An agent that plays from a checkpoint."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from llmens.agents.agent import Perception, Preferences
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Conv, Divide, Linear, build_network
from llmens.agents.pixels import Pixels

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
