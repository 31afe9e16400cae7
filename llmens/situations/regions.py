"""Describing a set of states in words, by the few bounds on variables that best tell it from other states."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from llmens.rules.formula import Floats
from llmens.situations.variables import quantiles, rounded

Columns = Mapping[str, Floats]
"""Each variable's value in each of some states."""

_LEVELS = np.linspace(0, 1, 21)
_LEAST_COVERED = 0.6  # the share of the described states that a region must keep
_LEAST_OF_A_SIGN = 0.15  # the share of values on each side of 0 at which the absolute value is tried too
_LEAST_GAIN = 0.03
_FALSE_BOUNDS = 0.05  # the chance of giving any bound to states that are like the others
_TESTS_PER_VARIABLE = 60  # for the Bonferroni correction; a variable has more bounds, but they are correlated


class Bound(NamedTuple):
    variable: str
    is_upper: bool
    threshold: float
    is_absolute: bool = False
    """Whether it bounds the absolute value."""
    is_exact: bool = False
    """Whether no value lies beyond the threshold, as for a flag or a count that is at most 0."""

    def holds(self, columns: Columns) -> NDArray[np.bool_]:
        values = np.abs(columns[self.variable]) if self.is_absolute else columns[self.variable]
        return values <= self.threshold if self.is_upper else values >= self.threshold


def within(region: list[Bound], columns: Columns) -> NDArray[np.bool_]:
    """Tell which states meet every bound. There must be at least one."""
    return np.asarray(np.all([bound.holds(columns) for bound in region], axis=0))


def find_region(inside: Columns, outside: Columns, most: int) -> list[Bound]:
    """Find up to `most` bounds that hold for the states `inside`, and not for those `outside`.

    Each step adds the bound that most raises the covered share of `inside` minus the covered share of `outside`.
    This is the peeling of PRIM (Friedman and Fisher, 1999). A bound that chance could explain is not added.
    """
    sizes = [len(next(iter(columns.values()), [])) for columns in (inside, outside)]
    if not all(sizes):
        return []
    candidates = [bound for name in inside for bound in _candidates(name, inside[name], outside[name])]
    ours, theirs = (np.array([bound.holds(columns) for bound in candidates]) for columns in (inside, outside))
    region: list[Bound] = []
    covered, others = sizes
    while len(region) < most and others:
        kept, left = ours.sum(axis=1), theirs.sum(axis=1)
        gains = (others - left) / sizes[1] - (covered - kept) / sizes[0]
        by_chance = bdtrc(kept - 1, covered, (left + 1) / (others + 1)) * _TESTS_PER_VARIABLE * len(inside)
        gains[(kept < _LEAST_COVERED * sizes[0]) | (by_chance > _FALSE_BOUNDS)] = 0
        if gains[best := int(gains.argmax())] < _LEAST_GAIN:
            break
        region.append(candidates[best])
        ours, theirs = ours & ours[best], theirs & theirs[best]
        covered, others = int(kept[best]), int(left[best])
    return region


def in_words(region: list[Bound]) -> str:
    """Return a clause such as "height is at most 0.1 and angle is at least 0.4 either way"."""
    clauses = []
    for variable, is_absolute in dict.fromkeys((bound.variable, bound.is_absolute) for bound in region):
        own = [bound for bound in region if (bound.variable, bound.is_absolute) == (variable, is_absolute)]
        low = max((bound.threshold for bound in own if not bound.is_upper), default=None)
        high = min((bound.threshold for bound in own if bound.is_upper), default=None)
        if exact := [bound.threshold for bound in own if bound.is_exact or low == high]:
            span = f"{exact[0]:g}"
        elif low is not None and high is not None:
            span = f"between {low:g} and {high:g}"
        else:
            span = f"at least {low:g}" if high is None else f"at most {high:g}"
        clauses.append(f"{variable} is {span}{' either way' * is_absolute}")
    return " and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))


def _candidates(name: str, inside: Floats, outside: Floats) -> list[Bound]:
    """List the bounds to try. Signed ones come first, and so win ties with those on the absolute value."""
    bounds = []
    has_both_signs = min((inside < 0).mean(), (inside > 0).mean()) >= _LEAST_OF_A_SIGN
    for is_absolute in (False, True) if has_both_signs else (False,):
        ours, theirs = (np.abs(values) if is_absolute else values for values in (inside, outside))
        all_values = np.concatenate([ours, theirs])
        thresholds = np.unique(rounded(np.append(quantiles(ours, _LEVELS), quantiles(theirs, _LEVELS)), all_values))
        ends = {True: all_values.min(), False: all_values.max()}
        bounds += [
            Bound(name, is_upper, threshold, is_absolute, bool(threshold == end))
            for threshold in thresholds.tolist()
            for is_upper, end in ends.items()
        ]
    return bounds
