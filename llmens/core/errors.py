"""Errors that the user can put right."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """An error that names a cause and its cure. The command line prints it without a traceback and exits 2."""


@contextmanager
def error_prefix(prefix: str, caught: type[Exception] = UserError) -> Iterator[None]:
    """Raise an error of the block as a `UserError` whose message starts with `prefix`, such as its file or key."""
    try:
        yield
    except caught as error:
        raise UserError(f"{prefix}: {error}") from error.__cause__


def did_you_mean(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid choice, or lists them when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    few = len(by_folded) <= 30
    if nearest := get_close_matches(wrong.casefold(), by_folded, n=1, cutoff=0.6 if few else 0):
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "There are none."


def without_backticks(text: str) -> str:
    """Unmark the `code` in a message, for a terminal. A command of several words is put in quotes."""
    return re.sub(r"`([^`]+)`", lambda found: f'"{found[1]}"' if " " in found[1] else found[1], text)
