"""The labeller `student`: a random forest that learns from a few labelled frames and labels all the rest.

It copies its teacher's mistakes, and never gives a situation that the teacher did not. A label's confidence is the
winning share of the forest's vote, not a calibrated probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from llmens.core.errors import UserError
from llmens.core.files import read_arrays, write_arrays
from llmens.envs.state import Snapshot
from llmens.rules.situation import Situation
from llmens.situations.audit import Agreement, compare
from llmens.situations.features import FrameFeatures, distinct_frames, standard_scale, standardise
from llmens.situations.label_sheet import LabelledFrames, read_sheet, shipped_labels
from llmens.situations.labeller import Label
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext
from llmens.situations.labellers.llm import LlmLabeller

_TREES = 100
_DEPTH = 8


class Forest(NamedTuple):
    """The nodes of all trees, end to end. A leaf is its own child, so every tree can take the same number of steps."""

    roots: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: NDArray[np.float64]
    children: NDArray[np.intp]
    """[nodes, 2]: the child for a value at or below the threshold, and the child for one above it."""
    votes: NDArray[np.float64]
    """[nodes, classes]: each node's share of each class."""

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


_FOLDS = 5
_CANDIDATES_PER_FRAME = 10


@dataclass
class StudentLabeller(FittableLabeller):
    needs = ("frames", "teacher")
    looks_at = "frame"

    situations: list[Situation]
    features: FrameFeatures
    forest: Forest

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        taught = _teacher_labels(context)
        student, held_out = fit_student(taught), held_out_agreement(taught, context.rng("folds"))
        requests = len(taught.snapshots) if context.student.teacher == "llm" else 0
        return FittedLabeller(student, taught.source, requests, held_out)

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        votes = (self.forest.probabilities(self.features(snapshot.frame)) for snapshot in snapshots)
        return [Label(int(shares.argmax()), float(shares.max())) for shares in votes]

    def save(self, path: Path) -> None:
        description = {"situations": [situation.model_dump() for situation in self.situations]}
        write_arrays(path, "student", description, self.features.arrays() | self.forest._asdict())

    @classmethod
    def load(cls, path: Path) -> Self:
        description, arrays = read_arrays(path, "student")
        situations = [Situation(**situation) for situation in description["situations"]]
        return cls(situations, FrameFeatures.from_arrays(arrays), Forest(*(arrays[name] for name in Forest._fields)))


def _teacher_labels(context: LabellerContext) -> LabelledFrames:
    settings, sample = context.student, context.sample
    if settings.teacher == "shipped":
        return shipped_labels(context.env.name)
    if settings.sheet:
        return replace(read_sheet(context.root / settings.sheet), source=f"labels from {settings.sheet}")
    # "lesson" seeds the choice of frames, so another word would choose others.
    chosen = sample.pick(varied_subset(sample.snapshots, settings.frames, context.rng("lesson")))
    teacher = LlmLabeller.fit("llm", context)
    labels = [label.situation for label in teacher.labeller.label(chosen.snapshots)]
    return LabelledFrames(teacher.labeller.situations, chosen.snapshots, labels, chosen.episodes, teacher.source)


def fit_student(taught: LabelledFrames) -> StudentLabeller:
    snapshots = [snapshot for snapshot, label in zip(taught.snapshots, taught.labels, strict=True) if label is not None]
    if not snapshots:
        raise UserError(
            f"the student has nothing to learn from: none of its {len(taught.snapshots)} frames has a label "
            f"({taught.source}). Label some, or choose another student.teacher."
        )
    features = FrameFeatures.fit(snapshots)
    points = np.array([features(snapshot.frame) for snapshot in snapshots])
    labels = np.array([label for label in taught.labels if label is not None])
    return StudentLabeller(taught.situations, features, Forest.fit(points, labels, len(taught.situations)))


def held_out_agreement(taught: LabelledFrames, rng: np.random.Generator) -> Agreement | None:
    """Cross-validate by episode. A frame is labelled by a student that saw none of its episode, even as background."""
    labelled = [index for index, label in enumerate(taught.labels) if label is not None]
    episodes = sorted({taught.episodes[index] for index in labelled})
    if len(episodes) < 2:
        return None
    folds = min(_FOLDS, len(episodes))
    fold_of = dict(zip(episodes, rng.permutation(len(episodes)) % folds, strict=True))
    given: dict[int, Label] = {}
    for fold in range(folds):
        held_out = {index for index in labelled if fold_of[taught.episodes[index]] == fold}
        training = [None if index in held_out else label for index, label in enumerate(taught.labels)]
        student = fit_student(replace(taught, labels=training))
        given |= {index: student.label([taught.snapshots[index]])[0] for index in held_out}
    source = f"{taught.source}; {len(episodes)} episodes, held out in {folds} folds"
    return compare(replace(taught, source=source), given, rng)


def varied_subset(snapshots: Sequence[Snapshot], count: int, rng: np.random.Generator) -> list[int]:
    """Choose at most `count` distinct frames, each in proportion to its squared distance from those chosen before.

    This is k-means++ seeding (Arthur and Vassilvitskii, 2007). Always taking the farthest would collect only oddities.
    """
    candidates = distinct_frames(snapshots, rng.permutation(len(snapshots)).tolist(), _CANDIDATES_PER_FRAME * count)
    if len(candidates) <= count:
        return sorted(candidates)
    features = FrameFeatures.fit([snapshots[index] for index in candidates])
    points = np.array([features(snapshots[index].frame) for index in candidates])
    points = standardise(points, *standard_scale(points))
    chosen = [0]
    weights = np.full(len(points), np.inf)
    while len(chosen) < count:
        # Distinct frames can have the same features, and must keep some chance.
        weights = np.minimum(weights, np.square(points - points[chosen[-1]]).sum(axis=1) + 1e-9)
        weights[chosen[-1]] = 0
        chosen.append(int(rng.choice(len(points), p=weights / weights.sum())))
    return sorted(candidates[place] for place in chosen)
