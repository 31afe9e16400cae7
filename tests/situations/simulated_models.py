"""Vision models with known faults, on frames that carry their true situation in a pixel."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from llmens.rules.situation import Situation
from llmens.situations.exam import take_exam
from llmens.situations.label_sheet import LabelledFrames
from llmens.situations.labeller import Label


@dataclass
class Model:
    """Answers each request once and then from its store, as the client does."""

    choose: Callable
    """Takes the true name, the names in the order offered and a generator, and returns a name or None."""
    rng: np.random.Generator
    replies: dict = field(default_factory=dict)

    def labeller(self, situations):
        names = tuple(situation.name for situation in situations)
        return SimpleNamespace(label=lambda snapshots: [self._label(snapshot.frame, names) for snapshot in snapshots])

    def _label(self, frame, names):
        if (key := (frame.tobytes(), names)) not in self.replies:
            self.replies[key] = self.choose(f"s{frame[0, 0, 0]}", names, self.rng)
        name = self.replies[key]
        return Label(None, status="unreadable") if name is None else Label(names.index(name))


def right_on(share):
    def choose(truth, names, rng):
        others = [name for name in names if name != truth]
        return truth if rng.random() < share else others[rng.integers(len(others))]

    return choose


def guessing(truth, names, rng):
    return names[rng.integers(len(names))]


def favourite(truth, names, rng):
    return "s0" if rng.random() < 0.8 else guessing(truth, names, rng)


def constant(truth, names, rng):
    return "s1"


def first_option(truth, names, rng):
    return names[0]


def mostly_first_option(truth, names, rng):
    return names[0] if rng.random() < 0.7 else truth


def unreadable(truth, names, rng):
    return None


def snapshots_of(labels, kind):
    return [SimpleNamespace(frame=np.uint8([[[label, index, kind]]])) for index, label in enumerate(labels)]


def examined(choose, shares, *, known, seed):
    """Return the exam's result and the calls that it took. `shares` are those of the situations in play."""
    rng = np.random.default_rng(seed)
    situations = [Situation(name=f"s{index}") for index in range(len(shares))]
    sampled = snapshots_of(rng.choice(len(shares), 60, p=shares), 0)
    labels = list(range(len(shares))) * 30
    reference = LabelledFrames(situations, snapshots_of(labels, 1), labels, [], "drawn") if known else None
    model = Model(choose, rng)
    return take_exam(model.labeller, situations, sampled, reference, rng), len(model.replies)
