"""The `data` entry of a Stable-Baselines3 zip: its spaces, last observations and training returns."""

import base64
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.agents.checkpoint import TrainingRecord
from llmens.agents.inert import Inert, as_array, as_dict, unpickle
from llmens.importers.foreign_files import read_entry

_MAX_DATA_BYTES = 200_000_000  # `data` holds the last observation of every training environment

Data = dict[str, Any]
Space = dict[str, Any]
"""The readable attributes that Stable-Baselines3 writes beside each pickled space."""


def read_data(path: Path) -> Data:
    return dict(json.loads(read_entry(path, "data", _MAX_DATA_BYTES)))


def space_type(space: Space) -> str:
    return str(space[":type:"]).rpartition(".")[2].strip("'>")


def space_shape(space: Space) -> list[int]:
    return [int(size) for size in space.get("_shape", space.get("shape")) or []]


def numbers(printed: object) -> NDArray[np.float64]:
    """Parse an array as NumPy prints it. Of more than 1,000 values only those at the edges are printed."""
    if isinstance(printed, np.ndarray):
        return printed.ravel()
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


def space_parts(space: Space) -> dict[str, Space]:
    """Give the parts of a Dict, in the order in which the network joins them. Any other space is its own part ""."""
    if space_type(space) != "Dict":
        return {"": space}
    try:
        return {key: _attributes(part) for key, part in as_dict(_unpickled(space).state["spaces"]).items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError("the parts of its Dict space cannot be read") from error


def action_space(data: Data) -> spaces.Space[Any] | None:
    """Build the recorded action space, or give None for one that is no Discrete, MultiDiscrete or Box."""
    space = data["action_space"]
    with suppress(Exception):  # the pickle has the bounds in full, and the text beside it has them as they were printed
        space = _attributes(_unpickled(space))
    match space_type(space):
        case "Discrete":
            return spaces.Discrete(int(numbers(space["n"]).item()), start=int(numbers(space.get("start", 0)).item()))
        case "MultiDiscrete":
            counts = numbers(space["nvec"]).astype(int)
            return spaces.MultiDiscrete(counts, start=numbers(space.get("start", 0 * counts)).astype(int))
        case "Box":
            low, high = (bound.reshape(space_shape(space)) for bound in space_bounds(space))
            return spaces.Box(low, high, dtype=np.float64)
    return None


def _attributes(stored: Inert) -> Space:
    """Give a pickled space the form of the readable attributes, with arrays in place of their text."""
    fields = stored.state
    arrays = {key: as_array(fields[key]) for key in ("low", "high", "nvec", "start") if key in fields}
    if stored.name.endswith(".Discrete"):
        arrays["n"] = as_array(fields["n"])
    shape = [int(as_array(size).item()) for size in fields.get("_shape", fields.get("shape")) or []]
    dtype = np.dtype(fields["dtype"].arguments[0]).name if fields.get("dtype") else None
    return {":type:": f"<class '{stored.name}'>", "shape": shape, "dtype": dtype, **arrays}


def stored_array(data: Data, key: str, part: str = "") -> NDArray[np.float64] | None:
    """Read a pickled array, or one `part` of a dict of them. Give None where there is no readable one."""
    try:
        stored = _unpickled(data[key])
        return as_array(as_dict(stored)[part] if part else stored)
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
