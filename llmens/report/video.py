"""A video of several policies playing side by side."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import imageio_ffmpeg
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageFont, ImageOps

from llmens.core.errors import UserError
from llmens.core.files import atomic
from llmens.envs.state import Frame
from llmens.report.text import MISSING, one_line, shortened

_SIGNATURE = "Filmed by llmens watch"  # stored videos are recognised by this text, so it must not change
_HEADER_BYTES = 20_000_000
_PICTURE_HEIGHT = 420
_MIN_WIDTH, _MAX_WIDTH = 320, 640
_MARGIN, _TITLE_HEIGHT, _LINE_HEIGHT, _LABEL_WIDTH = 16, 48, 26, 84
_BACKGROUND, _INK, _FAINT = "#14181f", "#f2f4f7", "#98a2b3"


class VideoFrame(NamedTuple):
    pixels: Frame
    situation: str | None
    agent: str
    score: float


def write_video(path: Path, sides: Mapping[str, Iterable[VideoFrame]], fps: int) -> None:
    """Write an MP4 of the sides under their titles, a frame at a time. A side that ends early holds its last one."""
    pictures = _pictures(sides)
    first = next(pictures)
    with atomic(path) as scratch:
        # The scratch file has no suffix from which ffmpeg could tell the format.
        options = ["-f", "mp4", "-movflags", "+faststart", "-preset", "veryfast", "-crf", "20"]
        options += ["-metadata", f"comment={_SIGNATURE}"]
        writer = imageio_ffmpeg.write_frames(
            str(scratch), first.size, fps=fps, codec="libx264", quality=None, macro_block_size=2, output_params=options
        )
        with closing(writer):
            writer.send(None)
            for picture in chain([first], pictures):
                writer.send(picture.tobytes())


def is_our_video(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return header[4:8] == b"ftyp" and _SIGNATURE.encode() in header


def _pictures(sides: Mapping[str, Iterable[VideoFrame]]) -> Iterator[Image.Image]:
    fonts = [
        ImageFont.truetype(str(findfont(FontProperties(family="DejaVu Sans", weight=weight))), size)
        for weight, size in (("bold", 18), ("normal", 16))
    ]
    held: dict[str, VideoFrame] = {}
    for frames in zip_longest(*sides.values()):
        held |= {title: frame for title, frame in zip(sides, frames, strict=True) if frame is not None}
        if len(held) < len(sides):
            break
        panels = [_panel(title, held[title], frame is None, *fonts) for title, frame in zip(sides, frames, strict=True)]
        picture = Image.new("RGB", (sum(panel.width for panel in panels), panels[0].height))
        for index, panel in enumerate(panels):
            picture.paste(panel, (sum(earlier.width for earlier in panels[:index]), 0))
        yield picture
    if not held or len(held) < len(sides):
        raise UserError("There is nothing to record: every side of a video needs at least one frame.")


def _panel(
    title: str, frame: VideoFrame, ended: bool, bold: ImageFont.FreeTypeFont, plain: ImageFont.FreeTypeFont
) -> Image.Image:
    rows, columns = frame.pixels.shape[:2]
    width = min(max(2 * round(_PICTURE_HEIGHT * columns / rows / 2), _MIN_WIDTH), _MAX_WIDTH)  # H.264 needs it even
    lines = {
        "situation": frame.situation or MISSING,
        "acting": frame.agent,
        "score": f"{round(frame.score, 1):z,.10g}{' (final)' if ended else ''}",
    }
    below = _TITLE_HEIGHT + _PICTURE_HEIGHT + _MARGIN
    panel = Image.new("RGB", (width + 2 * _MARGIN, below + len(lines) * _LINE_HEIGHT + _MARGIN), _BACKGROUND)
    # Pixel art stays sharp when enlarged; a large frame is smoothed when shrunk.
    filtering = Image.Resampling.NEAREST if rows < _PICTURE_HEIGHT / 1.5 else Image.Resampling.BILINEAR
    picture = ImageOps.pad(Image.fromarray(frame.pixels), (width, _PICTURE_HEIGHT), filtering, _BACKGROUND)
    panel.paste(picture, (_MARGIN, _TITLE_HEIGHT))
    draw = ImageDraw.Draw(panel)
    draw.text((_MARGIN, _MARGIN), _fitted(title, bold, width), _INK, bold)
    for index, (label, value) in enumerate(lines.items()):
        top = below + index * _LINE_HEIGHT
        draw.text((_MARGIN, top), label, _FAINT, plain)
        draw.text((_MARGIN + _LABEL_WIDTH, top), _fitted(value, plain, width - _LABEL_WIDTH), _INK, plain)
    return panel


def _fitted(text: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    fitted = text = one_line(text)
    while (length := font.getlength(fitted)) > width:
        fitted = shortened(text, int(len(fitted) * width / length))
    return fitted
