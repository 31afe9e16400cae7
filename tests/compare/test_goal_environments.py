"""Goal environments of other packages get, from `llmens compare`, the success rates that a plain loop gives."""

import re

import gymnasium
import numpy as np
import pytest

from llmens.core.seeding import episode_seed
from tests.pipeline.workspaces import command

pytestmark = pytest.mark.slow


def parking():
    return gymnasium.make("highway_env:parking-v0", config={"duration": 12, "simulation_frequency": 5})


def drive(seen, speed):
    x, y, vx, vy, cos, sin = seen["observation"]
    way = 100 * (seen["desired_goal"][:2] - (x, y))
    aim = way - 0.6 * max(np.hypot(*way) - 2, 0) * seen["desired_goal"][4:]
    angle = np.arctan2(cos * aim[1] - sin * aim[0], cos * aim[0] + sin * aim[1])
    return np.float32(np.clip([(speed - 5 * (vx * cos + vy * sin)) / 2, 2 * angle], -1, 1))


def maze():
    return gymnasium.make("gymnasium_robotics:PointMaze_UMaze-v3", max_episode_steps=100)


def roll(seen, speed):
    """Head straight for the goal, which a wall may hide."""
    way = seen["desired_goal"] - seen["achieved_goal"]
    return np.float32(np.clip(speed**2 * way / 3 - seen["observation"][2:], -1, 1))


def slow(seen):
    return (drive if len(seen["observation"]) == 6 else roll)(seen, 1.5)


def fast(seen):
    return (drive if len(seen["observation"]) == 6 else roll)(seen, 4)


def plain_loop(env, agent, episodes):
    successes = 0
    for index in range(episodes):
        (seen, info), is_over = env.reset(seed=episode_seed(0, 0, "test", index)), False
        while not is_over:
            seen, _, terminated, truncated, info = env.step(agent(seen))
            is_over = terminated or truncated
        successes += bool(info["success"] if "success" in info else info["is_success"])
    return successes / episodes


@pytest.mark.parametrize(
    ("package", "make", "episodes"), [("highway_env", parking, 8), ("gymnasium_robotics", maze, 20)]
)
def test_the_success_rates_are_those_of_a_plain_loop(package, make, episodes, capsys):
    pytest.importorskip(package, reason=f"{package}, which has the goal environment, is not installed")
    agents = [f"{__name__}:{agent.__name__}" for agent in (slow, fast)]
    command("compare", "--env", f"{__name__}:{make.__name__}", "--episodes", episodes, *agents)
    printed = capsys.readouterr().out
    rates = {agent.__name__: plain_loop(make(), agent, episodes) for agent in (slow, fast)}
    assert any(0 < rate < 1 for rate in rates.values())
    shown = dict(re.findall(r"^  (slow|fast) .* (\d+%)", printed, re.M))
    assert shown == {name: f"{rate:.0%}" for name, rate in rates.items()}
    print(printed, rates)
