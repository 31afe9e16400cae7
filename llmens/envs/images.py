"""Image observations in any layout, and the RGB frames that labellers and videos get of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.envs.state import Frame

_SMALLEST_PICTURE = 32  # a smaller array of bytes is more likely a board than a screen


def is_image(space: spaces.Space[Any]) -> bool:
    """Tell whether networks convolve these observations. As in Stable-Baselines3, they need three axes of bytes."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8


def has_channels_first(shape: Sequence[int]) -> bool:
    """Guess the layout as Stable-Baselines3 does: the channels come first if no axis is shorter than the first."""
    return shape[0] == min(shape)


def is_flattened_picture(space: spaces.Space[Any]) -> bool:
    """Tell whether observations that networks flatten are pictures: one grey screen, or a stack of screens."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) not in (2, 4):
        return False
    return bool(sorted(space.shape)[-2] >= _SMALLEST_PICTURE and (space.high == 255).all())


def image_as_frame(image: NDArray[Any], *, channels_first: bool) -> Frame:
    """Give a colour image as it is, and of any other its last channel in grey."""
    image = np.moveaxis(image, 0, 2) if channels_first else image
    return np.ascontiguousarray(image if image.shape[2] == 3 else np.repeat(image[:, :, -1:], 3, axis=2), np.uint8)


def picture_as_frame(picture: NDArray[Any]) -> Frame:
    """Give the frame of a grey screen, or of the latest screen of a stack."""
    image = picture[:, :, None] if picture.ndim == 2 else picture[-1]
    return image_as_frame(image, channels_first=has_channels_first(image.shape))
