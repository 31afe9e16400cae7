"""What a student learns from."""

from dataclasses import dataclass

from llmens.envs.moment import StoredMoment
from llmens.situations.labeller import Situation


@dataclass(frozen=True)
class LabelledFrames:
    situations: list[Situation]
    moments: list[StoredMoment]
    labels: list[int | None]
    episodes: list[str]
    """A group for each frame. Frames of one group are alike, so they are held out together."""
    source: str
    """Where the labels came from, in words."""
