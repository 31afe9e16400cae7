"""Which values of an environment each input of an ONNX graph takes, and in what arrangement."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.agents.agent import FileMember
from llmens.agents.checkpoint import OnnxInput
from llmens.agents.readers.foreign_files import how_to_set
from llmens.agents.readers.onnx_graph import Declared, GraphStructure
from llmens.agents.readers.sources import AgentFiles, PreprocessingError, other_statistics
from llmens.agents.readers.target_env import TargetEnv
from llmens.agents.readers.vec_normalize import read_statistics
from llmens.core.errors import UserError
from llmens.core.files import Arrays
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import Preprocessor

_MAX_BATCH = 4096
_MAX_STATE_VALUES = 10_000_000

Order = NDArray[np.int64]
"""An arrangement of values, each given as its position in the preprocessor's flattened output."""


class Inputs(NamedTuple):
    view: Preprocessor
    inputs: list[OnnxInput]
    batch: int
    weights: Arrays


class _Part(NamedTuple):
    """An observation, or one part of a Dict or Tuple."""

    space: spaces.Space[Any]
    frames: Order
    """[stack, *shape]: where its values lie in the preprocessor's flattened output, the oldest observation first."""


class _Fit(NamedTuple):
    shape: list[int]
    batch: int
    order: Order
    decoder: NDArray[np.float64] | None = None
    """For an input that takes the integers themselves, the matrix that turns their one-hot codes back into them."""


def onnx_inputs(files: AgentFiles, graph: GraphStructure, member: FileMember, env: TargetEnv) -> Inputs:
    """Give every input its role: a part of the observation, the action mask, or a recurrent state."""
    path, keys = files.agent, {*member.inputs, *(env.space if isinstance(env.space, spaces.Dict) else [])}
    others = [one for one in graph.inputs if one.name not in keys]
    states = {one.name: source for one in others if (source := _state_output(one.name, graph))}
    masks = {one.name: fit for one in others if (fit := _mask_fit(one, env))}
    observed = [one for one in graph.inputs if one.name not in states and one.name not in masks]
    if not observed:
        raise UserError(f"{path} has no input for the observation. Export the policy's network with one.")
    view, whole = _whole(path, observed[0], member, env)
    parts = _assign(path, observed, whole, view, member, env)
    inputs: list[OnnxInput] = []
    view, weights = _with_statistics(files, member, view, whole)
    batches = {fit.batch for fit in masks.values()}
    for index, one in enumerate(graph.inputs):
        if one.name in states:
            shape = [size or 1 for size in one.shape]
            if math.prod(shape) > _MAX_STATE_VALUES:
                raise UserError(f'{path}: its state "{one.name}" has more than {_MAX_STATE_VALUES:,} values.')
            inputs.append(OnnxInput(name=one.name, dtype=one.dtype, shape=shape, role="state", source=states[one.name]))
        elif one.name in masks:
            inputs.append(OnnxInput(name=one.name, dtype=one.dtype, shape=masks[one.name].shape, role="mask"))
        else:
            part, fit = parts[one.name]
            divisor = _divisor(path, one, part, graph, member)
            inputs.append(OnnxInput(name=one.name, dtype=one.dtype, shape=fit.shape, divisor=divisor))
            weights[f"order.{index}"] = fit.order.ravel()
            weights |= {} if fit.decoder is None else {f"decoder.{index}": fit.decoder}
            batches.add(fit.batch)
    if len(batches) > 1 or max(batches) > _MAX_BATCH:
        raise UserError(f"{path} takes batches of {sorted(batches)} observations. Export it with a batch of one.")
    return Inputs(view, inputs, batches.pop(), weights)


def _with_statistics(
    files: AgentFiles, member: FileMember, view: Preprocessor, whole: _Part
) -> tuple[Preprocessor, Arrays]:
    """Return the mean, deviation and clip of each of the view's values, and the view that goes with them."""
    if member.statistics is None and (near := other_statistics(files.agent)):
        raise PreprocessingError(
            f"{files.agent} lies beside the VecNormalize statistics {near[0]}, which an export of a policy leaves out. "
            f"If they are its own, set {how_to_set('statistics', str(near[0]))}. If it needs none, `statistics: none`."
        )
    if not (saved := read_statistics(files.statistics) if files.statistics else {}):
        return view, {}
    mean, std, clip = (np.full(whole.frames.size, value) for value in (0.0, 1.0, 1e300))
    fill, parts = np.zeros(whole.frames[0].size), _split(whole) | {"": whole}
    for key, statistics in saved.items():
        part = parts.get(key)
        if not part or view.kind != "vector" or statistics.mean.size not in (part.frames.size, part.frames[0].size):
            raise UserError(
                f"{files.statistics} does not fit the observations of {files.agent}. Name its own statistics, or "
                "export a graph that normalises the observation itself."
            )
        if statistics.mean.size == part.frames.size:
            places: Order = next(_arrangements(part, view)).ravel()
        else:  # normalising came before stacking, so the stack starts with normalised zeros: the mean observation
            places = part.frames.reshape(view.stack, -1)
            fill[places[0]] = statistics.mean
        mean[places], std[places], clip[places] = statistics.mean, statistics.std, statistics.clip
    view = view.model_copy(update={"fill": tuple(fill.tolist())}) if fill.any() else view
    return view, {"mean": mean, "std": std, "clip": clip}


def _state_output(name: str, graph: GraphStructure) -> str | None:
    """ML-Agents feeds `recurrent_out` back as `recurrent_in`. Any pair of such names is taken likewise.

    ML-Agents' names are tested with graphs that are built alike, and not with its own files.
    """
    source = f"{name.removesuffix('_in')}_out"
    return source if name.endswith("_in") and source in graph.outputs else None


def _mask_fit(declared: Declared, env: TargetEnv) -> _Fit | None:
    if not re.fullmatch(r"(actions?_?)?masks?", declared.name.lower()) or env.info.action_space.kind == "box":
        return None
    return _fit_to(declared, np.arange(env.info.actions))


def _whole(path: Path, first: Declared, member: FileMember, env: TargetEnv) -> tuple[Preprocessor, _Part]:
    """Choose the preprocessor, and say where in its output the whole observation lies.

    A graph records no preprocessing. On Atari, a square grey input gets that of a Stable-Baselines3 agent.
    """
    stack, pad, space = member.frame_stack or 1, member.padding or "zeros", env.space
    if env.info.kind == "atari" and (screen := _square_screen(first)) and (screen[0] != 3 or stack == 3):
        stack, size = screen
        view = Preprocessor(kind="grey", stack=stack, pad=pad, size=size, max_pool=True)
        frames: Order = np.arange(stack * size * size).reshape(stack, size, size, 1)
        return view, _Part(spaces.Box(0, 255, (size, size, 1), np.uint8), frames)
    kind: Literal["vector", "image"] = "vector" if env.info.kind == "vector" else "image"
    frames = np.arange(stack * math.prod(env.info.shape)).reshape(stack, -1)
    if kind == "image" and not env.info.channels_first:  # our view of an image is channels first
        height, width, channels = env.info.shape
        frames = frames.reshape(stack, channels, height, width).transpose(0, 2, 3, 1)
    return Preprocessor(kind=kind, stack=stack, pad=pad), _Part(space, _shaped(frames, space))


def _square_screen(declared: Declared) -> tuple[int, int] | None:
    """Return the channels and the side of a square image, whose channels come first or last."""
    if len(shape := [size or 0 for size in declared.shape[-3:]]) < 3 or not all(shape):
        return None
    channels, height, width = shape if has_channels_first(shape) else (shape[2], *shape[:2])
    return (channels, height) if height == width else None


def _shaped(frames: Order, space: spaces.Space[Any]) -> Order:
    return frames.reshape(len(frames), *space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else frames


def _split(whole: _Part) -> dict[str, _Part]:
    space = whole.space
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {}
    parts, start = {}, 0
    for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        end = start + spaces.flatdim(part)
        parts[str(key)], start = _Part(part, _shaped(whole.frames[:, start:end], part)), end
    return parts


def _assign(
    path: Path, observed: list[Declared], whole: _Part, view: Preprocessor, member: FileMember, env: TargetEnv
) -> dict[str, tuple[_Part, _Fit]]:
    """Match inputs to the observation's parts by the setting `inputs`, by name, or by a shape that only one has."""
    parts, names = _split(whole), [one.name for one in observed]
    if any(name not in names or key not in parts for name, key in member.inputs.items()):
        raise UserError(
            f"{path}: the setting `inputs` should map some of its inputs, {names}, to parts of the observation, "
            f"{list(parts)}, and is {member.inputs}."
        )
    keys = {name: key for name in names for key in parts if re.fullmatch(rf"(.+[_./:])?{re.escape(key)}", name)}
    if isinstance(whole.space, spaces.Tuple):  # a number in a name may be the exporter's own
        keys = {name: key for name, key in keys.items() if name == f"obs_{key}"}
    keys |= {name: name for name in names if name in parts} | member.inputs
    assigned = {}
    for one in observed:
        if one.name in keys:
            options = {keys[one.name]: parts[keys[one.name]]}
        elif len(observed) == 1:
            options = {"": whole}
        else:
            options = {key: part for key, part in parts.items() if key not in keys.values()}
        fits = [(part, fit) for part in options.values() if (fit := _fit(one, part, view))]
        if len(fits) != 1:
            raise _unassigned(path, one, len(observed), [*parts], whole, env)
        assigned[one.name] = fits[0]
    unnamed = [id(part) for name, (part, _) in assigned.items() if name not in keys]
    if len(set(unnamed)) < len(unnamed):
        raise _unassigned(path, observed[-1], len(observed), [*parts], whole, env)
    return assigned


def _unassigned(path: Path, one: Declared, count: int, keys: list[str], whole: _Part, env: TargetEnv) -> UserError:
    problem = f'{path} has the input "{one.name}" of shape {[size or "any" for size in one.shape]}'
    gives = f"{env.info.name} gives {' '.join(str(env.space).split()):.300}"
    if count > 1 and not keys:
        return UserError(
            f"{problem} among {count} inputs, but {gives}. Beside the observation, a graph may take only "
            "`action_masks`, and a state NAME_in that it gives back as NAME_out. Export it with those names."
        )
    cure = "Use the environment that it was trained on, with the same wrappers."
    stack, rest = divmod(math.prod(size or 1 for size in one.shape[1:]), whole.frames[0].size)
    if stack > 1 and not rest:
        cure += (
            f" If it was trained on this one behind VecFrameStack, set {how_to_set('frame_stack', stack)}; "
            "if behind FrameStackObservation, set `padding: repeat` as well."
        )
    if keys:
        cure += f' Or say which part each input takes, as in `inputs: {{"{one.name}": "{keys[0]}"}}`.'
    return UserError(f"{problem}, and it is not clear what that takes: {gives}. {cure}")


def _fit(declared: Declared, part: _Part, view: Preprocessor) -> _Fit | None:
    if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete) and view.stack == 1:
        counts = np.ravel(part.space.n if isinstance(part.space, spaces.Discrete) else part.space.nvec)
        if fit := _fit_to(declared, np.arange(len(counts))):
            decoder = np.repeat(np.eye(len(counts)), counts, axis=0)
            starts = np.ravel(part.space.start)
            integers = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
            return _Fit(fit.shape, fit.batch, part.frames[0], decoder * integers[:, None])
    return next(filter(None, (_fit_to(declared, order) for order in _arrangements(part, view))), None)


def _arrangements(part: _Part, view: Preprocessor) -> Iterator[Order]:
    """Yield the latest observations as VecFrameStack or FrameStackObservation joins them, also transposed or flat."""
    frames = part.frames
    is_first = _is_image(part.space) and has_channels_first(frames.shape[1:])
    joined = np.concatenate(list(frames if frames.ndim > 1 else frames[:, None]), axis=0 if is_first else -1)
    if view.pad == "repeat":
        yield from (frames, frames.ravel())
    yield joined
    if _is_image(part.space):
        yield joined.transpose(1, 2, 0) if is_first else joined.transpose(2, 0, 1)
    yield joined.ravel()


def _fit_to(declared: Declared, order: Order) -> _Fit | None:
    """Fit an arrangement to an input, with a batch axis or without. Axes of length 1 move no value."""
    for has_batch in (True, False)[not declared.shape :]:
        first, rest = [declared.shape[0] or 1] if has_batch else [], declared.shape[has_batch:]
        if len(rest) == order.ndim and all(size in (None, own) for size, own in zip(rest, order.shape, strict=True)):
            return _Fit([*first, *order.shape], math.prod(first), order)
        if [size for size in rest if size not in (None, 1)] == [size for size in order.shape if size > 1]:
            return _Fit([*first, *(size or 1 for size in rest)], math.prod(first), order)
    return None


def _is_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def _divisor(path: Path, declared: Declared, part: _Part, graph: GraphStructure, member: FileMember) -> float:
    """Decide whether an input of floats takes an image's bytes as they are, or divided by 255."""
    space, takes_floats = part.space, np.dtype(declared.dtype).kind == "f"
    if not isinstance(space, spaces.Box):
        return 1.0
    if not takes_floats and space.dtype.kind == "f":
        raise UserError(
            f'{path} takes {declared.dtype} at its input "{declared.name}", but the environment gives {space.dtype}. '
            "Use the environment that it was trained on, with the same wrappers."
        )
    if not (takes_floats and space.dtype == np.uint8 and len(space.shape) > 1 and (space.high == 255).all()):
        return 1.0
    if member.pixel_range is None and not graph.divides_by_255(declared.name):
        raise UserError(
            f'{path} takes an image of floats at its input "{declared.name}", and does not show their range. If it '
            f"takes pixels from 0 to 1, set {how_to_set('pixel_range', 1)}; if from 0 to 255, `pixel_range: 255`."
        )
    return 255 / (member.pixel_range or 255)
