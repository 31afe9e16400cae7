"""How each variable responds to the actions, as sparse linear models of its change from one step to the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from llmens.envs.actions import ActionSpace, MultiDiscreteActions
from llmens.envs.preprocessing import LARGEST_VALUE
from llmens.rules.formula import Floats, Variable, Variables

_MOST_TERMS = 4
_LEAST_GAIN = 0.02  # of a change's variance: a term that explains less is left out
_MOST_NAMED_CHOICES = 5  # a part of a discrete action with more choices counts as a number
_OUTLIER = 8  # a change of so many times the usual large one is a jump, as when a clock wraps round


class Trace(NamedTuple):
    """One episode, with the state before each action."""

    states: Floats
    """[steps, fields]."""
    actions: Floats
    """[steps, values], as the environment takes them."""
    rewards: Floats


class Response(NamedTuple):
    terms: dict[str, float]
    """The weight of each variable or action."""
    offset: float
    explained: float
    """The share of the change's variance that the terms explain."""


def responses(traces: Sequence[Trace], variables: Sequence[Variable], space: ActionSpace) -> dict[str, Response]:
    """Return the response of each variable that changes within episodes."""
    if not (traces := [one for one in traces if len(one.states) > 1]):
        return {}
    parsed = Variables(variables, traces[0].states.shape[1])
    before = parsed.by_name(np.concatenate([one.states[:-1] for one in traces]))
    after = parsed.by_name(np.concatenate([one.states[1:] for one in traces]))
    inputs = _action_columns(np.concatenate([one.actions[:-1] for one in traces]), space) | before
    inputs = {
        name: column for name, column in inputs.items() if (np.abs(column) < LARGEST_VALUE).all() and np.ptp(column)
    }
    changes = {name: after[name] - before[name] for name in before if name in inputs}
    return {
        name: _fit(own, inputs) for name, own in changes.items() if own.any() and (np.abs(own) < LARGEST_VALUE).all()
    }


def _action_columns(actions: Floats, space: ActionSpace) -> dict[str, Floats]:
    columns: dict[str, Floats] = {}
    for place, values in enumerate(actions.T):
        name = f"action[{place}]" if actions.shape[1] > 1 else "action"
        if isinstance(space, MultiDiscreteActions) and space.counts[place] <= _MOST_NAMED_CHOICES:
            columns |= {f"({name} == {choice:g})": 1.0 * (values == choice) for choice in np.unique(values)[::-1]}
        else:
            columns[name] = values
    return columns


def _fit(change: Floats, inputs: Mapping[str, Floats]) -> Response:
    """Forward selection: add the input that explains most of what is left, for as long as that is enough."""
    rows = np.abs(change) <= (_OUTLIER * np.quantile(np.abs(change), 0.9) or np.inf)
    names, points, change = list(inputs), np.column_stack(list(inputs.values()))[rows], change[rows]
    others, left, chosen = points - points.mean(axis=0), change - change.mean(), list[int]()
    variance, floors = left @ left, 1e-9 * (others**2).sum(axis=0) + 1e-300
    if variance <= 1e-10 * (change @ change):
        return Response({}, float(change.mean()), 1.0)
    while len(chosen) < _MOST_TERMS:
        sizes = (others**2).sum(axis=0)
        gains = np.where(sizes > floors, (left @ others) ** 2 / np.maximum(sizes, floors), 0) / variance
        if gains[best := int(gains.round(6).argmax())] < _LEAST_GAIN:
            break
        unit = others[:, best] / np.sqrt(sizes[best])
        left, others = left - unit * (unit @ left), others - np.outer(unit, unit @ others)
        chosen.append(best)
    *weights, offset = np.linalg.lstsq(np.column_stack([points[:, chosen], np.ones(len(change))]), change)[0].tolist()
    offset = offset if abs(offset) > _LEAST_GAIN * change.std() else 0.0
    terms = {names[place]: weight for place, weight in zip(chosen, weights, strict=True)}
    return Response(terms, offset, float(1 - left @ left / variance))
