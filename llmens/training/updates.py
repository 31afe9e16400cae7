"""Changing tensors in place: by Adam, towards other tensors, and back to a saved state."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from llmens.core.files import Arrays

_USUAL: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}


class Adam:
    """AdamW, called as a function.

    PyTorch's class imports the compiler, which takes seconds. On loading it also keeps the memory layout of the saved
    moments, which the fused kernel needs to be that of the weights.
    """

    def __init__(self, network: nn.Module, weight_decay: float = 0.0) -> None:
        self.parameters, self._weight_decay = list[Tensor](network.parameters()), weight_decay
        self._means, self._squares = ([torch.zeros_like(one) for one in self.parameters] for _ in range(2))
        self._counts = [torch.zeros((), device=one.device) for one in self.parameters]
        self.moments = [*self._means, *self._squares, *self._counts]

    def minimise(self, loss: Tensor, rate: float) -> None:
        self.step([one.contiguous() for one in torch.autograd.grad(loss, self.parameters)], rate)

    def take_gradients(self) -> list[Tensor]:
        """Return the gradient that each parameter has gathered, and clear it."""
        gradients = [torch.zeros_like(one) if one.grad is None else one.grad for one in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return gradients

    @torch.no_grad()
    def step(self, gradients: list[Tensor], rate: float) -> None:
        state = self._means, self._squares, list[Tensor](), self._counts
        adamw(self.parameters, gradients, *state, lr=rate, weight_decay=self._weight_decay, **_USUAL)


@torch.no_grad()
def approach(averages: Iterable[Tensor], latest: Iterable[Tensor], share: float) -> None:
    """Move running averages this share of the way to the latest values."""
    torch._foreach_lerp_(list(averages), list(latest), share)


def numbered(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {str(place): tensor for place, tensor in enumerate(tensors)}


def as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def fill(tensors: Mapping[str, Tensor], arrays: Arrays) -> None:
    for name, tensor in tensors.items():
        tensor.detach().copy_(torch.from_numpy(arrays[name]))
