"""The state of an environment at one step, live or stored, and the encoding of its frames."""

import hashlib
import io
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Frame = NDArray[np.uint8]
"""An RGB image, [height, width, 3]."""
State = NDArray[np.float64]


class Snapshot(Protocol):
    """The parts of an environment's state that a labeller may use. Both are computed on demand."""

    @property
    def frame(self) -> Frame: ...

    @property
    def state(self) -> State:
        """The flattened observation; on Atari the 128 bytes of RAM; empty for other images."""


class EnvState(Snapshot, Protocol):
    """The parts of an environment's state that an agent's preprocessing may use."""

    @property
    def observation(self) -> Any:
        """The observation as Gymnasium returns it."""

    @property
    def previous_frame(self) -> Frame:
        """On Atari, the emulator frame before this one: some sprites are drawn only every other frame."""

    @property
    def lives(self) -> int: ...

    @property
    def action_mask(self) -> NDArray[np.bool_] | None:
        """The actions that are allowed now, or None if all are."""


class StoredSnapshot:
    def __init__(self, png: bytes | None, state: State | None = None) -> None:
        self.png = png
        self.state = np.empty(0) if state is None else state

    @property
    def frame(self) -> Frame:
        if self.png is None:
            raise ValueError("this snapshot was stored without a frame")
        return decode_png(self.png)


def encode_png(frame: Frame) -> bytes:
    Image.fromarray(frame).save(png := io.BytesIO(), "PNG", compress_level=3)
    return png.getvalue()


def decode_png(png: bytes) -> Frame:
    """Decode a frame, which may also be a user's JPEG."""
    try:
        image: Image.Image = Image.open(io.BytesIO(png), formats=["PNG", "JPEG"])
        if image.mode == "I;16":  # `convert` would clip its levels
            image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
        return np.array(image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("not a PNG image") from error


def frame_hash(frame: Frame) -> str:
    """Hash the pixels, so that the hash does not depend on the PNG encoder."""
    return hashlib.sha256(np.ascontiguousarray(frame).data).hexdigest()[:20]
