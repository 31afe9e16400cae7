"""The labeller `shuffled`, a control: labels that have the shares of the study's rules and say nothing of the state."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from llmens.core.files import read_arrays, write_arrays
from llmens.envs.state import Snapshot
from llmens.rules.formula import Floats
from llmens.rules.situation import Situation
from llmens.situations.labeller import Label
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext
from llmens.situations.labellers.rules import RulesLabeller


@dataclass
class ShuffledLabeller(FittableLabeller):
    """A hash of the state draws the label, so that an episode's course still depends on its seed alone."""

    needs = ("rules",)
    named_situations = False
    looks_at = "state"

    shares: Floats

    def __post_init__(self) -> None:
        self.situations = [
            Situation(name=f"draw {number}", description=f"Drawn at random for {share:.0%} of the states.")
            for number, share in enumerate(self.shares, start=1)
        ]

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        rules = RulesLabeller.fit("rules", context).labeller
        labels = [label.situation or 0 for label in rules.label(context.sample.snapshots)]
        shares = np.bincount(labels, minlength=len(rules.situations)) / len(labels)
        return FittedLabeller(cls(shares), "chance, with the shares of the rules")

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        hashes = [hashlib.sha256(np.asarray(one.state, "<f8").tobytes()).digest() for one in snapshots]
        draws = [int.from_bytes(one[:4]) / 2**32 for one in hashes]
        return [Label(int(one)) for one in np.searchsorted(self.shares.cumsum()[:-1], draws, side="right")]

    def save(self, path: Path) -> None:
        write_arrays(path, "shuffled", {}, {"shares": self.shares})

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(read_arrays(path, "shuffled")[1]["shares"])
