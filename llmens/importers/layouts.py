"""Where the values of a network's input lie in our preprocessor's output, behind the usual wrappers of training."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.agents.vec_normalize import Statistics
from llmens.core.errors import UserError
from llmens.core.files import Arrays
from llmens.envs.images import has_channels_first, is_image
from llmens.envs.preprocessing import Preprocessor
from llmens.importers.foreign_files import how_to_set, unsupported

Order = NDArray[np.int64]
"""An arrangement of values, each given as its position in the preprocessor's flattened output."""


class Layout(NamedTuple):
    """One way to lay out the latest observations, and the bounds that it has."""

    pad: Literal["zeros", "repeat"]
    order: Order
    low: NDArray[Any]
    high: NDArray[Any]


class Part(NamedTuple):
    """The latest observations, or one part of each."""

    space: spaces.Space[Any]
    frames: Order
    """[stack, values]: the flattened observations, the oldest first."""

    @classmethod
    def whole(cls, space: spaces.Space[Any], stack: int) -> "Part":
        frames = np.arange(stack * spaces.flatdim(space))
        if is_image(space) and space.shape and not has_channels_first(space.shape):  # we put an image's channels first
            frames = frames.reshape(stack, space.shape[2], *space.shape[:2]).transpose(0, 2, 3, 1)
        return cls(space, frames.reshape(stack, -1))

    def split(self) -> dict[str, "Part"]:
        """Give the parts of a Dict by key, or those of a Tuple by number."""
        space = self.space
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            return {}
        parts = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        columns = np.split(self.frames, np.cumsum([spaces.flatdim(part) for part in parts.values()])[:-1], axis=1)
        return {str(key): Part(part, own) for (key, part), own in zip(parts.items(), columns, strict=True)}

    def layouts(self) -> Iterator[Layout]:
        """Yield what FlattenObservation, VecFrameStack and FrameStackObservation can make of it, the usual first."""
        box, stack = spaces.flatten_space(self.space), len(self.frames)
        assert isinstance(box, spaces.Box)
        own = self.space.shape if isinstance(self.space, spaces.Box | spaces.MultiBinary) else None
        for shape in dict.fromkeys([own or box.shape, box.shape]):
            order, low, high = self.frames.reshape(stack, *shape), box.low.reshape(shape), box.high.reshape(shape)
            if stack == 1:
                yield Layout("zeros", order[0], low, high)
                continue
            for axis in (0, -1) if low.ndim == 3 and has_channels_first(shape) else (-1, 0):
                yield Layout("zeros", np.concatenate(order, axis), low.repeat(stack, axis), high.repeat(stack, axis))
            stacked = order, np.stack([low] * stack), np.stack([high] * stack)
            yield Layout("repeat", *stacked)
            yield Layout("repeat", order.ravel(), stacked[1].ravel(), stacked[2].ravel())


def stack_cure(stack: int) -> str:
    return (
        f"If it was trained on this one behind VecFrameStack, set {how_to_set('frame_stack', stack)}; "
        "if behind FrameStackObservation, set `padding: repeat` as well."
    )


def place_statistics(
    path: Path,
    saved: Mapping[str, Statistics],
    inputs: Mapping[str, tuple[Part, Order]],
    preprocessor: Preprocessor,
    size: int,
) -> tuple[Preprocessor, Arrays]:
    """Return the `mean`, `std` and `clip` of each of a preprocessor's `size` values, and the preprocessor to use.

    `inputs` has each part of a Dict by its key, or a whole observation under "", in the order of the network's input.
    """
    cure = "Put its own vecnormalize.pkl beside it, or name that file with the setting `statistics`."
    if not set(saved) <= set(inputs):
        raise UserError(
            f"{path} takes {listed(inputs)}, but the statistics found with it are for {listed(saved)}. {cure}"
        )
    mean, std, clip = (np.full(size, value) for value in (0.0, 1.0, 1e300))
    fill = np.zeros(size // preprocessor.stack)
    for key, statistics in saved.items():
        part, order = inputs[key]
        if statistics.mean.size == order.size:
            places = order.ravel()
        elif statistics.mean.size != part.frames[0].size:
            raise UserError(
                f"{path} takes {order.size} values, but the statistics found with it are for {statistics.mean.size}. "
                f"{cure}"
            )
        elif preprocessor.kind != "vector":
            raise unsupported(path, "its images were normalised by VecNormalize")
        else:  # normalising came before stacking, so the stack starts with normalised zeros: the mean observation
            places = part.frames
            fill[places[0]] = statistics.mean
        mean[places], std[places], clip[places] = statistics.mean, statistics.std, statistics.clip
    filled = preprocessor.model_copy(update={"fill": tuple(fill.tolist()) if fill.any() else ()})
    return filled, {"mean": mean, "std": std, "clip": clip}


def listed(parts: Mapping[str, Any]) -> str:
    return f"a Dict of {', '.join(filter(None, parts))}" if any(parts) else "no Dict"
