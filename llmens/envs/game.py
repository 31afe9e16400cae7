"""A running environment with discrete actions and raw rewards."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from llmens.envs.moment import Frame, State
from llmens.envs.spec import EnvInfo

_RESET = -1


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool


class Game:
    """A `Scene` that can be played. It never resets by itself, so the last observation is the true one."""

    observation: Any

    def __init__(self, env: gymnasium.Env[Any, Any], info: EnvInfo) -> None:
        self.env = env
        self.info = info
        self.history: list[int] = []
        """The last seed, then every action and unseeded reset since. `replay` takes it."""
        self._frame: Frame | None = None
        self._space = env.observation_space
        self._is_box = isinstance(self._space, spaces.Box)
        env.unwrapped.render_mode = None  # with a render mode, LunarLander simulates its exhaust at every step

    def reset(self, seed: int | None) -> None:
        """Without a seed the random stream goes on."""
        self.observation, _ = self.env.reset(seed=seed)
        self._frame = None
        if seed is None:
            self.history.append(_RESET)
        else:
            self.history = [seed]

    def step(self, action: int) -> Outcome:
        self.history.append(action)
        self.observation, reward, terminated, truncated, _ = self.env.step(action + self.info.first_action)
        self._frame = None
        return Outcome(float(reward), bool(terminated), bool(truncated))

    def replay(self, history: Sequence[int]) -> None:
        """Restore a state exactly. Copying would not do: a copied Box2D world silently loses its bodies."""
        self.reset(history[0])
        for action in history[1:]:
            if action == _RESET:
                self.reset(None)
            else:
                self.step(action)

    def branch_from(self, other: "Game", rng: np.random.Generator) -> None:
        """Take on the state of `other`, but not its future luck."""
        self.replay(other.history)
        self.env.unwrapped.np_random = np.random.default_rng(rng.integers(2**63))

    @property
    def state(self) -> State:
        if self.info.kind == "image":
            return np.empty(0)
        flat = self.observation if self._is_box else spaces.flatten(self._space, self.observation)
        return np.array(flat, np.float64).ravel()

    @property
    def frame(self) -> Frame:
        if self.info.kind == "image":
            return image_as_frame(self.observation)
        if self._frame is None:
            self.env.unwrapped.render_mode = "rgb_array"
            self._frame = np.asarray(self.env.unwrapped.render(), np.uint8)
            self.env.unwrapped.render_mode = None
        return self._frame

    @property
    def previous_frame(self) -> Frame:
        return self.frame

    @property
    def lives(self) -> int:
        return 0


def image_as_frame(image: Frame) -> Frame:
    """Colour images as they are; of any other the last channel, in grey."""
    return image if image.shape[2] == 3 else np.repeat(image[:, :, -1:], 3, axis=2)


def can_restore(first: Game, second: Game, seed: int) -> bool:
    """Whether a replay really reaches the same state. Some environments ignore their seed."""
    first.reset(seed)
    for step in range(10):
        outcome = first.step(step % first.info.actions)
        if outcome.terminated or outcome.truncated:
            break
    second.replay(first.history)
    part = "state" if first.info.kind == "vector" else "frame"
    return np.array_equal(getattr(first, part), getattr(second, part))
