"""Which environment, and what is known of it without playing."""

from typing import Literal

from pydantic import Field, JsonValue

from llmens.config.strict import Settings


class EnvSpec(Settings):
    id: str
    kwargs: dict[str, JsonValue] = {}


class EnvInfo(Settings):
    name: str
    """The name that shipped descriptions, rules and labels go by: `MsPacman`, `CartPole`."""
    kind: Literal["vector", "image", "atari"]
    shape: list[int]
    """[values] once flattened, or [height, width, channels]."""
    actions: int
    space: dict[str, JsonValue]
    """The observation space, as `llmens.envs.spaces.describe` writes it."""
    renders: bool
    first_action: int = 0
    """Gymnasium's number for our action 0."""
    sticky: float | None = None
    frame_skip: int | None = None
    fire_action: int | None = None
    channels_first: bool = False
    """Whether the environment gives its images as [channels, height, width]. `shape` ends in the channels anyway."""
    observes_frames: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether the frames of a `vector` environment are its observations: a grey screen, or a stack of screens."""
