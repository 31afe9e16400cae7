"""Which environment to make, and what is known of it without playing."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field, JsonValue

from llmens.core.errors import UserError
from llmens.core.settings import Settings


class EnvConfig(Settings):
    id: str
    kwargs: dict[str, JsonValue] = {}


class EnvInfo(Settings):
    name: str
    """The name that shipped descriptions, rules and labels go by: `MsPacman`, `CartPole`."""
    kind: Literal["vector", "image", "atari"]
    shape: list[int]
    """An observation's shape: [values] once flattened, or [height, width, channels]."""
    actions: int
    space: dict[str, JsonValue]
    """The observation space, as `llmens.envs.config.describe` writes it."""
    renders: bool
    first_action: int = 0
    """Gymnasium's number for our action 0."""
    sticky: float | None = None
    frame_skip: int | None = None
    fire_action: int | None = None
    channels_first: bool = False
    """Whether the environment gives its images as [channels, height, width]. `shape` ends in the channels anyway."""
    observes_frames: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether the frames of a `vector` environment are its observations: a grey screen, or a stack of screens."""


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
    """Build a space that flattens observations as the described one does. Bounds are not kept."""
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
