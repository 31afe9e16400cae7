"""Each member's advantage in each situation, and the fitting of rules' thresholds to those advantages.

They are estimated from episodes in which the members take turns at random, and hold for play that goes on like that.
They can mislead where switching itself does harm, as between unlike gaits, so the search goes by whole episodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from llmens.rules.formula import Floats
from llmens.situations.variables import quantiles

Labels = NDArray[np.intp]
"""The situation of each trial. -1 stands for none."""
Comparison = Literal["<", "<=", ">", ">="]

_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_LEVELS = np.linspace(0.02, 0.98, 49)
_PASSES = 2
_SMALLEST_SHARE = 0.05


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


class Condition(NamedTuple):
    formula: str
    comparison: Comparison
    threshold: float

    def __str__(self) -> str:
        is_plain = self.formula.isidentifier()
        return f"{self.formula if is_plain else f'({self.formula})'} {self.comparison} {self.threshold:.12g}"


Conditions = list[list[Condition]]
"""For each situation, conditions that must all hold. The first that applies is taken, and the last has none."""


def first_match(rules: Conditions, columns: Mapping[str, Floats]) -> Labels:
    """Label many states at once. `columns` holds the values of each condition's formula."""
    labels = np.full(len(next(iter(columns.values()))), len(rules) - 1)
    for situation in reversed(range(len(rules) - 1)):
        holds = [_COMPARISONS[one.comparison](columns[one.formula], one.threshold) for one in rules[situation]]
        labels[np.all(holds, axis=0)] = situation
    return labels


def best_members(labels: Labels, advantages: Floats, situations: int) -> Labels:
    """Return each situation's member with the highest sum of `advantages`, which are [trials, members]."""
    return np.asarray(np.argmax([np.bincount(labels, column, situations) for column in advantages.T], axis=0))


def fit_thresholds(rules: Conditions, columns: Mapping[str, Floats], advantages: Floats) -> Conditions:
    """Move each threshold in turn to where the best members of the situations gain most together.

    A threshold moves only for a gain above its standard error, and not so that a situation becomes rare. Conditions
    with the same formula and threshold move together, so a boundary between two situations stays one boundary.
    """

    def outcome(candidate: Conditions) -> tuple[Floats, Floats]:
        labels = first_match(candidate, columns)
        chosen = best_members(labels, advantages, len(candidate))[labels]
        shares = np.bincount(labels, minlength=len(candidate)) / len(labels)
        return advantages[np.arange(len(advantages)), chosen], shares

    for _ in range(_PASSES):
        for formula, threshold in dict.fromkeys((one.formula, one.threshold) for rule in rules for one in rule):
            (before, shares), start, most = outcome(rules), rules, 0.0
            for value in np.unique(quantiles(columns[formula], _LEVELS)).tolist():
                moved = [[_moved(one, formula, threshold, value) for one in rule] for rule in start]
                after, new_shares = outcome(moved)
                gain = (after - before).sum() - np.linalg.norm(after - before)
                if gain > most and (new_shares >= np.minimum(shares, _SMALLEST_SHARE)).all():
                    rules, most = moved, float(gain)
    return rules


def _moved(condition: Condition, formula: str, threshold: float, value: float) -> Condition:
    is_meant = (condition.formula, condition.threshold) == (formula, threshold)
    return condition._replace(threshold=value) if is_meant else condition
