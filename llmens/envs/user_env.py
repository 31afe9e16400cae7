"""The environment of `llmens.make_env`, and the arguments that a user's own Gymnasium loop passes to `predict`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from llmens.core.errors import UserError
from llmens.envs.actions import Mask, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.envs.env import Env, mask_in, mask_method
from llmens.envs.images import image_as_frame, picture_as_frame
from llmens.envs.state import Frame, State


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """A Gymnasium environment that can give `predict` everything that any ensemble looks at."""

    def __init__(self, inner: Env) -> None:
        self.inner = inner
        self.observation_space = inner.gym_env.observation_space
        self.action_space = inner.gym_env.action_space
        self.render_mode = inner.gym_env.render_mode or ("rgb_array" if inner.info.renders else None)
        self.metadata = {
            "render_fps": 30,
            **inner.gym_env.metadata,
            "render_modes": [*filter(None, [self.render_mode])],
        }

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.inner.reset(seed, options)
        return self.inner.observation, self.inner.last_info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self.inner.step(self.inner.info.action_space.from_env(action))
        return self.inner.observation, *result, self.inner.last_info

    def action_masks(self) -> Mask | None:
        return self.inner.action_mask

    def render(self) -> Any:
        return (
            self.inner.frame if self.render_mode and not self.inner.gym_env.render_mode else self.inner.gym_env.render()
        )

    def close(self) -> None:
        self.inner.close()


@dataclass
class UserEnvState:
    """The `EnvState` that is known from the arguments of `predict`. Asking for a part that is not is a `UserError`."""

    observation: Any
    info: EnvInfo
    space: spaces.Space[Any]
    env: Any
    given_frame: Frame | None
    given_mask: Any = None

    @cached_property
    def frame(self) -> Frame:
        if self.info.kind != "vector":
            return image_as_frame(np.asarray(self.observation), channels_first=self.info.channels_first)
        if self.given_frame is not None:
            return np.asarray(self.given_frame, np.uint8)
        if (ours := _our_env(self.env)) and ours.info.renders:
            return ours.frame
        if self.info.observes_frames:
            return picture_as_frame(np.asarray(self.observation))
        if getattr(self.env, "render_mode", None) == "rgb_array" and (rendered := self.env.render()) is not None:
            return np.asarray(rendered, np.uint8)
        raise UserError('this ensemble looks at frames. Pass frame=, or env= made with render_mode="rgb_array".')

    @property
    def state(self) -> State:
        if self.info.kind == "atari":
            return np.asarray(self._emulator("the game's RAM").getRAM(), np.float64)
        return np.array(spaces.flatten(self.space, self.observation), np.float64)

    @property
    def previous_frame(self) -> Frame:
        if ours := _our_env(self.env):
            return ours.previous_frame
        raise UserError(
            "a member looks at the emulator's last two frames, which gymnasium.make does not keep. "
            "Make the environment with llmens.make_env, and pass it as env=."
        )

    @property
    def lives(self) -> int:
        return int(self._emulator("the number of lives").lives())

    @cached_property
    def action_mask(self) -> Mask | None:
        given = self.given_mask
        if given is None and self.info.masked:
            given = method() if (method := mask_method(self.env)) else mask_in(self.observation)
            if given is None and method is None:
                raise UserError(
                    f"{self.info.name} allows only some actions at each step. Pass them as action_masks=, from "
                    'env.action_masks() or info["action_mask"].'
                )
        if given is None:
            return None
        if not isinstance(actions := self.info.action_space, MultiDiscreteActions):
            raise UserError("action_masks= is for discrete actions, and this ensemble's are continuous. Leave it out.")
        try:
            return actions.as_mask(given)
        except ValueError as error:
            raise UserError(f"action_masks= {error}.") from None

    def _emulator(self, need: str) -> Any:
        if self.env is None:
            raise UserError(f"this ensemble looks at {need}. Pass the environment as env=.")
        return innermost(self.env).ale


def innermost(env: Any) -> Any:
    """Return the environment below all wrappers, `GymnasiumEnv` included, or None if `env` is no environment."""
    return getattr(ours.gym_env if (ours := _our_env(env)) else env, "unwrapped", None)


def _our_env(env: Any) -> Env | None:
    unwrapped = getattr(env, "unwrapped", None)
    return unwrapped.inner if isinstance(unwrapped, GymnasiumEnv) else None


def one_each(given: Any, count: int, is_batch: bool, name: str) -> Sequence[Any]:
    """Return one entry of the argument `name` for each of `count` observations."""
    if given is None or not is_batch:
        return [given] * count
    given = getattr(given, "envs", given)  # a vector environment whose instances are in this process
    if not hasattr(given, "__len__") or len(given) != count:
        raise UserError(f"{name}= needs one entry for each of the {count} observations.")
    return list(given)
