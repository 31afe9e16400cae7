"""Atari games, step for step as `gymnasium.make` plays them, with RAM, lives and the frame before the last."""

from typing import Any, cast

import gymnasium
import numpy as np
from ale_py.env import AtariEnv as AleEnv
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from llmens.envs.config import EnvInfo
from llmens.envs.env import Env, StepResult
from llmens.envs.generators import Seeding, layers
from llmens.envs.reseeding import Reseeder
from llmens.envs.state import Frame, State


def is_plain_atari(registration: Registration, env: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether nothing but a time limit lies between the player and the emulator's colour screen."""
    *wrappers, atari = layers(env)
    return (
        registration.entry_point in ("ale_py.env:AtariEnv", "ale_py:AtariEnv", AleEnv)
        and all(type(wrapper) in (OrderEnforcing, TimeLimit) for wrapper in wrappers)
        and isinstance(cast(AleEnv, atari)._frameskip, int)
        and shows_screen(env)
    )


def shows_screen(env: gymnasium.Env[Any, Any]) -> bool:
    """Tell whether the observations have the shape of the emulator's colour screen."""
    return env.observation_space.shape == (*cast(AleEnv, env.unwrapped).ale.getScreenDims(), 3)


class AtariEnv(Env):
    """Drives the emulator directly, which is faster. Only for an environment that `is_plain_atari`."""

    restores_by_replay = False

    def __init__(self, env: gymnasium.Env[Any, Any], info: EnvInfo, seeding: Seeding) -> None:
        super().__init__(env, info, seeding)
        self._ale = cast(AleEnv, env.unwrapped).ale
        self._buttons = cast(AleEnv, env.unwrapped)._action_set
        self._frame_skip = cast(int, info.frame_skip)
        self._time_limit = env.spec.max_episode_steps if env.spec else None
        self._steps = 0
        self._keeps_previous = False  # until someone asks, which a view does at an episode's first step
        self._reseeder = Reseeder(cast(AleEnv, env.unwrapped), info.sticky or 0)
        env.reset()  # its wrappers must have seen a reset

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        if seed is not None and self._reseeder.usable:
            self._details = {"seeds": self._reseeder.reset(seed)}
            self.observation, self.history = self._ale.getScreenRGB(), [seed]
        else:
            super().reset(seed, options)
        self._previous_frame: Frame = self.observation
        self._steps = 0

    def step(self, action: int) -> StepResult:
        self.history.append(action)
        ale, buttons = self._ale, self._buttons[action]
        reward = sum(ale.act(buttons) for _ in range(self._frame_skip - 1))
        self._previous_frame = ale.getScreenRGB() if self._keeps_previous else self.observation
        reward += ale.act(buttons)
        self.observation = ale.getScreenRGB()
        self._steps += 1
        out_of_time = self._time_limit is not None and self._steps >= self._time_limit
        return StepResult(float(reward), ale.game_over(with_truncation=False), ale.game_truncated() or out_of_time)

    def branch_from(self, other: Env, rng: np.random.Generator) -> None:
        """The emulator's state is copied without its random stream, so sticky actions fall afresh."""
        assert isinstance(other, AtariEnv)
        self.reset(int(rng.integers(2**31)))
        self._ale.restoreState(other._ale.cloneState())
        self.observation, self._previous_frame = other.observation, other._previous_frame
        self._keeps_previous, self._steps = other._keeps_previous, other._steps

    @property
    def details(self) -> dict[str, Any]:
        return {**({} if self._steps else self._details), **cast(AleEnv, self.env.unwrapped)._get_info()}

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


class _WatchedEmulator:
    """Stands in for an environment's emulator, and keeps the screen from before the last frame."""

    def __init__(self, ale: Any) -> None:
        self._ale = ale
        self.previous_screen: Frame | None = None

    def act(self, *args: Any) -> Any:
        self.previous_screen = self._ale.getScreenRGB()
        return self._ale.act(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ale, name)


class WrappedAtariEnv(Env):
    """Plays through every wrapper and subclass, and reads the lives and the RAM from the emulator below them."""

    def __init__(self, env: gymnasium.Env[Any, Any], info: EnvInfo, seeding: Seeding) -> None:
        super().__init__(env, info, seeding)
        self._atari: Any = env.unwrapped
        self._previous_frame: Frame | None = None

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        super().reset(seed, options)
        self._previous_frame = None

    def step(self, action: int) -> StepResult:
        """Where a wrapper changes the picture, the emulator's earlier screen does not match it and is not kept."""
        outcome, ale = super().step(action), self._atari.ale
        matches = isinstance(ale, _WatchedEmulator) and np.array_equal(self.observation, ale.getScreenRGB())
        self._previous_frame = ale.previous_screen if matches else None
        return outcome

    def branch_from(self, other: Env, rng: np.random.Generator) -> None:
        """Loading the ROM again gives the emulator a new random stream, so that sticky actions fall afresh."""
        self._watch()
        super().branch_from(other, rng)
        state = self._atari.ale.cloneState()
        self._atari.seed_game(int(rng.integers(2**31)))
        self._atari.load_game()
        self._atari.ale.restoreState(state)

    @property
    def state(self) -> State:
        return np.asarray(self._atari.ale.getRAM(), np.float64) if self.info.kind == "atari" else super().state

    @property
    def previous_frame(self) -> Frame:
        self._watch()
        return self.frame if self._previous_frame is None else self._previous_frame

    @property
    def lives(self) -> int:
        return int(self._atari.ale.lives())

    def _watch(self) -> None:
        """Watching costs time, so it starts when someone asks, which a view does at an episode's first step."""
        if self.info.kind == "atari" and not isinstance(self._atari.ale, _WatchedEmulator):
            self._atari.ale = _WatchedEmulator(self._atari.ale)
