"""Failures of a user's environment or function, told in a few lines."""

import sysconfig
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.core.errors import UserError

USER_FAILURES = (Exception, SystemExit)
"""What is caught around a user's code. Some simulators call `sys.exit` when they fail."""

_OUR_FOLDER = Path(__file__).parents[1]
_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class PlayError(UserError):
    """An environment or an agent failed in the middle of play. `playing` adds which method that was."""


@contextmanager
def playing(method: str) -> Iterator[None]:
    """Name the method, or the job, in any `PlayError` from the block."""
    try:
        yield
    except PlayError as error:
        raise UserError(f"{error}\nWhile playing: {method}") from error.__cause__


def describe_exception(error: BaseException) -> str:
    """Give the type and the start of the message, and below them the last line of the user's own code that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    frames_not_ours = [frame for frame in frames if not Path(frame.filename).is_relative_to(_OUR_FOLDER)]
    users = [frame for frame in frames_not_ours if not _in_library(frame.filename)]
    text = f"{type(error).__name__}: {textwrap.shorten(str(error), 300, placeholder=' ...')}".removesuffix(": ")
    for frame in (users or frames_not_ours)[-1:]:
        text += f"\n  at {frame.filename}, line {frame.lineno}, in {frame.name}"
    return text


def _in_library(filename: str) -> bool:
    """Frozen modules and compiled extensions name sources that are not on this machine."""
    return (
        filename.startswith("<frozen")
        or filename.endswith(".pyx")
        or any(Path(filename).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
    )


def refuse_nan(observations: NDArray[Any], env_name: str, network: str) -> None:
    """Stop before a network is given NaN, from which it would choose an arbitrary action without complaint."""
    if observations.dtype.kind == "f" and np.isnan(observations).any():
        place = np.argwhere(np.isnan(observations))[0, -1]
        raise PlayError(
            f'the environment "{env_name}" gave an observation with NaN at index {place}, which {network} cannot take. '
            "Make it give numbers, for example with gymnasium.wrappers.TransformObservation and numpy.nan_to_num."
        )
