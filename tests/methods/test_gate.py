"""The gate, on worked examples and in rooms where the right member is known."""

import numpy as np
import pytest
import torch

import llmens
from llmens.agents.networks import NetworkAgent
from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.methods.critic import Critic, GateNetwork, PcaProjection, Segment, corrected_returns
from llmens.methods.gate import GateSelector, GateSpec, trust_by_situation
from llmens.methods.gate_learning import GateLearning
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.rollout import rollout, within_budget
from llmens.policies.spec import Resources
from tests.policies.test_play import ROOMS, SPECIALISTS, mean_score
from tests.training.toys import LAMP, trained


def learnt(agents, env, budget, usual_steps):
    """Episodes of the gate on unseen seeds, by how many are played side by side; and the steps that it spent."""
    games = EnvPool(env)
    recipe = GateSpec(actors=[Actor(kind="member", name=name) for name in agents], interval=30, weights="gate")
    panel = recipe.consultation(Resources(Pool(agents, games.info)))
    seeds = iter(range(10**6))

    def play_steps(selector, steps):
        episodes = within_budget((Episode(seed, seed) for seed in seeds), steps, usual_steps)
        return rollout(Policy(panel.pool, recipe.actors, 0, selector), games, episodes, 1000)

    learning = GateLearning(recipe, panel, play_steps, np.random.default_rng(0))
    policy = Policy(panel.pool, recipe.actors, 0, GateSelector(panel, learning.run(budget)[0].values))

    def played(num_envs):
        episodes = rollout(policy, EnvPool(env, num_envs), (Episode(index, 10**7 + index) for index in range(20)), 1000)
        return sorted(episodes, key=lambda episode: episode.index)

    return played, learning.steps


def life(proposed, actions, rewards, cut_off=False, features=None):
    return Segment(features, np.eye(3, dtype=bool)[proposed], np.array(actions), np.array(rewards, float), cut_off)


@pytest.mark.parametrize(("cut_off", "returns"), [(False, [2.5, 2]), (True, [3, 4])])
def test_returns_count_on_the_best_proposal_and_not_on_the_best_action(cut_off, returns):
    """Nobody proposes action 2, so the second state is worth 4. Its error is 2 - 4 = -2, or 0 if half of 4 follows.
    The first return is 1 + 4 / 2, and a quarter of that error."""
    values = np.array([[1.0, 0, 9], [3, 4, 9]])
    found = corrected_returns(life([[0, 1], [0, 1]], [0, 1], [1, 2], cut_off), values, 0, gamma=0.5, trace_decay=0.5)
    assert found.tolist() == returns


def test_returns_allow_for_exploration():
    values = np.array([[0.0, 0, 0], [3, 0, 9]])
    assert corrected_returns(life([[0], [0]], [0, 0], [0, 3]), values, 0.5, 1, 0)[0] == (3 + 4) / 2


@pytest.mark.parametrize("expected_length", [60, 600])
def test_the_gate_finds_each_specialists_room_within_its_budget(expected_length):
    played, steps = learnt(SPECIALISTS, EnvConfig(id=ROOMS), 6000, expected_length)
    assert mean_score(played(None)) == 60
    assert steps == pytest.approx(6000, abs=60)


def test_on_images_it_reads_the_features_of_a_member_that_cannot_play(tmp_path):
    """The network has learnt nothing, and the other two always give the same answer."""
    agents = {"dark": llmens.as_agent(lambda _: 0, LAMP.id), "lit": llmens.as_agent(lambda _: 1, LAMP.id)}
    agents["network"] = NetworkAgent(trained(LAMP, tmp_path, "dqn", steps=4).checkpoint)
    played, _ = learnt(agents, LAMP, 600, 1)
    together, alone = played(None), played(1)
    assert mean_score(together) == 1
    assert [episode.actors for episode in together] == [episode.actors for episode in alone]


def test_a_stored_gate_gives_the_values_of_the_critic_that_it_came_from(tmp_path):
    rng = np.random.default_rng(0)
    features = [rng.normal(5, 3, (300, size)).astype(np.float32) for size in (4, 250)] + [np.ones((300, 2), np.float32)]
    compression = PcaProjection(features, rng)
    critic, state = Critic(compression.size, 3, 0.1, rng), torch.get_rng_state()
    taught = life([[0]] * 300, rng.integers(3, size=300), rng.normal(size=300), features=compression(features))
    for _ in range(30):
        critic.learn([taught], 1)
    compression.before(critic.weights()).save(tmp_path / "gate")
    values = critic.values(compression(features))
    assert np.ptp(values, axis=1).mean() > 0.01
    assert GateNetwork.load(tmp_path / "gate").values(features) == pytest.approx(values, abs=1e-4)
    assert torch.equal(state, torch.get_rng_state())


def test_the_account_credits_a_tie_to_the_better_member():
    proposal_values = np.array([[1.0, 1], [1, 2], [1, 4], [5, 0]])
    calm, storm = trust_by_situation(proposal_values, np.array([0, 0, 0, 2]), ["calm", "never met", "storm"])
    assert (calm.steps, calm.shares, calm.advantages) == (3, [1 / 3, 2 / 3], [0, 2])
    assert (storm.situation, storm.shares) == ("storm", [1, 0])
