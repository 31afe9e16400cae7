"""The labeller `cluster`: k-means on states or on frame features, which needs no description and no teacher."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from llmens.core.errors import UserError
from llmens.core.files import read_arrays, write_arrays
from llmens.envs.config import EnvInfo
from llmens.envs.state import Snapshot
from llmens.rules.formula import Floats
from llmens.rules.situation import Situation
from llmens.situations.features import FrameFeatures, standard_scale, standardise
from llmens.situations.labeller import Label
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext

_FITTED_SNAPSHOTS = 2000
_LARGEST = 1e30  # it replaces infinity, and can still be squared


@dataclass
class ClusterLabeller(FittableLabeller):
    named_situations = False

    features: FrameFeatures | None
    """How a frame becomes a point, or None where states are clustered."""
    mean: Floats
    deviation: Floats
    centres: Floats
    """[situations, values], standardised, with the largest cluster first."""

    def __post_init__(self) -> None:
        self.looks_at = "state" if self.features is None else "frame"
        self.situations = [
            Situation(name=f"cluster {number}", description=f"Similar {self.looks_at}s, grouped by k-means.")
            for number in range(1, len(self.centres) + 1)
        ]

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        is_vector = context.env.kind == "vector"
        sample = context.draw(1, context.rng("states")) if is_vector else context.sample
        labeller = fit_cluster(sample.snapshots, context.env, context.cluster.situations, context.rng(name))
        return FittedLabeller(labeller, f"k-means on {'observations' if is_vector else 'frame features'}")

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        points = (standardise(_point(snapshot, self.features), self.mean, self.deviation) for snapshot in snapshots)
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


def fit_cluster(snapshots: Sequence[Snapshot], env: EnvInfo, count: int, rng: np.random.Generator) -> ClusterLabeller:
    """Fit `count` clusters, or one for each distinct point if there are fewer."""
    from sklearn.cluster import KMeans

    if not snapshots:
        raise UserError("there are no sampled steps to cluster. Raise sample.episodes.")
    sample = [snapshots[index] for index in rng.permutation(len(snapshots))[:_FITTED_SNAPSHOTS].tolist()]
    features = None if env.kind == "vector" else FrameFeatures.fit(sample)
    points = np.array([_point(snapshot, features) for snapshot in sample])
    mean, deviation = standard_scale(points)
    points = standardise(points, mean, deviation)
    count = min(count, len(np.unique(points.round(6), axis=0)))
    fitted = KMeans(count, n_init=4, random_state=int(rng.integers(2**31))).fit(points)
    by_size = np.argsort(-np.bincount(fitted.labels_), kind="stable")
    # Threads add up in no fixed order, which changes the last digits.
    return ClusterLabeller(features, mean, deviation, fitted.cluster_centers_[by_size].round(6))


def _point(snapshot: Snapshot, features: FrameFeatures | None) -> Floats:
    if features is None:
        return np.nan_to_num(snapshot.state, posinf=_LARGEST, neginf=-_LARGEST)
    return features(snapshot.frame)
