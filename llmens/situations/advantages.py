"""Each member's advantage in each situation.

They are estimated from episodes in which the members take turns at random, and hold for play that goes on like that.
They can mislead where switching itself does harm, as between unlike gaits, so the search goes by whole episodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from llmens.rules.formula import Floats

Labels = NDArray[np.intp]
"""The situation of each trial. -1 stands for none."""


class Estimate(NamedTuple):
    mean: float
    standard_error: float

    @classmethod
    def of(cls, values: Floats) -> "Estimate":
        """Both are NaN where fewer than two values leave the error unknown."""
        if len(values) < 2:
            return cls(np.nan, np.nan)
        return cls(float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))))

    def as_columns(self, name: str) -> dict[str, float | None]:
        mean, error = (value if np.isfinite(value) else None for value in self)
        return {name: mean, "standard_error": error}


@dataclass(frozen=True)
class Trials:
    """Each trial is a state in which a member, drawn uniformly, took over for `steps` steps."""

    members: Sequence[str]
    """The member with the highest score alone comes first."""
    steps: int
    states: Floats
    """[trials, fields]."""
    drawn: Labels
    """The index of the member that took over."""
    advantages: Floats
    """The return that followed, less the critic's value of the state."""
    episodes: Labels
    held_out: NDArray[np.bool_]
    """The trials of the episodes to which nothing is fitted, not even the critic."""

    def pick(self, rows: NDArray[np.bool_]) -> Self:
        names = ("states", "drawn", "advantages", "episodes", "held_out")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @property
    def weighted_advantages(self) -> Floats:
        """[trials, members]. A column's mean over any region estimates that member's advantage over the average there.

        The draw is uniform, so weighting by its inverse probability removes all bias (Dudík et al., 2011).
        """
        count = len(self.members)
        centred = self.advantages - self.advantages.mean() if len(self.advantages) else self.advantages
        return np.asarray((count * (self.drawn[:, None] == np.arange(count)) - 1) * centred[:, None])


class Finding(NamedTuple):
    """What the trials say of one situation."""

    share: float
    best: int
    """The member with the highest advantage on the episodes that are not held out."""
    held_out: int
    """The number of held-out trials, on which the estimates rest."""
    advantages: list[Estimate]
    """Each member's advantage over the average of the members."""
    lead: Estimate
    """The advantage of `best` over the member with the highest score alone."""


def findings(trials: Trials, labels: Labels, situations: int) -> list[Finding]:
    found = []
    for situation in range(situations):
        own = labels == situation
        best = int(trials.pick(own & ~trials.held_out).weighted_advantages.sum(axis=0).argmax())
        advantages = trials.pick(own & trials.held_out).weighted_advantages
        lead = Estimate.of(advantages[:, best] - advantages[:, 0])
        found.append(Finding(float(own.mean()), best, len(advantages), list(map(Estimate.of, advantages.T)), lead))
    return found
