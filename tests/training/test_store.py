"""The store of members: which entries of a pool name one agent."""

import pytest

from llmens.envs.config import EnvConfig
from llmens.workspace.members import expand_pool
from llmens.workspace.paths import agent_path
from llmens.workspace.plans import TrainPlan
from tests.training.stage import build_pool

CARTPOLE = EnvConfig(id="CartPole-v1")
DQN = {"learner": "dqn", "steps": 40}


def build(root, entry):
    """The jobs that had to run, and the pool's checkpoint."""
    members = expand_pool([entry], "params.yaml", "pool")
    plan = TrainPlan(study="study", env=CARTPOLE, env_source=[], seed=0, repeats=1, members=members)
    ran = build_pool(plan, root)
    return ran, agent_path(root / "draft", 0, members[0].name).read_bytes()


@pytest.mark.parametrize("default", [{"hidden": 64}, {"grid": {"gamma": [0.99]}}, {"epsilon_start": 1}])
def test_a_default_spelled_out_names_the_same_agent(tmp_path, default):
    _, agent = build(tmp_path, DQN)
    assert build(tmp_path, DQN | default) == ([], agent)


@pytest.mark.parametrize("change", [{"hidden": 32}, {"seeds": [1]}])
def test_another_setting_or_seed_trains_another_agent(tmp_path, change):
    _, agent = build(tmp_path, DQN)
    ran, other = build(tmp_path, DQN | change)
    assert len(ran) == 1
    assert other != agent
