"""Which environment to make, and what is known of it without playing."""

import json
from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator, BeforeValidator, JsonValue

from llmens.core.errors import UserError
from llmens.core.settings import Settings, omitted
from llmens.envs.actions import ActionSpace, DiscreteActions, build_actions
from llmens.envs.images import has_channels_first, is_image
from llmens.envs.wrappers import parse_wrapper

MAX_CONDITIONS = 32
_LARGEST_VECTOR = 4_096
_FIXED_SIZE = (spaces.Box, spaces.MultiBinary, spaces.Discrete, spaces.MultiDiscrete, spaces.Tuple, spaces.Dict)

Kwargs = dict[str, JsonValue]


def condition_index(seed: int, count: int) -> int:
    """Return the condition of the episode with this seed. A phase's seeds are consecutive, so conditions take turns."""
    return seed % count


def _name_conditions(given: Any) -> Any:
    """Name each condition of a list after its arguments. A condition without a value has no arguments."""
    if isinstance(given, Mapping):
        return {str(name): {} if kwargs is None else kwargs for name, kwargs in given.items()}
    if not isinstance(given, list | tuple) or not all(isinstance(kwargs, Mapping) for kwargs in given):
        raise ValueError(
            "should be a list of env_kwargs, as in [{gravity: -5}, {gravity: -11}], or give each a name, as in "
            f"{{light: {{gravity: -5}}, heavy: {{gravity: -11}}}}, not {given!r:.80}."
        )
    names = [", ".join(f"{key}={value}" for key, value in kwargs.items()) or "default" for kwargs in given]
    if len(set(names)) < len(names):
        raise ValueError("a condition is listed twice. To play one more often, give it twice under different names.")
    return dict(zip(names, given, strict=True))


def _limit_conditions(conditions: dict[str, Kwargs]) -> dict[str, Kwargs]:
    if len(conditions) > MAX_CONDITIONS:
        raise ValueError(
            f"{len(conditions)} conditions are more than the limit of {MAX_CONDITIONS}. For more variety, let the "
            "environment draw its settings in reset()."
        )
    return conditions


NamedConditions = Annotated[dict[str, Kwargs], BeforeValidator(_name_conditions), AfterValidator(_limit_conditions)]
"""Conditions as a user gives them: a list of `env_kwargs`, or a name for each."""


class Condition(Settings):
    name: str
    kwargs: Kwargs
    """The arguments that are added to the environment's own, or replace them."""


class EnvConfig(Settings):
    id: str
    """A Gymnasium id, `module:Name-v0`, or a factory as `module:name`."""
    kwargs: dict[str, JsonValue] = {}
    wrappers: list[str] = omitted([])
    """The wrappers from the inside out, as `llmens.envs.wrappers.parse_wrapper` reads them."""
    conditions: list[Condition] = omitted([])
    """Each episode is played under one of these, which `condition_index` picks."""

    def under(self, kwargs: Kwargs) -> "EnvConfig":
        """Return this environment with further arguments, and without conditions."""
        return EnvConfig(id=self.id, kwargs=self.kwargs | kwargs, wrappers=self.wrappers)

    def with_conditions(self, conditions: Mapping[str, Kwargs]) -> "EnvConfig":
        listed = [Condition(name=name, kwargs=kwargs) for name, kwargs in conditions.items()]
        return self.model_copy(update={"conditions": listed})

    @property
    def variants(self) -> list["EnvConfig"]:
        """The environment under each of its conditions, or itself if it has none."""
        return [self.under(condition.kwargs) for condition in self.conditions] or [self]

    @property
    def references(self) -> list[str]:
        """The id and each wrapper's `module:Class`, which name all the code that makes the environment."""
        return [self.id, *(parse_wrapper(wrapper).reference for wrapper in self.wrappers)]


class EnvInfo(Settings):
    name: str
    """The name that shipped descriptions, rules and labels go by: `MsPacman`, `CartPole`."""
    kind: Literal["vector", "image", "atari"]
    shape: list[int]
    """An observation's shape: [values] once flattened, or [height, width, channels]."""
    actions: int
    """The width of an agent's output, which is `action_space.size`."""
    space: dict[str, JsonValue]
    """The observation space, as `llmens.envs.config.describe` writes it."""
    renders: bool
    first_action: int = 0
    """Gymnasium's number for our action 0."""
    sticky: float | None = None
    """On Atari, the probability that the emulator repeats the last action."""
    frame_skip: int | None = None
    fire_action: int | None = None
    channels_first: bool = False
    """Whether the environment gives its images as [channels, height, width]. `shape` ends in the channels anyway."""
    observes_frames: bool = omitted(False)
    """Whether the frames of a `vector` environment are its observations: a grey screen, or a stack of screens."""
    vector_actions: dict[str, JsonValue] | None = omitted(None)
    """A `Box` or `MultiDiscrete` action space, as `describe_actions` writes it."""
    masked: bool = omitted(False)
    """Whether the environment says which actions are allowed."""

    @property
    def is_small_vector(self) -> bool:
        """A larger vector, such as a flattened screen, is stored and learnt from as images are."""
        return self.kind == "vector" and self.shape[0] <= _LARGEST_VECTOR

    @property
    def action_space(self) -> ActionSpace:
        description = json.dumps(self.vector_actions) if self.vector_actions else None
        return _action_space(self.actions, self.first_action, description)


@cache
def _action_space(count: int, start: int, description: str | None) -> ActionSpace:
    return build_actions(json.loads(description)) if description else DiscreteActions(count, start)


def observation_fields(space: spaces.Space[Any]) -> dict[str, Any]:
    """Return the fields of `EnvInfo` that follow from the observation space."""
    described = describe(space)
    shape = described["shape"] if is_image(space) else [int(spaces.flatdim(rebuild(described)))]
    channels_first = is_image(space) and has_channels_first(shape)
    return {
        "kind": "image" if is_image(space) else "vector",
        "shape": [*shape[1:], shape[0]] if channels_first else shape,
        "channels_first": channels_first,
        "space": described,
    }


def comparable_bounds(bounds: ArrayLike) -> NDArray[np.float64]:
    """Give all infinite bounds one finite size. gym wrote the largest float32 where Gymnasium writes infinity."""
    return np.array(bounds, np.float64).clip(-1e30, 1e30)


def describe(space: spaces.Space[Any], *, with_bounds: bool = False) -> dict[str, Any]:
    """Describe an observation space as JSON. The bounds and type of a `Box` are left out unless asked for.

    The parts of a `Dict` that have no fixed size, such as text, are only named. Networks do not see them.
    """
    of_part = partial(describe, with_bounds=with_bounds)
    match space:
        case spaces.Box() if with_bounds:
            low, high = (one.flat[0] if (one == one.flat[0]).all() else one for one in (space.low, space.high))
            return describe(space) | {"low": low.tolist(), "high": high.tolist(), "dtype": space.dtype.name}
        case spaces.Box() | spaces.MultiBinary():
            return {"type": "box", "shape": list(space.shape)}
        case spaces.Discrete():
            return {"type": "discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.Tuple():
            return {"type": "tuple", "parts": [of_part(part) for part in space.spaces]}
        case spaces.Dict():
            parts = [[key, of_part(part)] for key, part in space.spaces.items() if isinstance(part, _FIXED_SIZE)]
            unread = [key for key, part in space.spaces.items() if not isinstance(part, _FIXED_SIZE)]
            if parts:
                return {"type": "dict", "parts": parts} | ({"unread": unread} if unread else {})
    raise UserError(
        f"observations of {space!s:.100} have no fixed size. Turn them into a Box, or into a Dict that has one, with a "
        "gymnasium.ObservationWrapper."
    )


def rebuild(description: dict[str, Any], *, with_bounds: bool = False) -> spaces.Space[Any]:
    """Build a space that flattens observations as the described one does. Pass `with_bounds` as to `describe`."""
    of_part = partial(rebuild, with_bounds=with_bounds)
    match description["type"]:
        case "box" if with_bounds and "dtype" not in description:
            return spaces.MultiBinary(description["shape"])
        case "box" if with_bounds:
            shape, dtype = description["shape"], description["dtype"]
            low, high = (np.full(shape, description[key], dtype) for key in ("low", "high"))
            return spaces.Box(low, high, dtype=dtype)
        case "box":
            return spaces.Box(-np.inf, np.inf, tuple(description["shape"]), np.float64)
        case "discrete":
            return spaces.Discrete(description["n"], start=description["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(description["n"], start=description["start"])
        case "tuple":
            return spaces.Tuple([of_part(part) for part in description["parts"]])
    return spaces.Dict([(key, of_part(part)) for key, part in description["parts"]])
