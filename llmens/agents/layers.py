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
        return _Function(lambda inputs: inputs / self.by)


class Standardise(Settings):
    """Has the weights `mean` and `std`."""

    op: Literal["standardise"] = "standardise"
    size: int
    clip: float

    def build(self) -> nn.Module:
        return _Standardise(self.size, self.clip)


class LayerNorm(Settings):
    """Over all of a sample's values, with a scale and a shift for each channel."""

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
        return _Lookup(self.cuts, self.rows, self.outputs)


class Gather(Settings):
    """Rearranges a sample's flattened values as the weight `order` says, into that weight's shape."""

    op: Literal["gather"] = "gather"
    shape: list[int]

    def build(self) -> nn.Module:
        return _Gather(self.shape)


Layer = Annotated[
    Linear | Conv | Activation | Flatten | Divide | Standardise | LayerNorm | Lookup | Gather,
    Field(discriminator="op"),
]


def build_network(layers: Sequence[Layer]) -> nn.Sequential:
    """Weights are named by position: `0.weight`, `0.bias`, `2.weight`."""
    return nn.Sequential(*(layer.build() for layer in layers))


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)


class _Standardise(nn.Module):
    def __init__(self, size: int, clip: float) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(size))
        self.std = nn.Buffer(torch.ones(size))
        self.clip = clip

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.std).clamp(-self.clip, self.clip)


class _Gather(nn.Module):
    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.order = nn.Buffer(torch.zeros(shape, dtype=torch.int64))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.flatten(1)[:, self.order]


class _Lookup(nn.Module):
    def __init__(self, cuts: int, rows: int, outputs: int) -> None:
        super().__init__()
        self.features = nn.Buffer(torch.zeros(cuts, dtype=torch.int64))
        self.edges = nn.Buffer(torch.zeros(cuts))
        self.strides = nn.Buffer(torch.zeros(cuts, dtype=torch.int64))
        self.table = nn.Buffer(torch.zeros(rows, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.table[((inputs[..., self.features] > self.edges) * self.strides).sum(-1)]
