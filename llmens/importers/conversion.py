"""Converting the weights of another tool's network into our layers."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from llmens.agents.layers import Activation, Branches, Conv, Flatten, Layer, Linear, ToBounds
from llmens.core.files import Arrays
from llmens.importers.foreign_files import unsupported


class Conversion:
    """Layers are added in the order in which they run. Each takes its weights out of `remaining`.

    The branches of one network, which `join` adds to it, share its `remaining`.
    """

    def __init__(self, path: Path, remaining: Arrays) -> None:
        self.path = path
        self.remaining = remaining
        self.layers: list[Layer] = []
        self.weights: Arrays = {}

    def add(self, layer: Layer, **weights: ArrayLike) -> None:
        self.weights |= {f"{len(self.layers)}.{name}": np.asarray(array) for name, array in weights.items()}
        self.layers.append(layer)

    def join(self, branches: Sequence["Conversion"]) -> None:
        weights = {f"{row}.{name}": array for row, one in enumerate(branches) for name, array in one.weights.items()}
        self.add(Branches(branches=[one.layers for one in branches]), **weights)

    def to_bounds(self, space: spaces.Box, *, squash: bool) -> None:
        """Add the last layer of an agent with continuous actions."""
        largest = float(np.finfo(np.float32).max)  # weights are finite
        low, high = (bound.astype(np.float64).ravel().clip(-largest, largest) for bound in (space.low, space.high))
        self.add(ToBounds(size=low.size, squash=squash), low=low, high=high)

    def linear(self, name: str, activation: str | None = None, *, needs_bias: bool = True) -> int:
        """Add a linear layer and its activation, and return the number of outputs."""
        if not needs_bias and (weight := self.remaining.get(f"{name}.weight")) is not None:
            self.remaining.setdefault(f"{name}.bias", np.zeros(weight.shape[:1], np.float32))
        weights = self._take(name, dimensions=2)
        outputs, inputs = weights["weight"].shape
        self.add(Linear(inputs=inputs, outputs=outputs), **weights)
        if activation:
            self.add(Activation(name=activation))
        return int(outputs)

    def quantile_mean(self, name: str, actions: int) -> None:
        """Add the mean over a linear layer's quantiles, which is itself a linear layer, and a far smaller one."""
        weights = self._take(name, dimensions=2)
        outputs, inputs = weights["weight"].shape
        if outputs % actions:
            raise unsupported(self.path, f"its {outputs} quantiles cannot be shared among {actions} actions")
        means = {part: array.reshape(-1, actions, *array.shape[1:]).mean(0, float) for part, array in weights.items()}
        self.add(Linear(inputs=inputs, outputs=actions), **means)

    def nature_convolutions(self, prefix: str) -> None:
        """Add the convolutions of Mnih et al. (2015). Weights do not show strides, so other kernels are refused."""
        for index, kernel, stride in ((0, 8, 4), (2, 4, 2), (4, 3, 1)):
            weights = self._take(f"{prefix}.{index}", dimensions=4)
            outputs, inputs, *size = weights["weight"].shape
            if size != [kernel, kernel]:
                raise unsupported(self.path, "its convolutions are not those of the Nature network")
            self.add(Conv(inputs=inputs, outputs=outputs, kernel=kernel, stride=stride), **weights)
            self.add(Activation())
        self.add(Flatten())

    def has(self, prefix: str) -> bool:
        return any(name.startswith(f"{prefix}.") for name in self.remaining)

    def sequence(self, prefix: str) -> list[str]:
        """Name the linear layers of an `nn.Sequential` in which they alternate with activations."""
        count = sum(bool(re.fullmatch(rf"{re.escape(prefix)}\.\d+\.weight", name)) for name in self.remaining)
        return [f"{prefix}.{2 * index}" for index in range(count)]

    def check_nothing_left(self, *unused: str) -> None:
        """Refuse leftover weights, which would change the agent's play, except those under an `unused` prefix."""
        for name in self.remaining:
            if not name.startswith(unused):
                raise unsupported(self.path, f'its architecture has a part that we do not know, "{name}"')

    def _take(self, name: str, dimensions: int) -> Arrays:
        weights = {part: self.remaining.pop(f"{name}.{part}", np.empty(())) for part in ("weight", "bias")}
        if (weights["weight"].ndim, weights["bias"].ndim) != (dimensions, 1):
            raise unsupported(self.path, f'its architecture lacks the usual layer "{name}"')
        return weights
