"""Preprocessing, which turns an environment's state into the observation that one agent was trained on."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from llmens.core.settings import Settings, omitted
from llmens.envs.config import EnvInfo
from llmens.envs.images import has_channels_first
from llmens.envs.pixels import resize_area, to_grey
from llmens.envs.state import EnvState, State
from llmens.envs.wrapping import Wrapping

RAM_BYTES = 128
LARGEST_VALUE = 1e15  # its square still fits single precision


def finite(states: State) -> State:
    """Put 0 in place of NaN and infinity. Functions may play on those, and a network cannot."""
    return np.where(np.abs(states) < LARGEST_VALUE, states, 0)


class Preprocessor(Settings):
    kind: Literal["raw", "vector", "image", "grey"]
    """`raw` is the observation itself, `vector` is flat, `image` is channels first, `grey` is [1, size, size]."""
    stack: int = 1
    """The number of latest observations that are joined along the first axis, oldest first."""
    pad: Literal["repeat", "zeros"] = "repeat"
    """What fills the stack when an episode starts."""
    fill: Annotated[tuple[float, ...], Field(strict=False)] = omitted(())
    """Under `pad="zeros"`, a flattened observation that fills the stack in place of zeros."""
    size: int = 84
    max_pool: bool = False
    """Take the brighter of the last two emulator frames, channel by channel."""
    resize_first: bool = False
    finite: bool = omitted(False)
    """Whether NaN and infinity in a vector count as 0."""
    wrapping: Wrapping | None = omitted(None)
    """The agent's own observation wrappers. They come first, so `advance` takes the state that they give."""

    def observed(self, env: EnvInfo) -> EnvInfo:
        """Describe the environment as the agent meets it behind its own wrappers."""
        return self.wrapping.info(env) if self.wrapping else env

    def shape(self, env: EnvInfo) -> list[int]:
        env = self.observed(env)
        if self.kind == "grey":
            return [self.stack, self.size, self.size]
        if self.kind == "image":
            height, width, channels = env.shape
            return [channels * self.stack, height, width]
        return [(RAM_BYTES if env.kind == "atari" else env.shape[0]) * self.stack]

    def advance(self, previous: Any, env_state: EnvState) -> Any:
        """Return the agent's new observation. `previous` is its last one, or None at the start, and is not changed."""
        latest = self._latest(env_state)
        if self.stack == 1:
            return latest
        if previous is None:
            filler = latest if self.pad == "repeat" else np.array(self.fill) if self.fill else np.zeros_like(latest)
            return np.concatenate([filler] * (self.stack - 1) + [latest])
        return np.concatenate([previous[len(latest) :], latest])

    def _latest(self, env_state: EnvState) -> Any:
        match self.kind:
            case "vector":
                return finite(env_state.state) if self.finite else env_state.state
            case "raw":
                return env_state.observation
            case "image":
                image = np.array(env_state.observation)
                return image if has_channels_first(image.shape) else image.transpose(2, 0, 1)
        frame = np.maximum(env_state.frame, env_state.previous_frame) if self.max_pool else env_state.frame
        if self.resize_first:
            return to_grey(resize_area(frame, self.size, self.size))[None]
        return resize_area(to_grey(frame), self.size, self.size)[None]


class LastAxisPreprocessor(Preprocessor):
    """Takes an image's last axis for its channels even where they come first. Some stored agents were trained so."""

    def _latest(self, env_state: EnvState) -> Any:
        return np.array(env_state.observation).transpose(2, 0, 1)


def training_preprocessor(env: EnvInfo) -> Preprocessor:
    """Return the preprocessing of the agents that llmens trains."""
    return Preprocessor(kind="grey", stack=4) if env.kind == "atari" else Preprocessor(kind=env.kind)
