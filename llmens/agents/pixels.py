"""Batches of images as a network's input."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Pixels:
    """Channels last, in memory that is used again. Left to torch, this costs more than the small network."""

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self._memory = torch.empty(0, device=device, dtype=dtype)

    def __call__(self, images: Sequence[NDArray[Any]] | NDArray[Any], divisor: float) -> Tensor:
        """[batch, channels, height, width]. The next call overwrites the result."""
        channels, height, width = images[0].shape
        interleaved = np.empty((len(images), height * width, channels), np.uint8)
        for image, pixels in zip(images, interleaved, strict=True):
            cv2.transpose(np.ascontiguousarray(image, np.uint8).reshape(channels, -1), pixels)
        scaled = self._memory.resize_(interleaved.shape).copy_(torch.from_numpy(interleaved).to(self._memory.device))
        return scaled.div_(divisor).view(-1, height, width, channels).permute(0, 3, 1, 2)
