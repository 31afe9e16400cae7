"""A random forest that learns from a few labelled frames and labels all the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from llmens.core.errors import UserError
from llmens.core.files import read_arrays, write_arrays
from llmens.envs.state import Snapshot, frame_hash
from llmens.situations.audit import Agreement, agreement
from llmens.situations.features import FrameFeatures, standard_scale, standardise
from llmens.situations.label_sheet import LabelledFrames
from llmens.situations.labeller import Label, Situation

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


FOLDS = 5
_CANDIDATES_A_FRAME = 10


@dataclass(frozen=True)
class StudentLabeller:
    situations: list[Situation]
    features: FrameFeatures
    forest: Forest

    @property
    def looks_at(self) -> Literal["frame"]:
        return "frame"

    def label(self, moments: Sequence[Snapshot]) -> list[Label]:
        votes = (self.forest.probabilities(self.features(moment.frame)) for moment in moments)
        return [Label(int(shares.argmax()), float(shares.max())) for shares in votes]

    def save(self, path: Path) -> None:
        description = {"situations": [situation.model_dump() for situation in self.situations]}
        write_arrays(path, "student", description, self.features.arrays() | self.forest._asdict())

    @classmethod
    def load(cls, path: Path) -> Self:
        description, arrays = read_arrays(path, "student")
        situations = [Situation(**situation) for situation in description["situations"]]
        return cls(situations, FrameFeatures.from_arrays(arrays), Forest(*(arrays[name] for name in Forest._fields)))


def fit_student(taught: LabelledFrames) -> StudentLabeller:
    if not (labelled := _labelled(taught)):
        raise UserError(
            f"the student has nothing to learn from: none of its {len(taught.moments)} frames has a label "
            f"({taught.source}). Label some, or choose another student.teacher."
        )
    return _fit(taught, labelled)


def held_out_agreement(taught: LabelledFrames, rng: np.random.Generator) -> Agreement | None:
    """Each frame is labelled by a student that saw nothing of its episode, not even to find the background."""
    truth = _labelled(taught)
    episodes = sorted({taught.episodes[index] for index in truth})
    if len(episodes) < 2:
        return None
    folds = min(FOLDS, len(episodes))
    fold_of = dict(zip(episodes, rng.permutation(len(episodes)) % folds, strict=True))
    given: dict[int, int | None] = {}
    for fold in range(folds):
        seen = {index: label for index, label in truth.items() if fold_of[taught.episodes[index]] != fold}
        student = _fit(taught, seen)
        given |= {index: student.label([taught.moments[index]])[0].situation for index in truth if index not in seen}
    return agreement(
        list(truth.values()),
        [given[index] for index in truth],
        [taught.episodes[index] for index in truth],
        len(taught.situations),
        f"{taught.source}; {len(episodes)} episodes, held out in {folds} folds",
        rng,
    )


def varied_subset(moments: Sequence[Snapshot], count: int, rng: np.random.Generator) -> list[int]:
    """Indices of at most `count` distinct frames, each drawn in proportion to its squared distance from those before.

    This is k-means++ seeding (Arthur and Vassilvitskii, 2007). Always taking the farthest would collect only oddities.
    """
    distinct: dict[str, int] = {}
    for index in rng.permutation(len(moments)).tolist():
        if len(distinct) == _CANDIDATES_A_FRAME * count:
            break
        distinct.setdefault(frame_hash(moments[index].frame), index)
    candidates = list(distinct.values())
    if len(candidates) <= count:
        return sorted(candidates)
    features = FrameFeatures.fit([moments[index] for index in candidates])
    points = np.array([features(moments[index].frame) for index in candidates])
    points = standardise(points, *standard_scale(points))
    chosen = [0]
    weights = np.full(len(points), np.inf)
    while len(chosen) < count:
        # Distinct frames can have the same features, and must keep some chance.
        weights = np.minimum(weights, np.square(points - points[chosen[-1]]).sum(axis=1) + 1e-9)
        weights[chosen[-1]] = 0
        chosen.append(int(rng.choice(len(points), p=weights / weights.sum())))
    return sorted(candidates[place] for place in chosen)


def _labelled(taught: LabelledFrames) -> dict[int, int]:
    return {index: label for index, label in enumerate(taught.labels) if label is not None}


def _fit(taught: LabelledFrames, labels: dict[int, int]) -> StudentLabeller:
    moments = [taught.moments[index] for index in labels]
    features = FrameFeatures.fit(moments)
    points = np.array([features(moment.frame) for moment in moments])
    forest = Forest.fit(points, np.array(list(labels.values())), len(taught.situations))
    return StudentLabeller(taught.situations, features, forest)
