"""Does a controller that an LLM writes add to a weak pool? Six tasks, each with 50,000 steps and three seeds."""

from pathlib import Path

from controller_envs import Battery, Crane, Shop, flappy_bird
from equal_budget_tasks import A2C, DQN, PPO, TRPO, Task
from equal_budget_tasks import TASKS as EQUAL_BUDGET_TASKS

BUDGET = 50_000
TASKS = {
    "crane": Task(Crane, (PPO, TRPO, A2C), 40_000),
    "battery": Task(Battery, (PPO, TRPO, A2C), 40_000),
    "shop": Task(Shop, (PPO, A2C, DQN), 40_000),
    "flappy_bird": Task(flappy_bird, (PPO, A2C, DQN), 40_000),
    "reacher": Task("Reacher-v5", (PPO, TRPO, A2C), 40_000),
    "maze": EQUAL_BUDGET_TASKS["maze"],
}
DESCRIPTIONS = Path(__file__).with_name("controller_tasks.yaml")
