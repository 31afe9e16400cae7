"""The encoder: a copy of a member's convolutions, which learns with the critic to see new things.

Against overfitting, it learns from randomly shifted images, as in DrQ (Kostrikov et al., 2021).
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Activation, Layer, LayerNorm, Linear
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.core.files import Arrays
from llmens.importers.formats import blank_input
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.spec import Resources
from llmens.training.model import Model

FEATURES = 256
_CODEC = pa.Codec("zstd")
_BATCH = 64  # images at a time. More would push the activations out of the cache


class Encoder(NamedTuple):
    member: str
    """The member that it began as, whose observations it takes."""
    convolutions: Checkpoint
    """That member's layers before its first linear one."""
    width: int
    """The number of their outputs."""

    @classmethod
    def of(cls, pool: Pool, members: Sequence[str]) -> Self | None:
        """Copy the first of these members that has convolutions."""
        for name in members:
            if isinstance(agent := pool.agents[name], NetworkAgent) and agent.takes_images:
                layers = agent.checkpoint.layers
                end = next((place for place, layer in enumerate(layers) if layer.op == "linear"), 0)
                if isinstance(first := layers[end], Linear) and any(layer.op == "conv" for layer in layers[:end]):
                    return cls(name, Checkpoint(agent.spec, *agent.checkpoint.first_layers(end)), first.inputs)
        return None

    @property
    def layers(self) -> list[Layer]:
        """A new layer follows the convolutions, since most units of a trained DQN's own never fire."""
        new = Linear(inputs=self.width, outputs=FEATURES), LayerNorm(channels=FEATURES), Activation()
        return [*self.convolutions.layers, *new]


def compressed(image: NDArray[Any]) -> bytes:
    """A stack of four Atari screens shrinks from 28 kB to about 2."""
    return bytes(_CODEC.compress(np.ascontiguousarray(image, np.uint8).data, asbytes=True))


def shifted(images: NDArray[np.uint8], most: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Move [batch, channels, height, width] by up to `most` pixels along each side, and repeat the edges."""
    rows, columns = (np.clip(np.arange(side) + rng.integers(-most, most + 1), 0, side - 1) for side in images.shape[2:])
    return np.asarray(images.take(rows, axis=2).take(columns, axis=3))


class EncoderTrainer:
    """It trains a copy of an encoder. The running average of that copy gives the features in play and in targets."""

    def __init__(
        self, start: Encoder, resources: Resources, settings: CriticSettings, rng: np.random.Generator
    ) -> None:
        self._settings, self._rng = settings, rng
        self._shape = blank_input(start.convolutions.spec, resources.pool.env).shape
        self._model = Model(start.layers, resources.device, rng)
        self._model.load_weights(self._model.weights() | start.convolutions.weights)
        self.average = self._model.frozen_copy(rng)

    def _batches(self, stored: Sequence[bytes]) -> Iterator[NDArray[np.uint8]]:
        size = int(np.prod(self._shape))
        for first in range(0, len(stored), _BATCH):
            content = b"".join(_CODEC.decompress(one, size, asbytes=True) for one in stored[first : first + _BATCH])
            yield np.frombuffer(content, np.uint8).reshape(-1, *self._shape)

    def encode(self, stored: Sequence[bytes]) -> Tensor:
        """Return the average's features of compressed images, as [batch, features]."""
        return torch.from_numpy(np.concatenate([self.average.predict(batch) for batch in self._batches(stored)]))

    def encode_for_learning(self, stored: Sequence[bytes]) -> Tensor:
        """Return the trained copy's features of these images after a shift, with their gradients."""
        batches = (shifted(batch, self._settings.shift, self._rng) for batch in self._batches(stored))
        return torch.cat([self._model(batch).cpu() for batch in batches])

    def minimise(self, loss: Tensor, learning_rate: float) -> None:
        """Take a gradient step. The critic's gradients are left for its own optimizer."""
        self._model.optimizer_step([loss], self._settings.encoder_rate * learning_rate)
        self.average.approach(self._model, self._settings.averaging)

    def state(self) -> Arrays:
        """Return that of the trained copy."""
        return self._model.state()

    def restore(self, state: Arrays) -> None:
        self._model.restore(state)
