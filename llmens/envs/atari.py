"""Atari games, step for step as `gymnasium.make` plays them, with RAM, lives and the frame before the last."""

import math
import struct
from typing import Any, cast

import gymnasium
import numpy as np
from ale_py import Action, ALEState
from ale_py.env import AtariEnv as AleEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from llmens.envs.config import EnvInfo
from llmens.envs.env import Env, StepResult
from llmens.envs.generators import Seeding
from llmens.envs.state import Frame, State
from llmens.envs.step_count import count_step
from llmens.envs.wrappers import wrapper_chain

_DEFAULT_FRAME_SKIP = 4
_OUTER_LENGTH = 24  # where a serialised ALEState holds the length of the machine's part
_LENGTH = struct.Struct("<i")
_MAX_STICKY = 0.5  # above this, releasing a stuck button takes too many frames


def inspect_atari(
    registration: EnvSpec | None, gym_env: gymnasium.Env[Any, Any], info: EnvInfo
) -> tuple[type[Env], EnvInfo]:
    """Return the class that plays this ALE environment, and `info` with the emulator's settings filled in.

    Behind a wrapper that resizes or stacks the screens, a game stays of the kind `image`, and still has its lives.
    With `obs_type` "ram" or "grayscale" it is a `vector` environment, which is not inspected here and has no lives.
    `registration` is None for a game that a factory makes or that is given wrappers.
    """
    *wrappers, _ = wrapper_chain(gym_env)
    atari: Any = gym_env.unwrapped
    shows_screen = gym_env.observation_space.shape == (*atari.ale.getScreenDims(), 3)
    frame_skip = atari.spec.kwargs.get("frameskip", _DEFAULT_FRAME_SKIP) if registration else None
    is_plain = (
        registration is not None
        and registration.entry_point in ("ale_py.env:AtariEnv", "ale_py:AtariEnv", AleEnv)
        and all(type(wrapper) in (OrderEnforcing, TimeLimit) for wrapper in wrappers)
        and isinstance(frame_skip, int)
        and shows_screen
        and info.vector_actions is None
    )
    meanings = atari.get_action_meanings()
    remaps = gym_env.action_space != atari.action_space or any(
        isinstance(one, gymnasium.ActionWrapper) for one in wrappers
    )
    found = {
        "name": info.name.removesuffix("NoFrameskip").removesuffix("Deterministic"),
        "kind": "atari" if shows_screen else "image",
        "sticky": round(atari.ale.getFloat("repeat_action_probability"), 6),
        "frame_skip": frame_skip if is_plain else _measure_frame_skip(Env(gym_env, info, Seeding()), atari.ale),
        "fire_action": meanings.index("FIRE") if "FIRE" in meanings and not (remaps or info.vector_actions) else None,
    }
    return AtariEnv if is_plain else WrappedAtariEnv, info.model_copy(update=found)


def _measure_frame_skip(env: Env, ale: Any, steps: int = 40) -> int:
    """Count the emulator's frames in a step, since wrappers may skip some too. A random skip gives its rounded mean."""
    env.reset(0)
    action = env.info.action_space.likeliest(np.zeros((1, env.info.actions)), None)[0]
    first, taken, done = ale.getEpisodeFrameNumber(), 0, False
    while taken < steps and not done:
        taken, done = taken + 1, env.step(action).done
    return max(1, round(int(ale.getEpisodeFrameNumber() - first) / taken))


class _AleEnv(Env):
    """An environment that reads the lives and the RAM from the emulator."""

    def __init__(self, gym_env: gymnasium.Env[Any, Any], info: EnvInfo, seeding: Seeding) -> None:
        super().__init__(gym_env, info, seeding)
        self._atari: Any = gym_env.unwrapped

    @property
    def state(self) -> State:
        return np.asarray(self._atari.ale.getRAM(), np.float64) if self.info.kind == "atari" else super().state

    @property
    def lives(self) -> int:
        return int(self._atari.ale.lives())


class AtariEnv(_AleEnv):
    """A game with no wrapper but a time limit. It steps the emulator itself, and so can keep the previous frame."""

    needs_check = restores_by_replay = False

    def __init__(self, gym_env: gymnasium.Env[Any, Any], info: EnvInfo, seeding: Seeding) -> None:
        super().__init__(gym_env, info, seeding)
        self._buttons = [Action.__members__[meaning] for meaning in self._atari.get_action_meanings()]
        self._time_limit = gym_env.spec.max_episode_steps if gym_env.spec else None
        self._steps = 0
        self._keeps_previous = False  # until a preprocessor asks for it, at an episode's first step
        self._reseeder = Reseeder(self._atari, info.sticky or 0)

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        if seed is not None and self._reseeder.usable:
            seeds = self._reseeder.seed(seed)
            super().reset(None, options)
            self.history, self.last_info["seeds"] = [seed], seeds
        else:
            super().reset(seed, options)
        self._previous_frame: Frame = self.observation
        self._steps = 0

    def step(self, action: int) -> StepResult:
        count_step()
        self.history.append(action)
        ale, buttons = self._atari.ale, self._buttons[action]
        reward = sum(ale.act(buttons) for _ in range(cast(int, self.info.frame_skip) - 1))
        self._previous_frame = ale.getScreenRGB() if self._keeps_previous else self.observation
        reward += ale.act(buttons)
        self.observation = ale.getScreenRGB()
        frames = {"episode_frame_number": ale.getEpisodeFrameNumber(), "frame_number": ale.getFrameNumber()}
        self.last_info = {"lives": ale.lives(), **frames}
        self._steps += 1
        out_of_time = self._time_limit is not None and self._steps >= self._time_limit
        return StepResult(float(reward), ale.game_over(with_truncation=False), ale.game_truncated() or out_of_time)

    def branch_from(self, other: Env, rng: np.random.Generator) -> None:
        """Copy the emulator's state without its random generator, so that sticky actions are drawn afresh."""
        assert isinstance(other, AtariEnv)
        self.reset(int(rng.integers(2**31)))
        self._atari.ale.restoreState(other._atari.ale.cloneState())
        self.observation, self._previous_frame = other.observation, other._previous_frame
        self._keeps_previous, self._steps = other._keeps_previous, other._steps

    @property
    def previous_frame(self) -> Frame:
        self._keeps_previous = True
        return self._previous_frame


class Reseeder:
    """Seeds the emulator without loading its ROM again, which takes as long as 400 steps.

    It keeps the state of the freshly loaded ROM, and writes each seed's Mersenne Twister into it, as text. Where this
    build of ALE stores the generator otherwise, or the game draws from it while loading, `usable` is false.
    """

    def __init__(self, new_env: AleEnv, sticky: float) -> None:
        self._env = new_env
        words = _twister_words(new_env.ale.getInt("random_seed") % 2**32)
        loaded = new_env.ale.cloneState(include_rng=True).__getstate__()
        self._before, found, self._after = (loaded[0] if isinstance(loaded, tuple) else loaded).partition(words)
        self._words = len(words)
        self.usable = bool(found) and sticky <= _MAX_STICKY
        self._releases = math.ceil(math.log(1e-20, sticky)) if 0 < sticky <= _MAX_STICKY else 1

    def seed(self, seed: int) -> tuple[int, int]:
        """Leave the emulator as if its ROM had been loaded with this seed, and return ALE's two seeds."""
        for _ in range(self._releases):  # the last button, which may stick, is no part of a saved state
            self._env.ale.act(Action.NOOP)
        seeds = self._env.seed_game(seed)
        words, before = _twister_words(seeds[1]), bytearray(self._before)
        for place in (_OUTER_LENGTH, len(before) - _LENGTH.size):
            _LENGTH.pack_into(before, place, _LENGTH.unpack_from(before, place)[0] + len(words) - self._words)
        self._env.ale.restoreState(ALEState(bytes(before) + words + self._after))
        return seeds


def _twister_words(seed: int) -> bytes:
    state = np.random.RandomState(int(seed)).get_state(legacy=False)
    return " ".join(map(str, state["state"]["key"].tolist())).encode()


class _WatchedEmulator:
    """A proxy for an environment's emulator that keeps the screen from before the last frame."""

    def __init__(self, ale: Any) -> None:
        self._ale = ale
        self.previous_screen: Frame | None = None

    def act(self, *args: Any) -> Any:
        self.previous_screen = self._ale.getScreenRGB()
        return self._ale.act(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ale, name)


class WrappedAtariEnv(_AleEnv):
    """A game that is played through Gymnasium, with all of its wrappers."""

    _previous_frame: Frame | None = None

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        super().reset(seed, options)
        self._previous_frame = None

    def step(self, action: int) -> StepResult:
        """Where a wrapper changes the picture, the emulator's earlier screen does not match it and is not kept."""
        result, ale = super().step(action), self._atari.ale
        matches = isinstance(ale, _WatchedEmulator) and np.array_equal(self.observation, ale.getScreenRGB())
        self._previous_frame = ale.previous_screen if matches else None
        return result

    def branch_from(self, other: Env, rng: np.random.Generator) -> None:
        """Replay the episode, then load the ROM with a new seed, so that sticky actions are drawn afresh."""
        self._watch()
        super().branch_from(other, rng)
        state = self._atari.ale.cloneState()
        self._atari.seed_game(int(rng.integers(2**31)))
        self._atari.load_game()
        self._atari.ale.restoreState(state)

    @property
    def previous_frame(self) -> Frame:
        self._watch()
        return self.frame if self._previous_frame is None else self._previous_frame

    def _watch(self) -> None:
        """Start keeping the previous frame. That costs time, so it waits until a preprocessor asks for it."""
        if self.info.kind == "atari" and not isinstance(self._atari.ale, _WatchedEmulator):
            self._atari.ale = _WatchedEmulator(self._atari.ale)
