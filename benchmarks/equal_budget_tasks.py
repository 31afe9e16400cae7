"""The recipe of `equal_budget.py`: its eight tasks, how their pools are trained, and the rival that starts afresh.

"The Zoo" is `hyperparams/` of RL Baselines3 Zoo 2.9.2. A setting that is not named is Stable-Baselines3's default.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import sb3_contrib
import stable_baselines3 as sb3
from equal_budget_envs import FourTargetReacher, Masked2048, TwoWayCheetah, point_maze
from stable_baselines3.common.base_class import BaseAlgorithm


@dataclass(frozen=True)
class Learner:
    algorithm: type[BaseAlgorithm]
    settings: dict[str, Any]
    envs: int = 1
    normalize: dict[str, Any] | None = None
    """The arguments of `VecNormalize`, or None to train without it."""


@dataclass(frozen=True)
class Task:
    env: str | Callable[..., gymnasium.Env]
    members: tuple[Learner, ...]
    member_steps: int
    scratch: Learner | None = None
    specialists: bool = False
    """Member i is trained only on part i of the task."""

    @property
    def env_name(self) -> str:
        return self.env if isinstance(self.env, str) else self.env.__name__

    def make(self, **arguments: int) -> gymnasium.Env:
        return gymnasium.make(self.env) if isinstance(self.env, str) else self.env(**arguments)


PPO = Learner(sb3.PPO, {"n_steps": 250, "batch_size": 125}, envs=8, normalize={})
TRPO = replace(PPO, algorithm=sb3_contrib.TRPO)
A2C = Learner(sb3.A2C, {}, envs=8, normalize={})
DQN = Learner(sb3.DQN, {"learning_rate": 1e-3, "batch_size": 128, "target_update_interval": 250})
ONE_HOT = {"norm_obs": False}
MASKABLE_PPO = replace(PPO, algorithm=sb3_contrib.MaskablePPO, normalize=ONE_HOT)

# The Zoo's settings for HalfCheetah and Walker2d.
MUJOCO_SAC = Learner(sb3.SAC, {"learning_starts": 10_000})
# The Zoo's settings for BipedalWalker.
BIPEDAL_SAC = Learner(
    sb3.SAC,
    {
        "learning_rate": 7.3e-4,
        "buffer_size": 300_000,
        "gamma": 0.98,
        "tau": 0.02,
        "train_freq": 64,
        "gradient_steps": 64,
        "learning_starts": 10_000,
        "use_sde": True,
        "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300], "use_expln": True},
    },
)
# The Zoo's settings for Acrobot. It has none for the reacher, which also has few observations and actions.
ACROBOT_DQN = Learner(
    sb3.DQN,
    {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
)
# The Zoo has no maze. These are its settings for FetchReach, but with the default discount and network in place of
# 0.95 and 64 x 64, since the maze's episodes are six times as long.
HER_SAC = Learner(
    sb3.SAC,
    {
        "learning_rate": 1e-3,
        "learning_starts": 1000,
        "replay_buffer_class": sb3.HerReplayBuffer,
        "replay_buffer_kwargs": {"goal_selection_strategy": "future", "n_sampled_goal": 4},
    },
    normalize={},
)
# The Zoo has no masked task. These are its settings for 100,000 steps of PPO on MiniGrid's small grids.
GRID_PPO = replace(MASKABLE_PPO, settings={"n_steps": 128, "batch_size": 64, "learning_rate": 2.5e-4})

TASKS = {
    "walker2d": Task("Walker2d-v5", (PPO, TRPO, A2C), 50_000, MUJOCO_SAC),
    "halfcheetah": Task("HalfCheetah-v5", (PPO, TRPO, A2C), 60_000, MUJOCO_SAC),
    "bipedalwalker": Task("BipedalWalker-v3", (PPO, TRPO, A2C), 50_000, BIPEDAL_SAC),
    "acrobot": Task("Acrobot-v1", (PPO, A2C, DQN), 10_000, ACROBOT_DQN),
    "maze": Task(point_maze, (PPO, TRPO, A2C), 40_000, HER_SAC),
    "game2048": Task(Masked2048, (MASKABLE_PPO, MASKABLE_PPO, replace(A2C, normalize=ONE_HOT)), 40_000, GRID_PPO),
    "reacher_specialists": Task(FourTargetReacher, (PPO, TRPO, A2C, DQN), 24_000, ACROBOT_DQN, specialists=True),
    "cheetah_specialists": Task(TwoWayCheetah, (PPO, TRPO), 80_000, MUJOCO_SAC, specialists=True),
}
