"""The RL Zoo's public agents, read with default settings. `pytest -s` prints their scores."""

import csv

import numpy as np
import pytest

from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.experience.rollout import rollout
from llmens.importers.score_check import check_scores
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from tests.importers.foreign import read

PLAYED_IN = {
    "CartPole-v1": ("CartPole-v1", 10),
    "Acrobot-v1": ("Acrobot-v1", 50),
    "Pendulum-v1": ("Pendulum-v1", 100),
    "LunarLander-v2": ("LunarLander-v3", 50),
    "LunarLanderContinuous-v2": ("LunarLanderContinuous-v3", 50),
    "BipedalWalker-v3": ("BipedalWalker-v3", 16),
    "Walker2d-v3": ("Walker2d-v4", 8),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("trained_in", PLAYED_IN)
def test_an_environments_agents_play_in_one_pool_and_reach_their_published_scores(shared_agents, trained_in):
    env_id, count = PLAYED_IN[trained_in]
    if trained_in == "Walker2d-v3":
        pytest.importorskip("mujoco", reason="MuJoCo is an extra")
    checkpoints = {file.parts[-3]: read(file, env_id) for file in sorted(shared_agents.glob(f"*/{trained_in}_1/*.zip"))}
    check_scores(checkpoints, len(checkpoints), EnvConfig(id=env_id), 0)
    envs = EnvPool(EnvConfig(id=env_id))
    pool = Pool({name: NetworkAgent(checkpoint) for name, checkpoint in checkpoints.items()}, envs.info)
    rows = csv.DictReader((shared_agents / "published_scores.csv").read_text().splitlines())
    published = {row["algorithm"]: row for row in rows if row["env"] == trained_in}
    assert set(published) == set(checkpoints)
    missed = []
    for name, row in published.items():
        policy = Policy(pool, [Actor(kind="member", name=name)], 0.0)
        episodes = rollout(policy, envs, (Episode(index, 100 + index) for index in range(count)), 27_000)
        scores = np.array([episode.score for episode in episodes])
        mean, std, theirs = float(row["mean"]), float(row["std"]), int(row["episodes"])
        print(f"{name} {env_id}: {scores.mean():.1f} ± {scores.std() / np.sqrt(count):.1f}, published {mean:.1f}")
        if (name, trained_in) == ("ppo", "BipedalWalker-v3"):
            # The published figure has no falls. This file falls in Stable-Baselines3 too, and did so in training.
            returns = checkpoints[name].record.returns
            mean, std, theirs = returns.mean(), returns.std(), len(returns)
        error = np.sqrt(max(scores.std(), std) ** 2 / count + std**2 / theirs)
        # Walker2d's simulator has changed since version 3, so its agents need only walk: standing still earns 1,000.
        if not (scores.mean() > 1000 if trained_in == "Walker2d-v3" else abs(scores.mean() - mean) <= 3 * error):
            missed.append(name)
    assert not missed
