"""What a Stable-Baselines3 agent saw in training, worked out from its recorded space and the environment's."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.agents.agent import FileMember
from llmens.agents.readers.foreign_files import how_to_set, unsupported
from llmens.agents.readers.sb3_data import Space, is_image, numbers, space_bounds, space_shape, space_type
from llmens.agents.readers.target_env import OBSERVATION_CURE, WRAPPER_CURE, TargetEnv
from llmens.agents.readers.zoo_config import ZooConfig
from llmens.core.errors import UserError
from llmens.envs.config import comparable_bounds
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import Preprocessor

_ONCE_UNBOUNDED = ("LunarLander", "LunarLanderContinuous", "BipedalWalker", "BipedalWalkerHardcore")
_LANDER_V2_HIGHS = [[reach, reach, 5, 5, math.pi, 5, 1, 1] for reach in (1.5, 90)]


class Inputs(NamedTuple):
    view: Preprocessor
    order: NDArray[np.int64]
    """For each value of the network's input, this holds its position in the preprocessor's flattened output."""


class _Layout(NamedTuple):
    """One way in which the usual wrappers lay out an environment's latest observations, and the bounds that it has."""

    pad: Literal["zeros", "repeat"]
    order: NDArray[np.int64]
    low: NDArray[Any]
    high: NDArray[Any]


def agent_inputs(path: Path, space: Space, member: FileMember, config: ZooConfig, env: TargetEnv) -> Inputs:
    """Refuse an agent whose recorded space is not the environment's, even stacked or flattened, or is ambiguous."""
    shape = space_shape(space)
    if space_type(space) in ("Discrete", "MultiDiscrete"):
        inputs = _one_hot_inputs(path, space, member, env)
    elif env.info.kind == "atari" and is_image(space) and shape[1] == shape[2]:
        inputs = _atari_inputs(path, shape, member, config, env)
    else:
        inputs = _box_inputs(path, space, member, config, env)
    if member.frame_stack not in (None, inputs.view.stack):
        raise UserError(
            f"{path} has the setting frame_stack: {member.frame_stack}, but its input holds {inputs.view.stack} of "
            f"{env.info.name}'s observations. Remove the setting, or use the environment that it was trained on."
        )
    return inputs


def _atari_inputs(path: Path, shape: list[int], member: FileMember, config: ZooConfig, env: TargetEnv) -> Inputs:
    channels, size, _ = shape
    stack = member.frame_stack or config.frame_stack
    if channels % 3 == 0 and config.atari is None and stack != channels:
        raise UserError(
            f"{path} takes images of shape {shape}, which may be {channels} grey frames or {channels // 3} in colour. "
            f"If they are grey, set {how_to_set('frame_stack', channels)}. If they are in colour: {WRAPPER_CURE}."
        )
    max_pool = config.atari is None or config.atari.frame_skip > 1
    view = Preprocessor(kind="grey", stack=channels, pad=member.padding or "zeros", size=size, max_pool=max_pool)
    return Inputs(view, np.arange(math.prod(shape)).reshape(shape))


def _one_hot_inputs(path: Path, space: Space, member: FileMember, env: TargetEnv) -> Inputs:
    if numbers(space.get("start", 0)).any():
        raise unsupported(path, "its observations have a `start` other than 0, which Stable-Baselines3 ignores")
    counts, own = numbers(space.get("nvec", space.get("n"))).astype(int).tolist(), _counts(env.space)
    stack, rest = divmod(sum(counts), math.prod(env.info.shape))
    if rest or env.info.kind != "vector":
        raise _other_shape(path, [sum(counts)], env)
    if counts != own * stack and member.check_bounds:
        raise _other_bounds(path, f"{space_type(space)}({counts})", env)
    return Inputs(Preprocessor(kind="vector", stack=stack, pad=member.padding or "repeat"), np.arange(sum(counts)))


def _counts(space: spaces.Space[Any]) -> list[int]:
    """Give the lengths of the one-hot parts that an observation is flattened into."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return [count for part in parts for count in _counts(part)]
    if isinstance(space, spaces.MultiDiscrete):
        return [int(count) for count in space.nvec.ravel()]
    return [int(space.n)] if isinstance(space, spaces.Discrete) else []


def _box_inputs(path: Path, space: Space, member: FileMember, config: ZooConfig, env: TargetEnv) -> Inputs:
    shape = space_shape(space)
    stack, rest = divmod(math.prod(shape), math.prod(env.info.shape))
    if rest or not stack:
        raise _other_shape(path, shape, env)
    layouts = [
        _channels_first(layout) if is_image(space) and layout.order.ndim == 3 else layout
        for layout in _layouts(env, stack)
    ]
    shaped = [layout for layout in layouts if list(layout.order.shape) == shape]
    if not shaped and stack == 1:  # adding or dropping an axis of length 1 moves no value
        shaped = [one for one in layouts if one.order.squeeze().shape == tuple(size for size in shape if size > 1)]
    if not shaped:
        raise _other_shape(path, shape, env)
    bounded = [layout for layout in shaped if _has_bounds(space, layout, env)]
    is_stated = stack == 1 or member.frame_stack or member.padding or config.frame_stack == stack
    # A multiple of the observation's size is no proof of a stack: Acrobot has three times MountainCar's.
    if not is_stated and (len({one.pad for one in bounded or shaped}) > 1 or (len(shape) == 1 and not bounded)):
        raise UserError(
            f"{_other_shape(path, shape, env)} If it was trained on this one behind VecFrameStack, set "
            f"{how_to_set('frame_stack', stack)}; if behind FrameStackObservation, set `padding: repeat` as well."
        )
    if member.check_bounds and not bounded:
        low, high = (_brief(bound) for bound in space_bounds(space))
        raise _other_bounds(path, f"{space_type(space)}({low}, {high}, {tuple(shape)}, {space['dtype']})", env)
    fitting = bounded or shaped
    layout = next((one for one in fitting if one.pad == (member.padding or "zeros")), fitting[0])
    kind: Literal["vector", "image"] = "vector" if env.info.kind == "vector" else "image"
    pad = member.padding or layout.pad if stack > 1 else "zeros" if kind == "image" else "repeat"
    return Inputs(Preprocessor(kind=kind, stack=stack, pad=pad), layout.order.reshape(shape))


def _layouts(env: TargetEnv, stack: int) -> Iterator[_Layout]:
    """Yield what FlattenObservation, VecFrameStack and FrameStackObservation can make of `stack` observations."""
    box = spaces.flatten_space(env.space)
    assert isinstance(box, spaces.Box)
    shape = env.space.shape if isinstance(env.space, spaces.Box | spaces.MultiBinary) and env.space.shape else box.shape
    frames = np.arange(stack * box.low.size).reshape(stack, *shape)
    if env.info.kind != "vector" and not env.info.channels_first:  # our view of an image is channels first
        frames = frames.reshape(stack, shape[2], *shape[:2]).transpose(0, 2, 3, 1)
    for one_shape in dict.fromkeys([shape, box.shape]):
        order, low, high = frames.reshape(stack, *one_shape), box.low.reshape(one_shape), box.high.reshape(one_shape)
        if stack == 1:
            yield _Layout("zeros", order[0], low, high)
            continue
        for axis in (0, -1) if low.ndim == 3 and has_channels_first(one_shape) else (-1, 0):
            yield _Layout("zeros", np.concatenate(order, axis), low.repeat(stack, axis), high.repeat(stack, axis))
        stacked = order, np.stack([low] * stack), np.stack([high] * stack)
        yield _Layout("repeat", *stacked)
        yield _Layout("repeat", order.ravel(), stacked[1].ravel(), stacked[2].ravel())


def _channels_first(layout: _Layout) -> _Layout:
    """Transpose an image as Stable-Baselines3 does, which is unless its first axis is the shortest."""
    if has_channels_first(layout.order.shape):
        return layout
    return _Layout(layout.pad, *(array.transpose(2, 0, 1) for array in layout[1:]))


def _has_bounds(space: Space, layout: _Layout, env: TargetEnv) -> bool:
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


def _other_shape(path: Path, shape: list[int], env: TargetEnv) -> UserError:
    given = list(env.space.shape or env.info.shape)
    message = (
        f"{path} takes observations of shape {shape}, but {env.info.name} gives shape {given}. Use the environment "
        f"that it was trained on, with the same env_kwargs. If wrappers changed its observations: {OBSERVATION_CURE}."
    )
    if shape == [env.info.shape[0] + 1]:
        message += f" One value more may be the time: set {how_to_set('observation_wrappers', 'TimeFeatureWrapper')}."
    return UserError(message)


def _other_bounds(path: Path, recorded: str, env: TargetEnv) -> UserError:
    return UserError(
        f"{path} was trained on {recorded}, but {env.info.name} gives {' '.join(str(env.space).split()):.300}. The "
        f"bounds or the type differ, as they do behind a wrapper that rescales or normalises. {OBSERVATION_CURE}. "
        f"If the observations themselves are the same, set {how_to_set('check_bounds', False)}."
    )
