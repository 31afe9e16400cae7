"""A frame as a few hundred numbers: how much of each colour stands out from the background, and where.

Games draw each kind of object in its own flat colour, so a colour is a cheap stand-in for an object. That lets
a classifier learn from 200 frames, where one that is given pixels would need thousands. Expect less of textured
or scrolling scenes. A frame larger than Atari's is subsampled, which can lose very thin objects.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from llmens.core.files import Arrays
from llmens.envs.pixels import area_weights, resize_nearest
from llmens.envs.state import Frame, Snapshot, frame_hash
from llmens.rules.formula import Floats

Codes = NDArray[np.uint16]

CLIP = 3  # standard deviations
_MAX_PIXELS = 210 * 160  # an Atari frame is read whole: its ball is two pixels wide
_FITTED_FRAMES = 200
_CODES = 2**15  # five bits a channel
_COLOURS = 40
_SPRITES = 6
_SPRITE_SIZE = 0.125  # the most that a sprite spans, as a share of the frame's side
_GRID = 5
_ABSENT = -1.0  # the position of a colour that is not in the frame
_FAR = 2.0  # the distance to such a colour


@dataclass(frozen=True)
class FrameFeatures:
    background: Codes
    """[height, width]: the median colour code of each pixel."""
    palette: Codes
    """The colour codes that differ from the background most often. All others count as one more colour."""
    sprites: NDArray[np.intp]
    """The palette indices of the colours that most often form one small object."""

    @classmethod
    def fit(cls, snapshots: Sequence[Snapshot]) -> Self:
        height, width, _ = snapshots[0].frame.shape
        shrink = math.ceil(math.sqrt(height * width / _MAX_PIXELS))
        shape = (math.ceil(height / shrink), math.ceil(width / shrink))
        spread = range(0, len(snapshots), math.ceil(len(snapshots) / _FITTED_FRAMES))
        codes = np.stack([_colour_codes(snapshots[index].frame, shape) for index in spread])
        background = np.sort(codes, axis=0)[len(codes) // 2].copy()
        standing_out = np.concatenate([np.unique(frame[frame != background]) for frame in codes])
        palette = _commonest(np.bincount(standing_out), _COLOURS).astype(np.uint16)
        without_sprites = cls(background, palette, np.empty(0, np.intp))
        small = np.sum([_is_small(without_sprites._shapes(frame)) for frame in codes], axis=0)
        return cls(background, palette, _commonest(small[:-1], _SPRITES))

    def __call__(self, frame: Frame) -> Floats:
        codes = _colour_codes(frame, self.background.shape)
        shapes = self._shapes(codes)
        changed = (codes != self.background).astype(np.float32)
        grid = area_weights(len(codes), _GRID) @ changed @ area_weights(codes.shape[1], _GRID).T
        return np.concatenate([shapes.ravel(), _relations(shapes[:, self.sprites]), grid.ravel()], dtype=np.float64)

    def arrays(self) -> Arrays:
        return {"background": self.background, "palette": self.palette, "sprites": self.sprites}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["background"], arrays["palette"], arrays["sprites"])

    @cached_property
    def _colour_of_code(self) -> NDArray[np.intp]:
        table = np.full(_CODES, len(self.palette), np.intp)
        table[self.palette] = np.arange(len(self.palette))
        return table

    def _shapes(self, codes: Codes) -> Floats:
        """Return each colour's log pixel count, top, middle, bottom, left, centre, right and slant, as [8, colours]."""
        height, width = codes.shape
        count = len(self.palette) + 1
        places = np.flatnonzero(codes != self.background)
        colours = self._colour_of_code[codes.ravel()[places]]
        rows = places // width
        columns = places - rows * width
        by_row = np.bincount(colours * height + rows, minlength=count * height).reshape(count, height)
        by_column = np.bincount(colours * width + columns, minlength=count * width).reshape(count, width)
        pixels = by_row.sum(axis=1)
        down, across = _extent(by_row, pixels), _extent(by_column, pixels)
        product = np.bincount(colours, rows * columns, minlength=count) / (np.maximum(pixels, 1) * height * width)
        slant = 100 * (product - down[1] * across[1])
        return np.vstack([np.log1p(pixels), np.where(pixels > 0, np.vstack([down, across]), _ABSENT), slant])


def distinct_frames(snapshots: Sequence[Snapshot], indices: Iterable[int], limit: int) -> list[int]:
    """Keep the first `limit` of the indices whose frames all differ."""
    found: dict[str, int] = {}
    for index in indices:
        if len(found) == limit:
            break
        found.setdefault(frame_hash(snapshots[index].frame), index)
    return list(found.values())


def standard_scale(points: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean and standard deviation. One that varies by rounding error alone is left unscaled."""
    mean, deviation = points.mean(axis=0), points.std(axis=0)
    return mean, np.where(deviation > 1e-9, deviation, 1.0)


def standardise(points: Floats, mean: Floats, deviation: Floats) -> Floats:
    """Standardise and clip, or a colour that occurs in one frame of a thousand would dominate every distance."""
    return np.clip((points - mean) / deviation, -CLIP, CLIP)


def _colour_codes(frame: Frame, shape: tuple[int, ...]) -> Codes:
    """Resize, and code colours with five bits a channel. Resizing picks pixels, as blending would invent colours."""
    red, green, blue = np.moveaxis(resize_nearest(frame, shape[0], shape[1]).astype(np.uint16) >> 3, 2, 0)
    return np.asarray(red << 10 | green << 5 | blue, np.uint16)


def _commonest(counts: NDArray[np.intp], limit: int) -> NDArray[np.intp]:
    return np.argsort(-counts, kind="stable")[: min(limit, int(np.count_nonzero(counts)))]


def _extent(histogram: NDArray[np.intp], pixels: NDArray[np.intp]) -> Floats:
    """Return each colour's first, mean and last position as shares of the frame. [colours, places] -> [3, colours]."""
    places = histogram.shape[1]
    used = histogram > 0
    mean = histogram @ np.arange(places) / np.maximum(pixels, 1)
    first, last = used.argmax(axis=1), places - 1 - used[:, ::-1].argmax(axis=1)
    return np.array([first / places, mean / places, last / places])


def _is_small(shapes: Floats) -> NDArray[np.bool_]:
    size, top, _, bottom, left, _, right, _ = shapes
    return np.asarray((size > 0) & (np.maximum(bottom - top, right - left) < _SPRITE_SIZE))


def _relations(shapes: Floats) -> Floats:
    """Return the offsets and distances between each pair of sprites, and from each to its nearest neighbour."""
    size, _, middle, _, _, centre, _, _ = shapes
    both = np.outer(size > 0, size > 0) & ~np.eye(len(size), dtype=bool)
    down, across = middle[:, None] - middle, centre[:, None] - centre
    distance = np.where(both, np.hypot(down, across), _FAR)
    pairs = np.tri(len(size), k=-1, dtype=bool)
    nearest = distance.min(axis=1, initial=_FAR)
    return np.concatenate([(down * both)[pairs], (across * both)[pairs], distance[pairs], nearest])
