"""Observation spaces as JSON, so that an exported ensemble can read observations without the environment."""

from typing import Any

import numpy as np
from gymnasium import spaces

from llmens.errors import UserError


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return {"type": "box", "shape": list(space.shape)}
        case spaces.Discrete():
            return {"type": "discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.Tuple():
            return {"type": "tuple", "parts": [describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "dict", "parts": [[key, describe(part)] for key, part in space.spaces.items()]}
    raise UserError(f"observations of type {type(space).__name__} have no fixed size. Wrap them into a Box.")


def rebuild(description: dict[str, Any]) -> spaces.Space[Any]:
    """A space that flattens observations as the described one does. Bounds are not kept."""
    match description["type"]:
        case "box":
            return spaces.Box(-np.inf, np.inf, tuple(description["shape"]), np.float64)
        case "discrete":
            return spaces.Discrete(description["n"], start=description["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(description["n"], start=description["start"])
        case "tuple":
            return spaces.Tuple([rebuild(part) for part in description["parts"]])
    return spaces.Dict([(key, rebuild(part)) for key, part in description["parts"]])
