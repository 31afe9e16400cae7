"""The projection of the members' features on their principal components, from which critics learn."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from llmens.agents.pool import Features
from llmens.core.files import Arrays
from llmens.core.statistics import varies
from llmens.policies.combiners import Array
from llmens.training.model import seeded_torch

_LARGEST_FEATURE = 100.0  # standard deviations; far more would overflow half precision


class PcaProjection:
    """Each kind of feature keeps its own principal components, so that the many cannot crowd out the few."""

    def __init__(self, state: Arrays) -> None:
        self.state = state
        self._weights = [torch.tensor(state[f"weights{kind}"]) for kind in range(len(state) - 1)]
        self._bias = torch.tensor(state["bias"])
        self.size = len(self._bias)

    @classmethod
    def fit(cls, sample: Features, widths: Sequence[int], components: int, rng: np.random.Generator) -> Self:
        """`sample` is [steps, features], in which the kinds lie side by side with these widths."""
        kinds = np.split(sample, np.cumsum(widths[:-1], dtype=int), axis=1)
        weights = [_components(kind, components, rng).astype(np.float32) for kind in kinds]
        bias = -np.concatenate([kind.mean(axis=0) @ own for kind, own in zip(kinds, weights, strict=True)])
        return cls({"bias": bias, **{f"weights{kind}": own for kind, own in enumerate(weights)}})

    def __call__(self, features: Features) -> Features:
        """[batch, features] -> [batch, components]."""
        kinds = torch.from_numpy(features).split([len(own) for own in self._weights], 1)  # type: ignore[no-untyped-call]
        projected = torch.cat([kind @ own for kind, own in zip(kinds, self._weights, strict=True)], 1) + self._bias
        return projected.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE).numpy()

    def folded_into(self, weights: Arrays) -> Arrays:
        """Return the weights of a network that takes the raw features where this one takes their components."""
        own, others = np.split(weights["0.weight"], [self.size], axis=1)
        kinds = torch.from_numpy(own).split([one.shape[1] for one in self._weights], 1)  # type: ignore[no-untyped-call]
        raw = [(kind @ one.T).numpy() for kind, one in zip(kinds, self._weights, strict=True)]
        bias = weights["0.bias"] + (torch.from_numpy(own) @ self._bias).numpy()
        return {**weights, "0.weight": np.concatenate([*raw, others], axis=1), "0.bias": bias}


def _components(sample: Features, most: int, rng: np.random.Generator) -> Array:
    """Return [features, components]. They are whitened only halfway, since the faintest are mostly noise."""
    deviations = sample.std(axis=0)
    kept = (deviations > 1e-4 * deviations.max()) & varies(np.ptp(sample, axis=0), sample[0])
    if not kept.any():
        return np.zeros((len(deviations), 1))
    scales = kept / (deviations + deviations[kept].mean())  # a unit that seldom fires must not be blown up
    count = min(most, int(kept.sum()), len(sample))
    with seeded_torch(rng):
        centred = torch.from_numpy((sample - sample.mean(axis=0)) * scales).float()
        _, spreads, axes = (part.numpy() for part in torch.svd_lowrank(centred, count, niter=1))
    variances = spreads**2 / len(sample)
    weights = (variances + 1e-3 * variances.mean()) ** -0.25
    return np.asarray(scales[:, None] * axes * weights / np.sqrt(np.mean(variances * weights**2)))
