"""Situations that need no description and no teacher: k-means on states or on frame features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from llmens.core.errors import UserError
from llmens.core.files import read_arrays, write_arrays
from llmens.envs.config import EnvInfo
from llmens.envs.state import Snapshot
from llmens.situations.features import Floats, FrameFeatures, standard_scale, standardise
from llmens.situations.labeller import Label, Situation

_FITTED_MOMENTS = 2000
_LARGEST = 1e30


@dataclass(frozen=True)
class ClusterLabeller:
    features: FrameFeatures | None
    """None where states are clustered."""
    mean: Floats
    deviation: Floats
    centres: Floats
    """[situations, values], standardised; the commonest first."""

    @property
    def situations(self) -> list[Situation]:
        return [
            Situation(name=f"cluster {number}", description=f"Similar {self.looks_at}s, grouped by k-means.")
            for number in range(1, len(self.centres) + 1)
        ]

    @property
    def looks_at(self) -> Literal["frame", "state"]:
        return "state" if self.features is None else "frame"

    def label(self, moments: Sequence[Snapshot]) -> list[Label]:
        points = (standardise(_point(moment, self.features), self.mean, self.deviation) for moment in moments)
        return [Label(int(np.square(self.centres - point).sum(axis=1).argmin())) for point in points]

    def save(self, path: Path) -> None:
        arrays = {"mean": self.mean, "deviation": self.deviation, "centres": self.centres}
        features = self.features.arrays() if self.features else {}
        write_arrays(path, "cluster", {"looks_at": self.looks_at}, arrays | features)

    @classmethod
    def load(cls, path: Path) -> Self:
        description, arrays = read_arrays(path, "cluster")
        features = FrameFeatures.from_arrays(arrays) if description["looks_at"] == "frame" else None
        return cls(features, arrays["mean"], arrays["deviation"], arrays["centres"])


def fit_cluster(moments: Sequence[Snapshot], env: EnvInfo, count: int, rng: np.random.Generator) -> ClusterLabeller:
    """With fewer than `count` distinct points there are only as many situations as points."""
    from sklearn.cluster import KMeans

    if not moments:
        raise UserError("there are no moments to cluster. Raise sample.episodes.")
    sample = [moments[index] for index in rng.permutation(len(moments))[:_FITTED_MOMENTS].tolist()]
    features = None if env.kind == "vector" else FrameFeatures.fit(sample)
    points = np.array([_point(moment, features) for moment in sample])
    mean, deviation = standard_scale(points)
    points = standardise(points, mean, deviation)
    count = min(count, len(np.unique(points.round(6), axis=0)))
    fitted = KMeans(count, n_init=4, random_state=int(rng.integers(2**31))).fit(points)
    by_size = np.argsort(-np.bincount(fitted.labels_), kind="stable")
    # Threads add up in no fixed order, which changes the last digits.
    return ClusterLabeller(features, mean, deviation, fitted.cluster_centers_[by_size].round(6))


def _point(moment: Snapshot, features: FrameFeatures | None) -> Floats:
    if features is None:
        return np.nan_to_num(moment.state, posinf=_LARGEST, neginf=-_LARGEST)
    return features(moment.frame)
