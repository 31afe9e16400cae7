"""The functions whose source a controller's Python file includes. Each gives what `rules/` gives, for one number."""

import math
from collections.abc import Callable


def finite_or_nan(function: Callable[..., float], *arguments: float) -> float:
    try:
        value = function(*arguments)
    except (ValueError, OverflowError):
        return math.nan
    return value if math.isfinite(value) else math.nan


def divide(a: float, b: float) -> float:
    return a / b if b else math.nan


def floor_divide(a: float, b: float) -> float:
    return a // b if b else math.nan


def remainder(a: float, b: float) -> float:
    return a % b if b else math.nan


def power(a: float, b: float) -> float:
    return finite_or_nan(math.pow, a, b)


def exp(a: float) -> float:
    return finite_or_nan(math.exp, a)


def sin(a: float) -> float:
    return finite_or_nan(math.sin, a)


def cos(a: float) -> float:
    return finite_or_nan(math.cos, a)


def atan2(y: float, x: float) -> float:
    return math.atan2(y + 0.0, x + 0.0)


def sqrt(a: float) -> float:
    return math.sqrt(a) if a >= 0 else math.nan


def sign(a: float) -> float:
    return a if math.isnan(a) else float((a > 0) - (a < 0))


def minimum(*terms: float) -> float:
    return math.nan if any(map(math.isnan, terms)) else min(terms)


def maximum(*terms: float) -> float:
    return math.nan if any(map(math.isnan, terms)) else max(terms)


def clip(a: float, low: float, high: float) -> float:
    return minimum(maximum(a, low), high)


def bounded(value: float, low: float = -math.inf, high: float = math.inf) -> float:
    """NaN counts as 0."""
    return float(min(max(0.0 if math.isnan(value) else value, low, -1e15), high, 1e15))


def allowed(action_masks: list[bool] | None, first: int, end: int, start: int) -> dict[int, int]:
    """Map each action that may be taken to its place among the choices."""
    return {start + place: place for place in range(end - first) if action_masks is None or action_masks[first + place]}


def nearest(value: float, actions: dict[int, int]) -> int:
    return min(actions, key=lambda action: abs(action - math.floor(bounded(value) + 0.5)))


def best(scores: list[float], actions: dict[int, int]) -> int:
    return max(actions, key=lambda action: bounded(scores[actions[action]]))
