"""A network in training: NumPy in, gradient steps by fused Adam, and a state that restores exactly."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from llmens.agents.layers import Conv, Divide, Layer, build_network
from llmens.agents.pixels import Pixels
from llmens.errors import UserError
from llmens.files import Arrays
from llmens.training.learner import Actions, Floats, Observations, nest, unnest

_MAX_GRADIENT_NORM = 10.0


def cpu_has_bfloat16() -> bool:
    """In hardware. Elsewhere torch emulates it, far more slowly than it runs float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Network:
    def __init__(self, layers: list[Layer], device: str, rng: np.random.Generator) -> None:
        self.layers = layers
        convolves = any(isinstance(layer, Conv) for layer in layers)
        # Moving a vector to an accelerator takes longer than its whole network does on the CPU.
        self.device = torch.device(device if convolves else "cpu")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            self.module = build_network(layers)
        self.module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._bfloat16 = convolves and self.device.type == "cpu" and cpu_has_bfloat16()
        self._pixels = Pixels(self.device, torch.bfloat16 if self._bfloat16 else torch.float32)

    def __call__(self, observations: Observations) -> Tensor:
        """[batch, ...] -> [batch, actions]. Take the gradient before the next call, which overwrites the input."""
        first = self.layers[0]
        if not isinstance(first, Divide):
            return cast(Tensor, self.module(torch.from_numpy(observations).float()))
        _, *body, head = self.module
        features = self._pixels(observations, first.by)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._bfloat16):
            for module in body:
                features = module(features)
        return cast(Tensor, head(features.float()))  # actions' values often differ by less than bfloat16 can tell

    def predict(self, observations: Observations) -> Floats:
        with torch.no_grad():
            return self(observations).cpu().numpy()

    def weights(self) -> Arrays:
        return _as_arrays(self.module.state_dict())

    def load_weights(self, weights: Arrays) -> None:
        _fill(self.module.state_dict(), weights)


class Model(Network):
    """Adam is called as a function: its class imports torch's compiler, which takes seconds, and on loading it
    keeps the saved moments' memory layout, which the fused kernel needs to be that of the weights."""

    def __init__(self, layers: list[Layer], device: str, rng: np.random.Generator) -> None:
        super().__init__(layers, device, rng)
        self._parameters: list[Tensor] = list(self.module.parameters())
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._updates = [torch.zeros((), device=self.device) for _ in self._parameters]

    def regress(self, observations: Observations, actions: Actions, targets: Floats, learning_rate: float) -> None:
        """One step on the squared error of the values of the actions taken."""
        values = self(observations).gather(1, torch.from_numpy(actions[:, None]).to(self.device))
        wanted = torch.from_numpy(targets[:, None]).to(values)
        self.descend([torch.nn.functional.mse_loss(values, wanted)], learning_rate)

    def descend(self, losses: Iterable[Tensor], learning_rate: float) -> None:
        """One step on the sum of `losses`. Given by a generator, only one of them is in memory at a time."""
        for loss in losses:
            loss.backward()  # type: ignore[no-untyped-call]
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients).item()
        if not np.isfinite(norm):
            raise UserError(
                "training diverged: a gradient is not finite. "
                "Lower learning_rate, and check that the observations are finite and of moderate size."
            )
        with torch.no_grad():
            if norm > _MAX_GRADIENT_NORM:
                for gradient in gradients:
                    gradient.mul_(_MAX_GRADIENT_NORM / norm)
            adam(
                self._parameters,
                gradients,
                self._means,
                self._squares,
                [],
                self._updates,
                fused=True,
                lr=learning_rate,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        for parameter in self._parameters:
            parameter.grad = None

    def state(self) -> Arrays:
        return nest(weights=self.weights(), adam=_as_arrays(self._moments()))

    def restore(self, state: Arrays) -> None:
        self.load_weights(unnest(state, "weights"))
        _fill(self._moments(), unnest(state, "adam"))

    def _moments(self) -> dict[str, Tensor]:
        return {str(index): tensor for index, tensor in enumerate(self._means + self._squares + self._updates)}


def _as_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def _fill(tensors: dict[str, Tensor], arrays: Arrays) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(arrays[name]))
