"""The exam that a vision model takes before it may label frames.

Both parts compare answers with a reference: known labels, and the model's own answers when the options stood in another
order. Each part is a sequential probability ratio test (Wald, 1945), so it ends as soon as its result is settled.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from llmens.envs.state import Snapshot
from llmens.rules.situation import Situation
from llmens.situations.features import distinct_frames
from llmens.situations.label_sheet import LabelledFrames
from llmens.situations.labeller import Label, Labeller

MAX_FRAMES = 48
"""The most frames that one part shows. They all differ, since a repeated frame would get its stored reply."""
USUAL_FRAMES = 12
"""About as many frames as a capable model needs to pass one part."""
PASSING_KAPPA = 0.5
SETTLED = math.log(100)
"""A part ends when its answers favour one hypothesis by this log-likelihood ratio."""
MAX_UNREADABLE = 1 / 3
_BATCH = 4

LabellerFor = Callable[[list[Situation]], Labeller]
Pair = tuple[int | None, int | None]
"""A frame's reference label, and the model's answer."""


class ExamResult(NamedTuple):
    passed: bool
    summary: str
    """What the model did, in full sentences."""


def log_likelihood_ratio(pairs: Sequence[Pair]) -> float:
    """Weigh a model that agrees with the reference at `PASSING_KAPPA` against one whose answers ignore the frame.

    Chance is the share of the model's answers that name the situation, so a favourite answer earns nothing.
    """
    counts = Counter(answer for _, answer in pairs if answer is not None)
    rarities = [counts.total() / counts[answer] for truth, answer in pairs if answer is not None and answer == truth]
    agreeing = sum(math.log(1 - PASSING_KAPPA + PASSING_KAPPA * rarity) for rarity in rarities)
    return agreeing + (len(pairs) - len(rarities)) * math.log(1 - PASSING_KAPPA)


def by_situation(known: LabelledFrames, rng: np.random.Generator) -> list[list[int]]:
    """Return the indices of each situation's frames, in random order."""
    return [
        rng.permutation([index for index, label in enumerate(known.labels) if label == situation]).tolist()
        for situation in range(len(known.situations))
    ]


def label_reordered(
    labeller_for: LabellerFor, situations: list[Situation], snapshots: Sequence[Snapshot]
) -> list[Label]:
    """Label with the options rotated, so that none keeps its place. The labels index `situations` as given."""
    order: list[int] = np.roll(np.arange(len(situations)), 1).tolist()
    labels = labeller_for([situations[index] for index in order]).label(snapshots)
    return [label if label.situation is None else label._replace(situation=order[label.situation]) for label in labels]


def take_exam(
    labeller_for: LabellerFor,
    situations: list[Situation],
    sampled: Sequence[Snapshot],
    known: LabelledFrames | None,
    rng: np.random.Generator,
) -> ExamResult:
    """Examine a model that is to label `situations`. `sampled` holds frames of the study in random order.

    The known frames are asked with their own situations, which may differ from the study's.
    """
    exam = _Exam(labeller_for, situations)
    parts = [exam.known_frames(known, rng)] if known else []
    if all(part.passed for part in parts):
        frames = [sampled[index] for index in distinct_frames(sampled, range(len(sampled)), MAX_FRAMES)]
        parts.append(exam.reordered_options(frames, proven=known is not None))
    statuses = Counter(label.status for label in exam.labels if label.situation is None)
    if statuses.total() > MAX_UNREADABLE * len(exam.labels):
        summary = f"{statuses.total()} of its {len(exam.labels)} replies named no situation."
        cut_off = statuses.most_common(1)[0][0] == "cut_off"
        return ExamResult(False, summary + " They were cut off: raise llm.max_tokens." * cut_off)
    return ExamResult(parts[-1].passed, " ".join(part.summary for part in parts))


@dataclass
class _Exam:
    labeller_for: LabellerFor
    situations: list[Situation]
    labels: list[Label] = field(default_factory=list)
    """Every reply so far."""
    named: set[Situation] = field(default_factory=set)
    """The situations that the model has given as an answer."""

    def known_frames(self, known: LabelledFrames, rng: np.random.Generator) -> ExamResult:
        """Ask for frames of each situation in turn, so that one constant answer scores no better than chance."""
        in_turn = (index for index in chain(*zip_longest(*by_situation(known, rng))) if index is not None)
        indices = distinct_frames(known.snapshots, in_turn, MAX_FRAMES)
        pairs: list[Pair] = []
        while len(pairs) < len(indices) and abs(log_likelihood_ratio(pairs)) < SETTLED:
            batch = indices[len(pairs) : len(pairs) + _BATCH]
            answers = self._ask(known.situations, [known.snapshots[index] for index in batch])
            pairs += zip((known.labels[index] for index in batch), answers, strict=True)
        agreeing, by_chance = _tally(pairs)
        return ExamResult(
            log_likelihood_ratio(pairs) > 0,
            f"It labelled {agreeing} of {len(pairs)} known frames rightly, "
            f"where chance gives {by_chance} (reference: {known.source}).",
        )

    def reordered_options(self, frames: Sequence[Snapshot], *, proven: bool) -> ExamResult:
        """Ask for each frame twice.

        Two imperfect answers agree less often than one agrees with the truth, so a model that is `proven` on known
        frames starts halfway to a pass, and fails only on a settled result.
        """
        start = SETTLED / 2 if proven else 0.0
        pairs: list[Pair] = []
        while len(pairs) < len(frames) and abs(start + log_likelihood_ratio(pairs)) < SETTLED:
            batch = frames[len(pairs) : len(pairs) + _BATCH]
            first = self._ask(self.situations, batch)
            again = label_reordered(self.labeller_for, self.situations, batch)
            self.labels += again
            pairs += zip(first, (label.situation for label in again), strict=True)
            one_answer = len(set(pairs)) == 1 and _tally(pairs)[0] > 0
            if one_answer and len(pairs) >= min(len(frames), USUAL_FRAMES) and not self._varies(frames[len(pairs) :]):
                name = self.situations[pairs[0][0] or 0].name
                return ExamResult(False, f'It answered "{name}" for each of {len(frames)} different frames.')
        agreeing, by_chance = _tally(pairs)
        return ExamResult(
            start + log_likelihood_ratio(pairs) >= (-SETTLED if proven else 0),
            f"With the options in another order, {agreeing} of {len(pairs)} frames kept their label, "
            f"where chance gives {by_chance}.",
        )

    def _varies(self, frames: Sequence[Snapshot]) -> bool:
        """Ask for more frames until the model has named two of the study's situations."""
        while len(self.named.intersection(self.situations)) < 2:
            if not frames:
                return False
            self._ask(self.situations, frames[:_BATCH])
            frames = frames[_BATCH:]
        return True

    def _ask(self, situations: list[Situation], snapshots: Sequence[Snapshot]) -> list[int | None]:
        labels = self.labeller_for(situations).label(snapshots)
        self.labels += labels
        self.named.update(situations[label.situation] for label in labels if label.situation is not None)
        return [label.situation for label in labels]


def _tally(pairs: Sequence[Pair]) -> tuple[int, int]:
    """Count the pairs that agree, and those that would if the same answers were dealt out at random."""
    counts = Counter(answer for _, answer in pairs if answer is not None)
    agreeing = sum(answer is not None and answer == truth for truth, answer in pairs)
    return agreeing, round(sum(counts[truth] for truth, _ in pairs if truth is not None) / len(pairs))
