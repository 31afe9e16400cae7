"""What a Stable-Baselines3 agent saw in training, worked out from its recorded space and the environment's."""

import math
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.agents.agent import FileMember
from llmens.agents.vec_normalize import Statistics
from llmens.core.errors import UserError
from llmens.envs.config import comparable_bounds
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import Preprocessor
from llmens.importers.foreign_files import how_to_set, unsupported
from llmens.importers.layouts import Layout, Order, Part, listed, stack_cure
from llmens.importers.sb3_data import Space, is_image, numbers, space_bounds, space_parts, space_shape, space_type
from llmens.importers.target_env import OBSERVATION_CURE, WRAPPER_CURE, TargetEnv
from llmens.importers.zoo_config import ZooConfig

_ONCE_UNBOUNDED = ("LunarLander", "LunarLanderContinuous", "BipedalWalker", "BipedalWalkerHardcore")
_LANDER_V2_HIGHS = [[reach, reach, 5, 5, math.pi, 5, 1, 1] for reach in (1.5, 90)]


class Input(NamedTuple):
    preprocessor: Preprocessor
    part: Part
    order: Order
    """The values of the network's input."""


def agent_inputs(
    path: Path, space: Space, saved: dict[str, Statistics], member: FileMember, config: ZooConfig, env: TargetEnv
) -> dict[str, Input]:
    """Give the input for each key of a Dict, or under "" for another space.

    Refuse an agent whose recorded space is not the environment's, even stacked or flattened, or is ambiguous. The
    environment may have a Dict's parts in another order, and may have more.
    """
    recorded, inputs = space_parts(space), {}
    keys = env.space.spaces if isinstance(env.space, spaces.Dict) else {}
    if "" not in recorded and not set(recorded) <= set(keys):
        raise UserError(
            f"{path} takes {listed(recorded)}, but {env.info.name} gives {listed(keys)}. Use the environment "
            f"that it was trained on. If wrappers changed its observations: {OBSERVATION_CURE}."
        )
    for key, one in recorded.items():
        own = _declared(keys[key], one, saved.get(key)) if key else env.space
        name, shape = f'"{key}" of {env.info.name}' if key else env.info.name, space_shape(one)
        if env.info.kind == "atari" and is_image(one) and shape[1] == shape[2]:
            inputs[key] = _atari_input(path, shape, member, config)
        else:
            is_one_hot = space_type(one) in ("Discrete", "MultiDiscrete")
            size = int(numbers(one.get("nvec", one.get("n"))).sum()) if is_one_hot else math.prod(shape)
            stack, rest = divmod(size, spaces.flatdim(own))
            if rest or not stack or (is_one_hot and env.info.kind != "vector"):
                raise _other_shape(path, [size] if is_one_hot else shape, name, own)
            whole = Part.whole(env.space, stack)
            part = whole.split()[key]._replace(space=own) if key else whole
            if is_one_hot:
                inputs[key] = _one_hot_input(path, one, part, name, member)
            else:
                inputs[key] = _box_input(path, one, part, name, member, config, env)
        if member.frame_stack not in (None, stack := inputs[key].preprocessor.stack):
            raise UserError(
                f"{path} has the setting frame_stack: {member.frame_stack}, but its input holds {stack} of "
                f"{name}'s observations. Remove the setting, or use the environment that it was trained on."
            )
    return inputs


def _declared(own: spaces.Space[Any], recorded: Space, statistics: Statistics | None) -> spaces.Space[Any]:
    """Give a part's space as VecNormalize passes it on, which is with other bounds if it normalises an image."""
    is_bytes = isinstance(own, spaces.Box) and own.dtype == np.uint8 and len(own.shape) == 3
    if statistics and is_bytes and np.allclose(space_bounds(recorded)[0], -statistics.clip):
        return spaces.Box(-statistics.clip, statistics.clip, own.shape)
    return own


def _atari_input(path: Path, shape: list[int], member: FileMember, config: ZooConfig) -> Input:
    channels, size, _ = shape
    stack = member.frame_stack or config.frame_stack
    if channels % 3 == 0 and config.atari is None and stack != channels:
        raise UserError(
            f"{path} takes images of shape {shape}, which may be {channels} grey frames or {channels // 3} in colour. "
            f"If they are grey, set {how_to_set('frame_stack', channels)}. If they are in colour: {WRAPPER_CURE}."
        )
    max_pool = config.atari is None or config.atari.frame_skip > 1
    preprocessor = Preprocessor(
        kind="grey", stack=channels, pad=member.padding or "zeros", size=size, max_pool=max_pool
    )
    part = Part.whole(spaces.Box(0, 255, (1, size, size), np.uint8), channels)
    return Input(preprocessor, part, part.frames.reshape(shape))


def _one_hot_input(path: Path, space: Space, part: Part, name: str, member: FileMember) -> Input:
    if numbers(space.get("start", 0)).any():
        raise unsupported(path, "its observations have a `start` other than 0, which Stable-Baselines3 ignores")
    counts, stack = numbers(space.get("nvec", space.get("n"))).astype(int).tolist(), len(part.frames)
    if counts != _counts(part.space) * stack and member.check_bounds:
        raise _other_bounds(path, f"{space_type(space)}({counts})", name, part.space)
    pad = member.padding or "repeat" if stack > 1 else "repeat"
    return Input(Preprocessor(kind="vector", stack=stack, pad=pad), part, part.frames.ravel())


def _counts(space: spaces.Space[Any]) -> list[int]:
    """Give the lengths of the one-hot parts that an observation is flattened into."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return [count for part in parts for count in _counts(part)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(count) for count in space.nvec.ravel()]
    return [int(space.n)] if isinstance(space, spaces.Discrete) else []


def _box_input(
    path: Path, space: Space, part: Part, name: str, member: FileMember, config: ZooConfig, env: TargetEnv
) -> Input:
    shape, stack = space_shape(space), len(part.frames)
    layouts = [_channels_first(one) if is_image(space) and one.order.ndim == 3 else one for one in part.layouts()]
    shaped = [layout for layout in layouts if list(layout.order.shape) == shape]
    if not shaped and stack == 1:  # adding or dropping an axis of length 1 moves no value
        shaped = [one for one in layouts if one.order.squeeze().shape == tuple(size for size in shape if size > 1)]
    if not shaped:
        raise _other_shape(path, shape, name, part.space)
    bounded = [layout for layout in shaped if _has_bounds(space, layout, env)]
    is_stated = stack == 1 or member.frame_stack or member.padding or config.frame_stack == stack
    # A multiple of the observation's size is no proof of a stack: Acrobot has three times MountainCar's.
    if not is_stated and (len({one.pad for one in bounded or shaped}) > 1 or (len(shape) == 1 and not bounded)):
        raise UserError(f"{_other_shape(path, shape, name, part.space)} {stack_cure(stack)}")
    if member.check_bounds and not bounded:
        low, high = (_brief(bound) for bound in space_bounds(space))
        raise _other_bounds(
            path, f"{space_type(space)}({low}, {high}, {tuple(shape)}, {space['dtype']})", name, part.space
        )
    fitting = bounded or shaped
    layout = next((one for one in fitting if one.pad == (member.padding or "zeros")), fitting[0])
    kind: Literal["vector", "image"] = "vector" if env.info.kind == "vector" else "image"
    pad = member.padding or layout.pad if stack > 1 else "zeros" if kind == "image" else "repeat"
    return Input(Preprocessor(kind=kind, stack=stack, pad=pad), part, layout.order.reshape(shape))


def _channels_first(layout: Layout) -> Layout:
    """Transpose an image as Stable-Baselines3 does, which is unless its first axis is the shortest."""
    if has_channels_first(layout.order.shape):
        return layout
    return Layout(layout.pad, *(array.transpose(2, 0, 1) for array in layout[1:]))


def _has_bounds(space: Space, layout: Layout, env: TargetEnv) -> bool:
    low, high = space_bounds(space)
    if np.dtype(space["dtype"]).kind != "f" and layout.low.dtype.kind == "f":  # a wrapper rounded the values
        return False
    if _is_close(low, layout.low) and _is_close(high, layout.high):
        return True
    if env.info.name not in _ONCE_UNBOUNDED or high.size != layout.high.size:
        return False
    # Earlier versions gave the same observations, and declared no bounds or others. A wrapper may have added values.
    if "'gym.spaces" in space[":type:"] and (is_open := np.isinf(high) & np.isinf(low)).any():
        return _is_close(high[~is_open], layout.high.ravel()[~is_open])
    size = env.info.shape[0]
    olds = [np.array([*old, 1])[layout.order % size] for old in _LANDER_V2_HIGHS] if size in (8, 9) else []
    return any(_is_close(high, old) for old in olds)


def _is_close(printed: NDArray[np.float64], bounds: NDArray[Any]) -> bool:
    recorded, actual = (comparable_bounds(array).ravel() for array in (printed, bounds))
    if recorded.size == actual.size:
        return np.allclose(recorded, actual, rtol=1e-2, atol=1e-6)
    distinct = np.unique(actual)
    return all(np.isclose(value, distinct, rtol=1e-2, atol=1e-6).any() for value in np.unique(recorded))


def _brief(bounds: NDArray[np.float64]) -> str:
    return f"{bounds[0]:g}" if len(set(bounds)) == 1 else np.array2string(bounds, threshold=10, max_line_width=200)


def _other_shape(path: Path, shape: list[int], name: str, own: spaces.Space[Any]) -> UserError:
    given = list(own.shape or [spaces.flatdim(own)])
    message = (
        f"{path} takes observations of shape {shape}, but {name} gives shape {given}. Use the environment "
        f"that it was trained on, with the same env_kwargs. If wrappers changed its observations: {OBSERVATION_CURE}."
    )
    if shape == [spaces.flatdim(own) + 1]:
        message += f" One value more may be the time: set {how_to_set('observation_wrappers', 'TimeFeatureWrapper')}."
    return UserError(message)


def _other_bounds(path: Path, recorded: str, name: str, own: spaces.Space[Any]) -> UserError:
    return UserError(
        f"{path} was trained on {recorded}, but {name} gives {' '.join(str(own).split()):.300}. The "
        f"bounds or the type differ, as they do behind a wrapper that rescales or normalises. {OBSERVATION_CURE}. "
        f"If the observations themselves are the same, set {how_to_set('check_bounds', False)}."
    )
