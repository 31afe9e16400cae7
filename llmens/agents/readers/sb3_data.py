"""The `data` entry of a Stable-Baselines3 zip: its spaces, last observations and training returns."""

import base64
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.checkpoint import TrainingRecord
from llmens.agents.readers.inert import Inert, as_array, unpickle

Data = dict[str, Any]
Space = dict[str, Any]
"""The readable attributes that Stable-Baselines3 writes beside each pickled space."""


def space_type(space: Space) -> str:
    return str(space[":type:"]).rpartition(".")[2].strip("'>")


def space_shape(space: Space) -> list[int]:
    return [int(size) for size in space.get("_shape", space.get("shape")) or []]


def numbers(printed: object) -> NDArray[np.float64]:
    """Parse an array as NumPy prints it. Of more than 1,000 values only those at the edges are printed."""
    words = re.sub(r"[][]|\.\.\.", " ", str(printed)).replace("True", "1").replace("False", "0").split()
    return np.array(words, np.float64)


def space_bounds(space: Space) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the printed bounds of a Box, or those of a MultiBinary."""
    return numbers(space.get("low", 0)), numbers(space.get("high", 1))


def is_image(space: Space) -> bool:
    """Say whether Stable-Baselines3 takes the space for an image, which it transposes and divides by 255."""
    if space_type(space) != "Box" or len(space_shape(space)) != 3 or space["dtype"] != "uint8":
        return False
    low, high = space_bounds(space)
    return bool((low == 0).all() and (high == 255).all())


def stored_array(data: Data, key: str) -> NDArray[np.float64] | None:
    """Read a pickled array, or give None where there is no readable one."""
    try:
        return as_array(_unpickled(data[key]))
    except Exception:  # a damaged pickle can raise nearly anything
        return None


def training_record(data: Data) -> TrainingRecord:
    """Read the last training episodes, of which there are none unless the environment had a Monitor."""
    try:
        stored = _unpickled(data["ep_info_buffer"])
        episodes = stored.items if isinstance(stored, Inert) else stored
        table = np.array([[as_array(episode[key]).item() for key in "rl"] for episode in episodes]).reshape(-1, 2)
    except Exception:  # a damaged pickle can raise nearly anything
        table = np.empty((0, 2))
    returns, lengths = table[np.isfinite(table).all(axis=1) & (table[:, 1] >= 1)].T
    return TrainingRecord(
        returns=returns,
        lengths=lengths,
        steps=int(data.get("num_timesteps") or 0),
        epsilon=float(data["exploration_rate"]) if isinstance(data.get("exploration_rate"), float) else 0.0,
        run=str(data.get("start_time") or ""),
    )


def _unpickled(value: Any) -> Any:
    return unpickle(base64.b64decode(value[":serialized:"])) if isinstance(value, dict) else value
