"""The environments of `equal_budget.py` that need more than an id. Their packages are in `requirements.txt` here."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import DtypeObservation, FlattenObservation
from numpy.typing import NDArray


def point_maze() -> gymnasium.Env:
    """A ball in a U-shaped maze earns 1 for each of 300 steps that it spends at the goal. Observations are a `Dict`."""
    env = gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3")
    Path(env.unwrapped.tmp_xml_file_path).unlink()  # the package leaves one behind for every instance
    return env


class Masked2048(gymnasium.Wrapper):
    """The game 2048 with a one-hot board. Only moves that change the board are allowed."""

    def __init__(self) -> None:
        game = gymnasium.make("gymnasium_2048:gymnasium_2048/TwentyFortyEight-v0", max_episode_steps=1000)
        super().__init__(DtypeObservation(FlattenObservation(game), np.float32))

    def action_masks(self) -> NDArray[np.bool_]:
        game = self.unwrapped
        return np.array([game.apply_action(game.board, action)[2] for action in range(4)])


class InParts(gymnasium.Wrapper):
    """Each episode draws one of several goals, which is appended to the observation. A specialist's `part` fixes it."""

    goals: NDArray[np.float64]

    def __init__(self, env: gymnasium.Env, part: int | None) -> None:
        super().__init__(env)
        self.fixed_part, self.part = part, 0
        self.observation_space = Box(-np.inf, np.inf, (env.observation_space.shape[0] + self.goals.shape[1],), float)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.part = int(self.np_random.integers(len(self.goals))) if self.fixed_part is None else self.fixed_part
        return np.append(observation, self.goals[self.part]), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return np.append(observation, self.goals[self.part]), self.reward(reward, info), terminated, truncated, info

    def reward(self, original: Any, info: dict[str, Any]) -> float:
        raise NotImplementedError


class FourTargetReacher(InParts):
    """An arm with nine discrete actions reaches for one of four targets, for 50 steps (after Barreto et al., 2017)."""

    goals = np.array([[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]])

    def __init__(self, part: int | None = None) -> None:
        super().__init__(gymnasium.make("mo_gymnasium:mo-reacher-v5", disable_env_checker=True), part)

    def reward(self, original: Any, info: dict[str, Any]) -> float:
        return float(original[self.part])


class TwoWayCheetah(InParts):
    """HalfCheetah is told to run forwards or backwards, for 200 steps (after Finn et al., 2017)."""

    goals = np.array([[1.0], [-1.0]])

    def __init__(self, part: int | None = None) -> None:
        super().__init__(gymnasium.make("HalfCheetah-v5", max_episode_steps=200), part)

    def reward(self, original: Any, info: dict[str, Any]) -> float:
        return float(self.goals[self.part, 0] * info["reward_forward"] + info["reward_ctrl"])
