"""Networks as data: a list of layers that JSON can hold and that can only ever build these modules."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from llmens.core.settings import Settings

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    activation.__name__: activation
    for activation in (nn.ReLU, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.SELU, nn.Sigmoid, nn.Mish)
}


class Linear(Settings):
    op: Literal["linear"] = "linear"
    inputs: int
    outputs: int

    def build(self) -> nn.Module:
        return nn.Linear(self.inputs, self.outputs)


class Conv(Settings):
    op: Literal["conv"] = "conv"
    inputs: int
    outputs: int
    kernel: int
    stride: int

    def build(self) -> nn.Module:
        return nn.Conv2d(self.inputs, self.outputs, self.kernel, self.stride)


class Activation(Settings):
    op: Literal["activation"] = "activation"
    name: str = "ReLU"

    def build(self) -> nn.Module:
        return ACTIVATIONS[self.name]()


class Flatten(Settings):
    op: Literal["flatten"] = "flatten"

    def build(self) -> nn.Module:
        return nn.Flatten()


class Divide(Settings):
    op: Literal["divide"] = "divide"
    by: float

    def build(self) -> nn.Module:
        return _Function(self._divide)

    def _divide(self, inputs: Tensor) -> Tensor:
        return inputs / self.by


class Standardise(Settings):
    """Subtracts the weight `mean`, divides by the weight `std`, and clips the result."""

    op: Literal["standardise"] = "standardise"
    size: int
    clip: float

    def build(self) -> nn.Module:
        return _Function(self._standardise, mean=torch.zeros(self.size), std=torch.ones(self.size))

    def _standardise(self, inputs: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        return ((inputs - mean) / std).clamp(-self.clip, self.clip)


class LayerNorm(Settings):
    """Normalises over all of a sample's values, with a scale and a shift for each channel."""

    op: Literal["layer_norm"] = "layer_norm"
    channels: int
    image: bool = False

    def build(self) -> nn.Module:
        return nn.GroupNorm(1, self.channels) if self.image else nn.LayerNorm(self.channels)


class Lookup(Settings):
    """Picks a row of the weight `table`: the sum of `strides[i]` wherever input `features[i]` exceeds `edges[i]`."""

    op: Literal["lookup"] = "lookup"
    cuts: int
    rows: int
    outputs: int

    def build(self) -> nn.Module:
        features, strides = (torch.zeros(self.cuts, dtype=torch.int64) for _ in range(2))
        edges, table = torch.zeros(self.cuts), torch.zeros(self.rows, self.outputs)
        return _Function(self._look_up, features=features, edges=edges, strides=strides, table=table)

    def _look_up(self, inputs: Tensor, features: Tensor, edges: Tensor, strides: Tensor, table: Tensor) -> Tensor:
        return table[((inputs[..., features] > edges) * strides).sum(-1)]


class Gather(Settings):
    """Rearranges a sample's flattened values as the weight `order` says, into that weight's shape."""

    op: Literal["gather"] = "gather"
    shape: list[int]

    def build(self) -> nn.Module:
        return _Function(self._gather, order=torch.zeros(self.shape, dtype=torch.int64))

    def _gather(self, inputs: Tensor, order: Tensor) -> Tensor:
        return inputs.flatten(1)[:, order]


class Clip(Settings):
    op: Literal["clip"] = "clip"
    limit: float

    def build(self) -> nn.Module:
        return nn.Hardtanh(-self.limit, self.limit)


class ToBounds(Settings):
    """Brings an action between the weights `low` and `high`: by tanh and rescaling if `squash`, or else by clipping."""

    op: Literal["to_bounds"] = "to_bounds"
    size: int
    squash: bool

    def build(self) -> nn.Module:
        return _Function(self._to_bounds, low=torch.zeros(self.size), high=torch.zeros(self.size))

    def _to_bounds(self, inputs: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (low + 0.5 * (inputs.tanh() + 1) * (high - low) if self.squash else inputs).clamp(low, high)


class Branches(Settings):
    """Runs several lists of layers on one input, and joins their outputs. `1.2.bias` is a weight of the second list."""

    op: Literal["branches"] = "branches"
    branches: list[list["Layer"]]

    def build(self) -> nn.Module:
        return _Joined(build_network(layers) for layers in self.branches)


Layer = Annotated[
    Linear
    | Conv
    | Activation
    | Flatten
    | Divide
    | Standardise
    | LayerNorm
    | Lookup
    | Gather
    | Clip
    | ToBounds
    | Branches,
    Field(discriminator="op"),
]
Branches.model_rebuild()


def build_network(layers: Sequence[Layer]) -> nn.Sequential:
    """Build the layers in sequence. Their weights are named by position: `0.weight`, `0.bias`, `2.weight`."""
    return nn.Sequential(*(layer.build() for layer in layers))


class _Joined(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([branch(inputs) for branch in self], dim=-1)


class _Function(nn.Module):
    """A module that calls a function with its input and then its buffers, which are weights that are not trained."""

    def __init__(self, function: Callable[..., Tensor], **buffers: Tensor) -> None:
        super().__init__()
        self._function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._function(inputs, *self.buffers())
