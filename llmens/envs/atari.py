"""Atari games, step for step as `gymnasium.make` plays them, with RAM and the frame before the last."""

from typing import Any, cast

import gymnasium
import numpy as np
from ale_py.env import AtariEnv

from llmens.envs.game import Game, Outcome
from llmens.envs.moment import Frame, State
from llmens.envs.reseeding import Reseeder
from llmens.envs.spec import EnvInfo


class AtariGame(Game):
    def __init__(self, env: gymnasium.Env[Any, Any], info: EnvInfo) -> None:
        super().__init__(env, info)
        self._ale = cast(AtariEnv, env.unwrapped).ale
        self._buttons = cast(AtariEnv, env.unwrapped)._action_set
        self._frame_skip = cast(int, info.frame_skip)
        self._keeps_previous = False  # until someone asks, which a view does at an episode's first step
        self._reseeder = Reseeder(cast(AtariEnv, env.unwrapped), info.sticky or 0)
        env.reset()  # its wrappers must have seen a reset

    def reset(self, seed: int | None) -> None:
        if seed is not None and self._reseeder.usable:
            self._reseeder.reset(seed)
            self.observation, self.history = self._ale.getScreenRGB(), [seed]
        else:
            super().reset(seed)
        self._previous_frame: Frame = self.observation

    def step(self, action: int) -> Outcome:
        self.history.append(action)
        ale, buttons = self._ale, self._buttons[action]
        reward = sum(ale.act(buttons) for _ in range(self._frame_skip - 1))
        self._previous_frame = ale.getScreenRGB() if self._keeps_previous else self.observation
        reward += ale.act(buttons)
        self.observation = ale.getScreenRGB()
        return Outcome(float(reward), ale.game_over(with_truncation=False), ale.game_truncated())

    def branch_from(self, other: Game, rng: np.random.Generator) -> None:
        """The emulator's state is copied without its random stream, so sticky actions fall afresh."""
        assert isinstance(other, AtariGame)
        self.reset(int(rng.integers(2**31)))
        self._ale.restoreState(other._ale.cloneState())
        self.observation, self._previous_frame = other.observation, other._previous_frame
        self._keeps_previous = other._keeps_previous

    @property
    def state(self) -> State:
        return np.asarray(self._ale.getRAM(), np.float64)

    @property
    def frame(self) -> Frame:
        return cast(Frame, self.observation)

    @property
    def previous_frame(self) -> Frame:
        self._keeps_previous = True
        return self._previous_frame

    @property
    def lives(self) -> int:
        return self._ale.lives()
