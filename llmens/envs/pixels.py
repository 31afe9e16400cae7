"""Resizing and grey conversion that give the very pixels of OpenCV, on which other tools' agents were trained.

llmens cannot depend on OpenCV: its builds are separate packages that overwrite each other's `cv2`.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

GREY_WEIGHTS = np.array([9798, 19235, 3735], np.float32) / 2**15
_NEGLIGIBLE_OVERLAP = 1e-3
_FIXED_POINT_ONE = 2048


def to_grey(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """[height, width, 3] -> [height, width], as `cv2.COLOR_RGB2GRAY`. Every sum is exact in float32."""
    levels = frame.reshape(-1, 3).astype(np.float32) @ GREY_WEIGHTS + np.float32(0.5)
    return np.asarray(levels.reshape(frame.shape[:2]), np.uint8)


def resize_nearest(image: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Pick pixels, as `cv2.INTER_NEAREST`."""
    if image.shape[:2] == (height, width):
        return image
    rows, columns = _starts(image.shape[0], height), _starts(image.shape[1], width)
    return image.take(rows.astype(int), axis=0).take(columns.astype(int), axis=1)


def resize_area(image: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """Average the pixels that each new pixel covers, as `cv2.INTER_AREA`. The image may have channels, last."""
    planes = image.reshape(*image.shape[:2], -1)
    rows, columns, channels = planes.shape
    if height > rows or width > columns:
        resized = _enlarged(planes, height, width)
    elif rows % height == columns % width == 0:
        tall, wide = rows // height, columns // width
        sums = planes.reshape(height, tall, columns, channels).sum(axis=1, dtype=np.float32)
        means = sum(sums[:, first::wide] for first in range(wide)) * np.float32(1 / (tall * wide))
        rounds_up = tall == wide == 2 and channels in (1, 3, 4)
        resized = np.floor(means + 0.5) if rounds_up else np.rint(means)
    else:
        across = np.ascontiguousarray(planes.transpose(1, 2, 0), np.float32).reshape(columns, -1)
        down = (_sparse_weights(columns, width) @ across).reshape(-1, rows).T
        resized = np.rint(_sparse_weights(rows, height) @ down)
    return np.asarray(resized.reshape(height, width, *image.shape[2:]), np.uint8)


@cache
def area_weights(before: int, after: int) -> NDArray[np.float32]:
    """Return [after, before], the share that each pixel of one axis has in each new pixel."""
    starts, pixels, scale = _starts(before, after)[:, None], np.arange(before), 1 / (after / before)
    overlaps = np.minimum(starts + scale, pixels + 1) - np.maximum(starts, pixels)
    return np.asarray(np.where(overlaps > _NEGLIGIBLE_OVERLAP, overlaps, 0) / scale, np.float32)


@cache
def _sparse_weights(before: int, after: int) -> Any:
    """A sparse product adds its terms from left to right, as OpenCV does. Their order decides how halves round."""
    from scipy.sparse import csr_array

    return csr_array(area_weights(before, after))


def _starts(before: int, after: int) -> NDArray[np.float64]:
    """Return where each new pixel starts, with the rounding errors that OpenCV makes."""
    return np.arange(after, dtype=np.float64) * (1 / (after / before))


def _enlarged(planes: NDArray[np.uint8], height: int, width: int) -> NDArray[np.int32]:
    """If either axis grows, OpenCV interpolates between two neighbours on both, in fixed point."""
    columns, shares = _neighbours(planes.shape[1], width)
    widened = (planes[:, columns] * shares[:, :, None]).sum(axis=1)
    rows, shares = _neighbours(planes.shape[0], height)
    quarters = (shares[:, :, None, None] * (widened[rows] >> 4) >> 16).sum(axis=0)
    return np.asarray((quarters + 2) >> 2, np.int32)


def _neighbours(before: int, after: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the two pixels that each new pixel is made from, and their shares. Both are [2, after]."""
    first = _starts(before, after).astype(np.int64)
    beyond = np.maximum(np.arange(1, after + 1) - (first + 1) * (after / before), 0).astype(np.float32) % 1
    shares = np.rint(np.stack([1 - beyond, beyond]) * _FIXED_POINT_ONE).astype(np.int32)
    return np.stack([first, np.minimum(first + 1, before - 1)]), shares
