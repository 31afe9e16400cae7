"""Scenes from what a user's own Gymnasium loop hands to `predict`."""

from collections.abc import Sequence
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo
from llmens.envs.env import Env
from llmens.envs.images import image_as_frame, picture_as_frame
from llmens.envs.state import Frame, State


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """A Gymnasium environment that can give `predict` everything that any ensemble looks at."""

    def __init__(self, game: Env) -> None:
        self.game = game
        self.observation_space = game.env.observation_space
        self.action_space = game.env.action_space
        self.render_mode = game.env.render_mode or ("rgb_array" if game.info.renders else None)
        self.metadata = {"render_fps": 30, **game.env.metadata, "render_modes": [*filter(None, [self.render_mode])]}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.game.reset(seed, options)
        return self.game.observation, self.game.details

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        outcome = self.game.step(int(action) - self.game.info.first_action)
        return self.game.observation, *outcome, self.game.details

    def render(self) -> Any:
        return self.game.frame if self.render_mode and not self.game.env.render_mode else self.game.env.render()

    def close(self) -> None:
        self.game.close()


class UserEnvState:
    def __init__(
        self, observation: Any, info: EnvInfo, space: spaces.Space[Any], env: Any, frame: Frame | None
    ) -> None:
        self.observation = observation
        self._info = info
        self._space = space
        self._env = env
        self._frame = frame

    @property
    def frame(self) -> Frame:
        if self._info.kind != "vector":
            return image_as_frame(np.asarray(self.observation), channels_first=self._info.channels_first)
        if self._frame is None and isinstance(env := getattr(self._env, "unwrapped", None), GymnasiumEnv):
            self._frame = env.game.frame if env.game.info.renders else None
        if self._frame is None and self._info.observes_frames:
            self._frame = picture_as_frame(np.asarray(self.observation))
        if self._frame is None and getattr(self._env, "render_mode", None) == "rgb_array":
            self._frame = self._env.render()
        if self._frame is None:
            raise UserError('this ensemble looks at frames. Pass frame=, or env= made with render_mode="rgb_array".')
        return np.asarray(self._frame, np.uint8)

    @property
    def state(self) -> State:
        if self._info.kind == "atari":
            return np.asarray(self._emulator("the game's RAM").getRAM(), np.float64)
        return np.array(spaces.flatten(self._space, self.observation), np.float64)

    @property
    def previous_frame(self) -> Frame:
        if not isinstance(env := getattr(self._env, "unwrapped", None), GymnasiumEnv):
            raise UserError(
                "a member looks at the emulator's last two frames, which gymnasium.make does not keep. "
                "Make the environment with llmens.make_env, and pass it as env=."
            )
        return env.game.previous_frame

    @property
    def lives(self) -> int:
        return int(self._emulator("the number of lives").lives())

    def _emulator(self, need: str) -> Any:
        if self._env is None:
            raise UserError(f"this ensemble looks at {need}. Pass the environment as env=.")
        env = self._env.unwrapped
        if isinstance(env, GymnasiumEnv):
            return cast(Any, env.game.env.unwrapped).ale
        return env.ale


def split_batch(observation: Any, space: spaces.Space[Any]) -> tuple[list[Any], bool]:
    """The single observations in `observation`, and whether it was a batch."""
    leaf, part = space, observation
    try:
        while isinstance(leaf, spaces.Tuple | spaces.Dict):
            key: Any = 0 if isinstance(leaf, spaces.Tuple) else next(iter(leaf))
            leaf, part = leaf[key], part[key]
        shape = np.shape(part)
    except (TypeError, KeyError, IndexError, ValueError):
        raise UserError(f"expected an observation like {space.sample()!r:.80}, not {observation!r:.80}.") from None
    if shape == leaf.shape:
        return [observation], False
    if shape[1:] != leaf.shape or not shape[0]:
        raise UserError(f"expected an observation of shape {leaf.shape}, or a batch of them, not shape {shape}.")
    return list(iterate(batch_space(space, shape[0]), observation)), True


def one_each(given: Any, count: int, is_batch: bool, name: str) -> Sequence[Any]:
    if given is None or not is_batch:
        return [given] * count
    given = getattr(given, "envs", given)  # a vector environment whose games are in this process
    if not hasattr(given, "__len__") or len(given) != count:
        raise UserError(f"{name}= needs one entry for each of the {count} observations.")
    return list(given)
