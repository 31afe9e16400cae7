"""From flattened observations to the rows of a table."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Binning(NamedTuple):
    """An observation's row is the sum of `strides[i]` wherever its value `features[i]` exceeds `edges[i]`."""

    features: NDArray[np.int64]
    edges: NDArray[np.float64]
    strides: NDArray[np.int64]
    rows: int

    def rows_of(self, observations: NDArray[np.float64]) -> NDArray[np.int64]:
        return (observations[:, self.features] > self.edges) @ self.strides


def most_rows(space: dict[str, Any], bins: int) -> int:
    return math.prod(bins if choices is None else choices for choices in _variables(space))


def fit_binning(space: dict[str, Any], samples: NDArray[np.float64], bins: int) -> Binning:
    """Discrete variables keep their values. The others are cut by `samples`, since declared bounds are often
    infinite, or far wider than play ever goes."""
    features: list[int] = []
    edges: list[float] = []
    strides: list[int] = []
    feature, rows = 0, 1
    for choices in _variables(space):
        if choices is None:
            cuts = _edges(samples[:, feature], bins)
            features += [feature] * len(cuts)
            edges += cuts
            strides += [rows] * len(cuts)
            feature, rows = feature + 1, rows * (len(cuts) + 1)
        else:
            features += range(feature, feature + choices)
            edges += [0.5] * choices
            strides += range(0, rows * choices, rows)
            feature, rows = feature + choices, rows * choices
    return Binning(np.array(features, np.int64), np.array(edges, np.float64), np.array(strides, np.int64), rows)


def _variables(space: dict[str, Any]) -> Iterator[int | None]:
    """In the order of flattening: the number of choices of a one-hot variable, or None for a number."""
    match space["type"]:
        case "box":
            yield from [None] * math.prod(space["shape"])
        case "discrete" | "multi_discrete":
            yield from np.ravel(space["n"]).tolist()
        case _:
            for part in space["parts"]:
                yield from _variables(part[1] if space["type"] == "dict" else part)


def _edges(values: NDArray[np.float64], bins: int) -> list[float]:
    distinct = np.unique(values)
    if len(distinct) == 1:  # perhaps a flag that random play never raised
        return [float(distinct[0])]
    if len(distinct) <= bins:
        return list((distinct[:-1] + distinct[1:]) / 2)
    low, high = np.quantile(values, [0.01, 0.99])
    return list(np.linspace(low, high, bins + 1)[1:-1])
