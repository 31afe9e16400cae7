"""Keeping a user's `warnings.filterwarnings("error")` to their environment.

Such a filter holds for the whole process, so a deprecation in any of our dependencies would stop the run. A filter of
ours, the shield, is put before it and ignores all warnings. It is lifted while the environment runs, since an
environment may rely on catching a warning as an exception.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_SHIELD = ("ignore", re.compile("|llmens"), Warning, None, 0)  # the pattern matches any message, and marks it as ours


def raise_shield() -> None:
    """Ignore warnings from now on, if they would be errors. Call it after the user's code may have added a filter."""
    if any(action == "error" and kind.__module__ == "builtins" for action, _, kind, _, _ in warnings.filters):
        _lift()
        _filters().insert(0, _SHIELD)


@contextmanager
def shielded() -> Iterator[None]:
    """Raise the shield for a block, or for a call of the function that this decorates."""
    was_raised = _SHIELD in warnings.filters
    raise_shield()
    try:
        yield
    finally:
        if not was_raised:
            _lift()


def call_unshielded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not _lift():
        return function(*args, **kwargs)
    try:
        return function(*args, **kwargs)
    finally:
        _filters().insert(0, _SHIELD)


def _lift() -> bool:
    if is_raised := _SHIELD in warnings.filters:
        with suppress(ValueError):  # another thread was first
            _filters().remove(_SHIELD)
    return is_raised


def _filters() -> Any:
    return warnings.filters
