"""Which values of an environment each input of an ONNX graph takes, and in what arrangement."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.agents.agent import FileMember
from llmens.agents.checkpoint import Checkpoint, OnnxInput, OnnxInterface, imported_spec
from llmens.agents.vec_normalize import read_statistics
from llmens.core.errors import UserError
from llmens.core.files import Arrays
from llmens.core.settings import parse
from llmens.core.typed_files import parse_yaml
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import Preprocessor
from llmens.importers.foreign_files import how_to_set, unsupported
from llmens.importers.layouts import Order, Part, place_statistics, stack_cure
from llmens.importers.nearby_statistics import named_statistics, statistics_beside
from llmens.importers.onnx_graph import Declared, GraphStructure
from llmens.importers.sources import AgentFiles, PreprocessingError
from llmens.importers.target_env import TargetEnv

_MAX_BATCH = 4096
_MAX_STATE_VALUES = 10_000_000


class _Fit(NamedTuple):
    shape: list[int]
    batch: int
    order: Order
    decoder: NDArray[np.float64] | None = None
    """For an input that takes the integers themselves, the matrix that turns their one-hot codes back into them."""


def provisional_checkpoint(files: AgentFiles, graph: GraphStructure, member: FileMember, env: TargetEnv) -> Checkpoint:
    """Give every input its role: a part of the observation, the action mask, or a recurrent state.

    The checkpoint's graph can be run, and its output is still to be chosen.
    """
    path, keys = files.agent, {*member.inputs, *(env.space if isinstance(env.space, spaces.Dict) else [])}
    others = [one for one in graph.inputs if one.name not in keys]
    states = {one.name: source for one in others if (source := _state_output(one.name, graph))}
    masks = {one.name: fit for one in others if (fit := _mask_fit(one, env))}
    observed = [one for one in graph.inputs if one.name not in states and one.name not in masks]
    if not observed:
        raise UserError(f"{path} has no input for the observation. Export the policy's network with one.")
    if graph.is_rllib and "seq_lens" in [one.name for one in observed]:
        raise unsupported(path, "RLlib exports a recurrent model for whole batches of training, and not for one step")
    preprocessor, whole = _whole(path, graph, observed[0], member, env)
    parts = _assign(path, observed, whole, preprocessor, member, env)
    inputs: list[OnnxInput] = []
    preprocessor, weights = _with_statistics(files, graph, member, preprocessor, whole)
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
    spec = imported_spec(env.info, "values", preprocessor, "onnx")
    interface = OnnxInterface(inputs=inputs, batch=batches.pop(), output="", meaning="choice")
    return Checkpoint(spec, [], weights | {"model": graph.content()}, onnx=interface)


def _with_statistics(
    files: AgentFiles, graph: GraphStructure, member: FileMember, preprocessor: Preprocessor, whole: Part
) -> tuple[Preprocessor, Arrays]:
    path, is_open = files.agent, member.statistics is None and not graph.is_ours
    if is_open and (near := named_statistics(path) or statistics_beside(path)):
        raise PreprocessingError(
            f"{path} lies near the VecNormalize statistics {near[0]}, which an export of a policy leaves out. "
            f"If they are its own, set {how_to_set('statistics', str(near[0]))}. If it needs none, `statistics: none`."
        )
    if not (saved := read_statistics(files.statistics) if files.statistics else {}):
        return preprocessor, {}
    if preprocessor.kind != "vector":
        raise UserError(
            f"{path} takes images, to which statistics are not applied. Export a graph that normalises them."
        )
    orders = {key: (part, next(_orders(part, preprocessor))) for key, part in (whole.split() | {"": whole}).items()}
    return place_statistics(path, saved, orders, preprocessor, whole.frames.size)


def _state_output(name: str, graph: GraphStructure) -> str | None:
    """ML-Agents feeds `recurrent_out` back as `recurrent_in`. Any pair of such names is taken likewise."""
    source = re.sub(r"_in(s?(_\d+)?)$", r"_out\1", name)
    return source if source != name and source in graph.outputs else None


def _mask_fit(declared: Declared, env: TargetEnv) -> _Fit | None:
    if not re.fullmatch(r"(actions?_?)?masks?", declared.name.lower()) or env.info.action_space.kind == "box":
        return None
    return _fit_to(declared, np.arange(env.info.actions))


def _whole(
    path: Path, graph: GraphStructure, first: Declared, member: FileMember, env: TargetEnv
) -> tuple[Preprocessor, Part]:
    """Choose the preprocessor. On Atari, a square grey input gets that of a Stable-Baselines3 agent."""
    if graph.history and (own := parse(Preprocessor, parse_yaml(graph.history, str(path)), str(path))).kind != "grey":
        return own, Part.whole(env.space, own.stack)
    stack, pad = member.frame_stack or 1, member.padding or "zeros"
    if env.info.kind == "atari" and len(shape := [size or 0 for size in first.shape[-3:]]) == 3 and all(shape):
        channels, height, width = shape if has_channels_first(shape) else (shape[2], *shape[:2])
        if height == width and (channels != 3 or stack == 3):
            preprocessor = Preprocessor(kind="grey", stack=channels, pad=pad, size=height, max_pool=True)
            return preprocessor, Part.whole(spaces.Box(0, 255, (height, width, 1), np.uint8), channels)
    kind: Literal["vector", "image"] = "vector" if env.info.kind == "vector" else "image"
    return Preprocessor(kind=kind, stack=stack, pad=pad), Part.whole(env.space, stack)


def _sensors(observed: list[Declared], whole: Part) -> dict[str, Part]:
    """ML-Agents has an input `obs_N` for each sensor, and its Gym wrapper joins them into one Box in that order."""
    sizes = {one.name: math.prod(size or 1 for size in one.shape[1:]) for one in observed}
    names = [f"obs_{number}" for number in range(len(observed))]
    if (
        set(sizes) != set(names)
        or not isinstance(box := whole.space, spaces.Box)
        or box.shape != (sum(sizes.values()),)
    ):
        return {}
    sensors = spaces.Tuple([spaces.Box(-1, 1, (sizes[name],)) for name in names])
    return Part(sensors, whole.frames).split()


def _assign(
    path: Path, observed: list[Declared], whole: Part, preprocessor: Preprocessor, member: FileMember, env: TargetEnv
) -> dict[str, tuple[Part, _Fit]]:
    """Match inputs to the observation or its parts: by the setting `inputs`, by name, or by a shape that one has."""
    parts, names = whole.split() or _sensors(observed, whole), [one.name for one in observed]
    if any(name not in names or key not in parts for name, key in member.inputs.items()):
        raise UserError(
            f"{path}: the setting `inputs` should map some of its inputs, {names}, to parts of the observation, "
            f"{list(parts)}, and is {member.inputs}."
        )
    is_for_all = len(observed) == 1 and len(parts) != 1
    if is_for_all and not member.inputs and (fit := _fit(observed[0], whole, preprocessor)):
        return {names[0]: (whole, fit)}
    prefix = r"(.+[_./:])?" if isinstance(whole.space, spaces.Dict) else "obs_"  # other numbers may be the exporter's
    keys = {name: key for name in names for key in parts if re.fullmatch(prefix + re.escape(key), name)}
    keys |= {name: name for name in names if name in parts} | member.inputs
    free = {key: part for key, part in parts.items() if key not in keys.values() and not is_for_all}
    assigned = {}
    for one in observed:
        options = {keys[one.name]: parts[keys[one.name]]} if one.name in keys else free
        fits = {key: (part, fit) for key, part in options.items() if (fit := _fit(one, part, preprocessor))}
        if len(fits) != 1:
            raise _unassigned(path, one, len(observed), [*parts], whole, env)
        [(key, assigned[one.name])] = fits.items()
        free.pop(key, None)
    return assigned


def _unassigned(path: Path, one: Declared, count: int, keys: list[str], whole: Part, env: TargetEnv) -> UserError:
    problem = f'{path} has the input "{one.name}" of shape {[size or "any" for size in one.shape]}'
    gives = f"{env.info.name} gives {' '.join(str(env.space).split()):.300}"
    if count > 1 and not keys:
        return UserError(
            f"{problem} among {count} inputs, but {gives}. Beside the observation, or its pieces obs_0, obs_1 and so "
            "on, a graph may take only `action_masks`, and a state NAME_in that it gives back as NAME_out. Export it "
            "with those names."
        )
    cure = "Use the environment that it was trained on, with the same wrappers."
    stack, rest = divmod(math.prod(size or 1 for size in one.shape[1:]), whole.frames[0].size)
    if stack > 1 and not rest:
        cure += f" {stack_cure(stack)}"
    if keys:
        cure += f' Or say which part each input takes, as in `inputs: {{"{one.name}": "{keys[0]}"}}`.'
    return UserError(f"{problem}, and it is not clear what that takes: {gives}. {cure}")


def _fit(declared: Declared, part: Part, preprocessor: Preprocessor) -> _Fit | None:
    if isinstance(part.space, spaces.Discrete | spaces.MultiDiscrete) and preprocessor.stack == 1:
        counts = np.ravel(part.space.n if isinstance(part.space, spaces.Discrete) else part.space.nvec)
        if fit := _fit_to(declared, np.arange(len(counts))):
            decoder = np.repeat(np.eye(len(counts)), counts, axis=0)
            starts = np.ravel(part.space.start)
            integers = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
            return _Fit(fit.shape, fit.batch, part.frames[0], decoder * integers[:, None])
    return next(filter(None, (_fit_to(declared, order) for order in _orders(part, preprocessor))), None)


def _orders(part: Part, preprocessor: Preprocessor) -> Iterator[Order]:
    """Yield each layout as it is, with an image's channels at the other end, and flat."""
    for _, order, *_ in sorted(part.layouts(), key=lambda layout: layout.pad != preprocessor.pad):
        yield order
        if order.ndim == len(shape := part.space.shape or ()) == 3:
            yield order.transpose(1, 2, 0) if has_channels_first(shape) else order.transpose(2, 0, 1)
        yield order.ravel()


def _fit_to(declared: Declared, order: Order) -> _Fit | None:
    """Fit an arrangement to an input, with a batch axis or without. Axes of length 1 move no value."""
    for has_batch in (True, False)[not declared.shape :]:
        first, rest = [declared.shape[0] or 1] if has_batch else [], declared.shape[has_batch:]
        if len(rest) == order.ndim and all(size in (None, own) for size, own in zip(rest, order.shape, strict=True)):
            return _Fit([*first, *order.shape], math.prod(first), order)
        if [size for size in rest if size not in (None, 1)] == [size for size in order.shape if size > 1]:
            return _Fit([*first, *(size or 1 for size in rest)], math.prod(first), order)
    return None


def _divisor(path: Path, declared: Declared, part: Part, graph: GraphStructure, member: FileMember) -> float:
    """Decide whether an input of floats takes an image's bytes as they are, or divided by 255."""
    space, takes_floats = part.space, np.dtype(declared.dtype).kind == "f"
    if not isinstance(space, spaces.Box) or graph.is_ours:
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
