"""Errors for a user's environment or function that fails during play."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.core.errors import UserError


class PlayError(UserError):
    """An environment or an agent failed in the middle of play. `playing` adds which method that was."""


@contextmanager
def playing(method: str) -> Iterator[None]:
    """Name the method, or the job, in any `PlayError` from the block."""
    try:
        yield
    except PlayError as error:
        raise UserError(f"{error}\nWhile playing: {method}") from error.__cause__


def refuse_nan(observations: NDArray[Any], env_name: str, network: str) -> None:
    """Stop before a network is given NaN, from which it would choose an arbitrary action without complaint."""
    if observations.dtype.kind == "f" and np.isnan(observations).any():
        place = np.argwhere(np.isnan(observations))[0, -1]
        raise PlayError(
            f'the environment "{env_name}" gave an observation with NaN at index {place}, which {network} cannot take. '
            "Make it give numbers, for example with gymnasium.wrappers.TransformObservation and numpy.nan_to_num."
        )
