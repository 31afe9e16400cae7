"""Whole runs: the learners learn, and their checkpoints play."""

import numpy as np
import pytest

from llmens.agents.checkpoint import Checkpoint
from llmens.agents.networks import NetworkAgent
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.training import model
from llmens.training.dqn import DqnSettings
from llmens.training.learner import continued
from llmens.training.loop import train
from llmens.training.settings import LEARNERS
from tests.training.toys import CARTPOLE, LAMP, PACMAN, SLIDE, greedy_mean, started_vec_env, trained

NEURAL = ["dqn", "pqn", "reinforce", "sarsa"]


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("dqn", {"learning_starts": 0, "target_every": 50}),
        ("dqn", {"learning_starts": 0, "target_every": 50, "n_step": 3, "double": True}),
        ("pqn", {"rollout_steps": 4, "steps": 3000}),
        ("sarsa", {"games": 4}),
        ("q_learning", {}),
    ],
)
def test_true_values_are_found_despite_a_time_limit(tmp_path, learner, settings):
    """One-step targets that ended at the limit would give 0.67 and 1.33; from the next episode, 0.8 and 1.6."""
    checkpoint, _ = trained(SLIDE, tmp_path, learner, **{"steps": 1500, "gamma": 0.5, "epsilon_end": 1, **settings})
    assert NetworkAgent(checkpoint).preferences(np.eye(2)) == pytest.approx(np.array([[1, 1], [2, 2]]), abs=0.05)


@pytest.mark.parametrize(
    ("learner", "steps", "bar"),
    [
        ("dqn", 20_000, 150),
        ("pqn", 30_000, 100),
        ("sarsa", 20_000, 75),
        ("reinforce", 20_000, 100),
        ("q_learning", 40_000, 50),
    ],
)
def test_cartpole_is_learnt_with_default_settings(tmp_path, learner, steps, bar):
    """Random play scores about 22."""
    assert greedy_mean(trained(CARTPOLE, tmp_path, learner, steps=steps).checkpoint, CARTPOLE, 10) > bar


def test_the_table_crosses_the_frozen_lake(tmp_path):
    lake = EnvConfig(id="FrozenLake-v1", kwargs={"is_slippery": False})
    checkpoint, _ = trained(lake, tmp_path, "q_learning", steps=8000, gamma=0.9)
    assert NetworkAgent(checkpoint).preferences(np.eye(16)[:1]).max() == pytest.approx(0.9**5, abs=0.01)


@pytest.mark.parametrize("learner", NEURAL)
def test_each_network_learns_from_pixels(tmp_path, learner):
    settings = {"dqn": {"learning_starts": 50}, "pqn": {"rollout_steps": 4}, "reinforce": {"batch_size": 16}}
    checkpoint, _ = trained(LAMP, tmp_path, learner, steps=800, **settings.get(learner, {}))
    assert greedy_mean(checkpoint, LAMP, 20) == 1


def test_images_too_small_to_convolve_go_to_an_mlp(tmp_path):
    tiny = EnvConfig(id=LAMP.id, kwargs={"side": 5})
    assert greedy_mean(trained(tiny, tmp_path, "sarsa", steps=1500).checkpoint, tiny, 20) == 1


def test_bfloat16_learns_and_leaves_float32_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "cpu_has_bfloat16", lambda: True)  # torch emulates it where it must
    checkpoint, _ = trained(LAMP, tmp_path, "sarsa", steps=600, learning_rate=1e-3)
    assert {array.dtype.name for array in checkpoint.weights.values()} == {"float32"}
    assert greedy_mean(checkpoint, LAMP, 20) == 1


def test_the_papers_agent_makes_one_update_of_256_a_step(tmp_path, monkeypatch):
    updates = []
    regress = model.Model.regress

    def counted(self, observations, actions, targets, learning_rate):
        updates.append((len(observations), learning_rate))
        regress(self, observations, actions, targets, learning_rate)

    monkeypatch.setattr(model.Model, "regress", counted)
    paper = {"network": "nature", "batch_size": 256, "learning_rate": 5e-5, "replay_size": 10_000, "update_every": 1}
    checkpoint, _ = trained(PACMAN, tmp_path, "dqn", steps=12, games=1, learning_starts=11, **paper)
    assert updates == [(256, 5e-5)] * 2
    assert sum(array.size for array in checkpoint.weights.values()) == 8224 + 32_832 + 36_928 + 1_606_144 + 4617
    spec = checkpoint.spec
    assert (spec.input_shape, spec.actions, spec.sticky, spec.frame_skip) == ([4, 84, 84], 9, 0.25, 4)


@pytest.mark.parametrize("env", [CARTPOLE, LAMP], ids=["vector", "image"])
def test_a_saved_checkpoint_plays_as_the_network_did_in_training(tmp_path, env, monkeypatch):
    monkeypatch.setattr(model, "cpu_has_bfloat16", lambda: False)
    trained(env, tmp_path, "pqn", steps=64).checkpoint.save(tmp_path / "agent")
    checkpoint, observations = Checkpoint.load(tmp_path / "agent"), started_vec_env(env, games=3).observations
    network = model.Network(checkpoint.layers, "cpu", np.random.default_rng(0))
    network.load_weights(checkpoint.weights)
    assert NetworkAgent(checkpoint).preferences(observations) == pytest.approx(network.predict(observations), abs=1e-5)


def test_progress_ends_at_the_total_with_the_recent_score(tmp_path):
    reports = []
    _, curve = train(SLIDE, DqnSettings(steps=11, games=2), 0, tmp_path, progress=reports.append)
    assert curve == [(5, 2), (6, 2), (11, 2), (12, 2)]
    assert (reports[-1].step, reports[-1].total, reports[-1].recent_score) == (11, 11, 2)


def test_divergence_is_reported_with_its_cure(tmp_path):
    with pytest.raises(UserError, match=r"diverged.*Lower learning_rate"):
        trained(CARTPOLE, tmp_path, "dqn", steps=1000, learning_rate=1e20)


@pytest.mark.parametrize("learner", LEARNERS)
def test_training_on_starts_from_the_members_weights_and_not_from_new_ones(tmp_path, learner):
    first, _ = trained(CARTPOLE, tmp_path, learner, steps=600)
    settings = LEARNERS[learner](steps=600, learning_rate=1e-12)
    later, _ = train(CARTPOLE, settings, 1, tmp_path, start=first)
    assert (later.spec.algorithm, later.spec.kind == "logits") == (learner, learner == "reinforce")
    states = np.random.default_rng(0).normal(0, 0.1, (50, 4))
    assert NetworkAgent(later).preferences(states) == pytest.approx(NetworkAgent(first).preferences(states), abs=1e-5)


@pytest.mark.parametrize(("given", "epsilon"), [({}, 0.05), ({"epsilon_decay": 0.5, "epsilon_end": 0.0}, 0.125)])
def test_training_on_keeps_the_settings_and_does_not_explore_all_over_again(given, epsilon):
    more = continued(DqnSettings(steps=3, n_step=5, **given), 1000)
    assert (more.steps, more.n_step, more.epsilon_at(0)) == pytest.approx((1000, 5, epsilon))
