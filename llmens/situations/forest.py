"""A random forest that scikit-learn grows and NumPy alone runs."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

_TREES = 100
_DEPTH = 8


class Forest(NamedTuple):
    """The nodes of all trees, end to end. A leaf is its own child, so every tree can take the same number of steps."""

    roots: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: NDArray[np.float64]
    children: NDArray[np.intp]
    """[nodes, 2]: where to go at or below the threshold, and above it."""
    votes: NDArray[np.float64]
    """[nodes, classes]."""

    @classmethod
    def fit(cls, points: NDArray[np.float64], labels: NDArray[np.intp], classes: int) -> Self:
        from sklearn.ensemble import RandomForestClassifier

        # Few of the features bear on any one situation, so each split is offered many of them.
        grown = RandomForestClassifier(
            _TREES, max_depth=_DEPTH, max_features=0.3, class_weight="balanced", random_state=0
        ).fit(points, labels)
        trees = [estimator.tree_ for estimator in grown.estimators_]
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        children = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
        votes = np.zeros((len(children), classes))
        votes[:, grown.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
        return cls(
            roots,
            np.concatenate([tree.feature for tree in trees]).clip(min=0),
            np.concatenate([tree.threshold for tree in trees]),
            np.where(children < 0, np.arange(len(children))[:, None], children + np.repeat(roots, sizes)[:, None]),
            votes,
        )

    def probabilities(self, point: NDArray[np.float64]) -> NDArray[np.float64]:
        rounded = point.astype(np.float32)  # as scikit-learn saw it when it chose the thresholds
        nodes = self.roots
        while True:
            above = rounded[self.feature[nodes]] > self.threshold[nodes]
            following = self.children[nodes, above.astype(np.intp)]
            if (following == nodes).all():
                return np.asarray(self.votes[nodes].mean(axis=0))
            nodes = following
