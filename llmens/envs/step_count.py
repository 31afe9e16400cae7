"""Counting the steps that environments take. Every step passes through here, so none escapes a budget."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_REPORT_EVERY = 100


class OutOfStepsError(Exception):
    """A step was asked for, and not taken, when the allowance was spent."""


@dataclass
class StepCount:
    limit: float = math.inf
    played: int = 0
    report: Callable[[int], None] = lambda _: None
    """It is given `played` now and then."""

    @property
    def left(self) -> float:
        return self.limit - self.played

    @contextmanager
    def up_to(self, limit: float) -> Iterator[None]:
        """Lower the limit for a block."""
        before, self.limit = self.limit, min(limit, self.limit)
        try:
            yield
        finally:
            self.limit = before


_count: ContextVar[StepCount | None] = ContextVar("steps", default=None)


@contextmanager
def counting_steps(limit: float | None = None, report: Callable[[int], None] = lambda _: None) -> Iterator[StepCount]:
    """Count the steps of a block, and allow at most `limit`. An enclosing block does not count them again."""
    token = _count.set(count := StepCount(math.inf if limit is None else limit, report=report))
    try:
        yield count
    finally:
        _count.reset(token)


def step_count() -> StepCount:
    """Return the count of the present block. Outside any, steps have no limit."""
    return _count.get() or StepCount()


def count_step() -> None:
    if count := _count.get():
        if count.played >= count.limit:
            raise OutOfStepsError
        count.played += 1
        if count.played % _REPORT_EVERY == 0:
            count.report(count.played)
