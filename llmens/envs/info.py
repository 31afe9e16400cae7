"""The numbers and booleans in the `info` of an episode's steps."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from llmens.core.objective import SUCCESS_KEY
from llmens.envs.failures import PlayError

MAX_KEYS = 32
"""An episode keeps the first so many keys, and besides those `is_success` and the ones that are needed."""
_MAX_DEPTH = 3


class InfoTotals:
    """Each key's total and last value so far. A nested key is joined with dots, as in `episode.r`."""

    def __init__(self, needed: Sequence[str] = ()) -> None:
        self._needed = needed
        self.totals: dict[str, float] = {}
        self.last: dict[str, float] = {}

    def add(self, info: Any) -> dict[str, float]:
        """Take in one step's `info`, and return those of its numbers that are kept."""
        kept = {}
        for key, number in _numbers(info) if info and isinstance(info, dict) else ():
            if not math.isfinite(number):
                if key in self._needed:
                    raise PlayError(f'the environment gave {number} as info["{key}"]. Make it a finite number.')
            elif key in self.totals or len(self.totals) < MAX_KEYS or key in (SUCCESS_KEY, *self._needed):
                self.totals[key] = self.totals.get(key, 0.0) + number
                self.last[key] = kept[key] = number
        return kept

    @property
    def success(self) -> bool | None:
        """The last `is_success` that was reported."""
        return bool(self.last[SUCCESS_KEY]) if SUCCESS_KEY in self.last else None


def _numbers(info: dict[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, float]]:
    """An array counts if it holds one number. A `success` of 0 or 1 stands in for a missing `is_success`."""
    for key, value in info.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.", depth + 1) if depth < _MAX_DEPTH else ()
            continue
        with suppress(ValueError, TypeError, RuntimeError, OverflowError):
            if isinstance(number := value.item() if hasattr(value, "item") else value, int | float):
                yield f"{prefix}{key}", float(number)
                if (prefix, key) == ("", "success") and number in (0, 1) and SUCCESS_KEY not in info:
                    yield SUCCESS_KEY, float(number)
