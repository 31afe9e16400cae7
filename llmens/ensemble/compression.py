"""The members' features, thousands on images, as a few hundred of like scale that a critic can store and learn from."""

from collections.abc import Sequence

import numpy as np
import torch

from llmens.ensemble.combiners import Array
from llmens.ensemble.gate import Features, Gate
from llmens.files import Arrays
from llmens.training.model import seeded_torch

_COMPONENTS = 192
_LARGEST = 100.0  # standard deviations; far more would overflow half precision


class Compression:
    """Each kind of feature keeps its own principal components, so that the many cannot crowd out the few."""

    def __init__(self, sample: Sequence[Features], rng: np.random.Generator) -> None:
        """`sample` has [steps, features] for each kind."""
        self._weights = [torch.from_numpy(_components(kind, rng)).float() for kind in sample]
        self._bias = -self._projected([kind.mean(axis=0, keepdims=True) for kind in sample])[0]
        self.size = len(self._bias)

    def __call__(self, features: Sequence[Features]) -> Features:
        return (self._projected(features) + self._bias).clip(-_LARGEST, _LARGEST).numpy()

    def _projected(self, features: Sequence[Features]) -> torch.Tensor:
        return torch.cat([torch.from_numpy(kind) @ own for kind, own in zip(features, self._weights, strict=True)], 1)

    def before(self, critic: Arrays) -> Gate:
        """A gate that takes the features as they come: this is linear, and so is the critic's first layer."""
        first = torch.from_numpy(critic["0.weight"])
        weight, bias = first @ torch.block_diag(*self._weights).T, first @ self._bias  # type: ignore[no-untyped-call]
        return Gate(critic | {"0.weight": weight.numpy(), "0.bias": bias.numpy() + critic["0.bias"]})


def _components(sample: Features, rng: np.random.Generator) -> Array:
    """[features, components]. They are whitened only halfway, since the faintest are mostly noise."""
    deviations = sample.std(axis=0)
    varies = deviations > 1e-4 * deviations.max()
    if not varies.any():
        return np.zeros((len(deviations), 1))
    scales = varies / (deviations + deviations[varies].mean())  # a unit that seldom fires must not be blown up
    count = min(_COMPONENTS, int(varies.sum()), len(sample))
    with seeded_torch(rng):
        centred = torch.from_numpy((sample - sample.mean(axis=0)) * scales).float()
        _, spreads, axes = (part.numpy() for part in torch.svd_lowrank(centred, count, niter=1))
    variances = spreads**2 / len(sample)
    weights = (variances + 1e-3 * variances.mean()) ** -0.25
    return np.asarray(scales[:, None] * axes * weights / np.sqrt(np.mean(variances * weights**2)))
