"""The networks that our learners train: their layers, gradient steps, and a state that restores exactly."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from llmens.agents.layers import Activation, Conv, Divide, Flatten, Layer, LayerNorm, Linear, build_network
from llmens.agents.networks import image_batch
from llmens.core.errors import UserError
from llmens.core.files import Arrays, nest, unnest
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.transitions import Actions, Floats, Observations
from llmens.training.updates import Adam, approach, as_arrays, fill, numbered

_MAX_GRADIENT_NORM = 10.0
# Channels, kernel and stride: `nature` from Mnih et al. (2015), `small` from their 2013 paper.
_CONVOLUTIONS = {
    "mlp": [],
    "small": [(16, 8, 4), (32, 4, 2)],
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
}


class DivergedError(UserError):
    """A network's weights or gradients are no longer finite."""


def architecture(network: str, hidden: int, env: EnvInfo, *, layer_norm: bool) -> list[Layer]:
    """List the layers of a network: convolutions and one hidden layer, or for `mlp` two hidden layers."""
    layers, width = input_layers(network, training_preprocessor(env).shape(env), layer_norm=layer_norm)
    for _ in range(2 if network == "mlp" else 1):
        layers += [Linear(inputs=width, outputs=hidden), *[LayerNorm(channels=hidden)] * layer_norm, Activation()]
        width = hidden
    return [*layers, Linear(inputs=width, outputs=env.actions)]


def input_layers(network: str, shape: Sequence[int], *, layer_norm: bool = False) -> tuple[list[Layer], int]:
    """Return a network's layers up to its flat features, and the number of those. A vector needs no layers."""
    width, *sides = shape
    if not sides:
        return [], width
    layers: list[Layer] = [Divide(by=255.0)]
    for channels, kernel, stride in _CONVOLUTIONS[network]:
        layers.append(Conv(inputs=width, outputs=channels, kernel=kernel, stride=stride))
        layers += [*[LayerNorm(channels=channels, image=True)] * layer_norm, Activation()]
        width, sides = channels, [(side - kernel) // stride + 1 for side in sides]
    return [*layers, Flatten()], width * math.prod(sides)


def cpu_has_bfloat16() -> bool:
    """Tell whether the CPU has bfloat16 instructions. Emulated, bfloat16 is far slower than float32."""
    if not hasattr(torch.cpu, "get_capabilities"):  # an older PyTorch cannot tell
        return False
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch's global generator from `rng` for the block, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield


@contextmanager
def training_modes() -> Iterator[None]:
    """Set PyTorch up for the block so that training repeats exactly, and does not slow down as it goes."""
    with ExitStack() as cleanup:
        # Sums round differently with the number of threads, and a result must not depend on the number of workers.
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        # The gradients and moments of idle units sink into denormal numbers, on which a CPU is many times slower.
        cleanup.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)
        # cuDNN's fastest gradients add in no fixed order, so one seed would train a different agent each time.
        for flag, value in (("deterministic", True), ("benchmark", False)):
            cleanup.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
            setattr(torch.backends.cudnn, flag, value)
        yield


class Network:
    """A network whose float32 weights are in `module`.

    On a CPU with bfloat16 instructions, a convolutional network computes with a rounded copy of the weights. That is
    faster, and trains to other weights than a CPU without them does.
    """

    def __init__(self, layers: list[Layer], device: str, rng: np.random.Generator) -> None:
        self.layers = layers
        convolves = any(isinstance(layer, Conv) for layer in layers)
        # Moving a vector to an accelerator takes longer than its whole network does on the CPU.
        self.device = torch.device(device if convolves else "cpu")
        with seeded_torch(rng):
            self.module = build_network(layers)
        self.module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._bfloat16 = convolves and self.device.type == "cpu" and cpu_has_bfloat16()
        self._working = deepcopy(self.module) if self._bfloat16 else self.module
        # The last layer keeps its precision: actions' values often differ by less than bfloat16 can tell.
        for module in list(self._working)[:-1]:
            if self._bfloat16 and isinstance(module, nn.Conv2d | nn.Linear):
                module.bfloat16()
        pairs = zip(self.module.parameters(), self._working.parameters(), strict=True)
        self._copies = [(weights, copy) for weights, copy in pairs if copy is not weights]

    def __call__(self, observations: Observations) -> Tensor:
        """Run the network, [batch, ...] -> [batch, actions]."""
        if observations.ndim == 2:
            return cast(Tensor, self.module(torch.from_numpy(observations).float()))
        *body, head = self._working
        features = image_batch(observations, self.device, torch.bfloat16 if self._bfloat16 else torch.float32)
        for module in body:
            features = module(features)
        return cast(Tensor, head(features.float()))

    def predict(self, observations: Observations) -> Floats:
        with torch.no_grad():
            return self(observations).cpu().numpy()

    def weights(self) -> Arrays:
        return as_arrays(self.module.state_dict())

    def load_weights(self, weights: Arrays) -> None:
        fill(self.module.state_dict(), weights)
        self._renew_copies()

    def frozen_copy(self, rng: np.random.Generator) -> "Network":
        """Return a network with the same weights and no optimizer, such as DQN's target network."""
        copy = Network(self.layers, str(self.device), rng)
        copy.load_weights(self.weights())
        return copy

    def approach(self, other: "Network", share: float) -> None:
        """Move the weights this share of the way to those of a network with the same layers."""
        approach(self.module.parameters(), other.module.parameters(), share)
        self._renew_copies()

    def _renew_copies(self) -> None:
        for weights, copy in self._copies:
            copy.detach().copy_(weights.detach())


class Model(Network):
    """A network with its optimizer."""

    def __init__(self, layers: list[Layer], device: str, rng: np.random.Generator) -> None:
        super().__init__(layers, device, rng)
        self._adam = Adam(self.module)

    def regress(self, observations: Observations, actions: Actions, targets: Floats, learning_rate: float) -> None:
        """Take one gradient step on the squared error of the values of the actions taken."""
        values = self(observations).gather(1, torch.from_numpy(actions[:, None]).to(self.device))
        wanted = torch.from_numpy(targets[:, None]).to(values)
        self.optimizer_step([torch.nn.functional.mse_loss(values, wanted)], learning_rate)

    def optimizer_step(self, losses: Iterable[Tensor], learning_rate: float) -> None:
        """Take one gradient step on the sum of `losses`. A generator keeps only one of them in memory at a time."""
        for loss in losses:
            loss.backward()  # type: ignore[no-untyped-call]
            for weights, copy in self._copies:
                gradient, copy.grad = cast(Tensor, copy.grad).float(), None
                weights.grad = gradient if weights.grad is None else weights.grad.add_(gradient)
        gradients = self._adam.take_gradients()
        norm = torch.nn.utils.get_total_norm(gradients).item()
        if not np.isfinite(norm):
            raise DivergedError(
                "training diverged: a gradient is not finite. "
                "Lower learning_rate, and check that the observations are finite and of moderate size."
            )
        if norm > _MAX_GRADIENT_NORM:
            for gradient in gradients:
                gradient.mul_(_MAX_GRADIENT_NORM / norm)
        self._adam.step(gradients, learning_rate)
        self._renew_copies()

    def state(self) -> Arrays:
        return nest(weights=self.weights(), adam=as_arrays(numbered(self._adam.moments)))

    def restore(self, state: Arrays) -> None:
        self.load_weights(unnest(state, "weights"))
        fill(numbered(self._adam.moments), unnest(state, "adam"))
