"""The encoder of `fused` on images: it learns to see what no member sees, and is stored and exported whole."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO

import llmens
from llmens.agents.agent import FileMember
from llmens.agents.networks import NetworkAgent
from llmens.agents.onnx_agent import open_session
from llmens.agents.pool import Pool
from llmens.core.files import read_arrays
from llmens.envs.make import env_info
from llmens.export.onnx_policy import write_policy
from llmens.methods.critics import learning as critic_learning
from llmens.methods.critics.encoder import Encoder, shifted
from llmens.methods.critics.settings import CriticSettings, fused_settings
from llmens.methods.fused import CriticJob, Learnt
from llmens.methods.settings import SearchSettings
from llmens.training import model
from tests.envs.toys import registered
from tests.methods.studies import evaluated
from tests.methods.test_critics import Learning
from tests.policies.test_play import mean_score
from tests.training.toys import LAMP, Lamp, trained

SETTINGS = {"components": 4, "hidden": 16, "layers": 1, "batch_size": 32, "passes": 20, "encoder_rate": 1.0}
SETTINGS |= {"value_size": 0.0, "averaging": 0.1, "num_envs": 8}


class Dimmer(Lamp):
    """The best action is 0.4 if the picture is bright, and -0.4 if it is dark."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        return self.picture, 1 - abs(float(action[0]) - (0.4 if self.lit else -0.4)), True, False, {}


def blind(checkpoint):
    """Return the agent with a first convolution that gives the same for every image."""
    place = [layer.op for layer in checkpoint.layers].index("conv")
    weight, bias = f"{place}.weight", f"{place}.bias"
    changed = {weight: np.zeros_like(checkpoint.weights[weight]), bias: np.full_like(checkpoint.weights[bias], 0.1)}
    return NetworkAgent(replace(checkpoint, weights=checkpoint.weights | changed))


def imported(algorithm, env, folder):
    settings = {"buffer_size": 1} if algorithm is DQN else {}
    small = {"features_extractor_kwargs": {"features_dim": 16}}
    algorithm("CnnPolicy", llmens.make_env(env.id), seed=0, policy_kwargs=small, **settings).save(folder / "model.zip")
    return llmens.load_agent(folder / "model.zip", env.id).checkpoint


@pytest.fixture(scope="module")
def member(tmp_path_factory):
    return blind(trained(LAMP, tmp_path_factory.mktemp("member"), "dqn", steps=4, hidden=16).checkpoint)


def assert_onnx_acts_alike(learning, played, env):
    pictures = np.array([llmens.make_env(env.id).reset(seed=episode.seed)[0] for episode in played])
    graph = write_policy(learning.job.spec.build(learning.context.resources)).model
    [actions] = open_session(graph).run(None, {"observation": pictures})
    np.testing.assert_allclose(actions, [episode.actions[0] for episode in played], atol=1e-4)


def test_it_learns_to_see_what_frozen_features_cannot_show(member, tmp_path):
    learning = Learning(tmp_path / "learnt", LAMP, 600, {"blind": member}, fused=True, **SETTINGS)
    frozen = Learning(tmp_path / "frozen", LAMP, 600, {"blind": member}, fused=True, **SETTINGS | {"encoder_rate": 0.0})
    learning.run()
    frozen.run()
    played = learning.play()
    assert mean_score(played) == 1 and mean_score(frozen.play()) < 0.75
    assert [episode.actions for episode in played] == [episode.actions for episode in learning.play(num_envs=1)]
    assert_onnx_acts_alike(learning, played, LAMP)
    assert not member.checkpoint.weights["1.weight"].any()


@pytest.mark.parametrize(("algorithm", "task", "least"), [(DQN, Lamp, 1), (PPO, Dimmer, 0.85)])
def test_it_starts_from_an_imported_network(algorithm, task, least, tmp_path):
    """No constant action scores above 0.6 on the dimmer."""
    env = registered(lambda: task(36))
    agents = {"blind": blind(imported(algorithm, env, tmp_path))}
    learning = Learning(tmp_path / "job", env, 800, agents, fused=True, **SETTINGS)
    learning.run()
    played = learning.play()
    assert mean_score(played) >= least
    assert_onnx_acts_alike(learning, played, env)


def test_it_copies_the_best_member_that_has_convolutions(member):
    agents = {"function": llmens.as_agent(lambda _: 0, LAMP.id), "first": member, "second": member}
    pool = Pool(agents, env_info(LAMP))
    assert Encoder.of(pool, list(agents)).member == "first" and Encoder.of(pool, ["function"]) is None


def test_it_is_on_by_default_for_discrete_actions_on_images():
    def settings(env, **given):
        own = fused_settings(CriticSettings(**given), env_info(env))
        return own.encoder_rate, own.passes, own.batch_size

    assert settings(LAMP) == (0.3, 10, 128) and settings(LAMP, encoder_rate=1, passes=3) == (1, 3, 128)
    assert settings(LAMP, encoder_rate=0) == (0, 20, 256)
    assert settings(registered(lambda: Dimmer(36)))[0] == 0


def test_it_says_when_no_member_can_be_copied(tmp_path, caplog):
    caplog.set_level("INFO", "llmens")
    Learning(tmp_path, LAMP, 20, {"dark": llmens.as_agent(lambda _: 0, LAMP.id)}, fused=True, **SETTINGS).run()
    assert "no member has convolutions" in caplog.text


def test_a_save_holds_the_encoder_and_the_images(member, tmp_path):
    learning = Learning(tmp_path, LAMP, 200, {"blind": member}, fused=True, **SETTINGS)
    assert learning.run() == learning.run()


def test_its_settings_change_what_is_learnt(member, tmp_path):
    changes = {"none": {}, "rate": {"encoder_rate": 0.5}, "shift": {"shift": 0}}
    jobs = [
        Learning(tmp_path / name, LAMP, 100, {"blind": member}, fused=True, **SETTINGS | one)
        for name, one in changes.items()
    ]
    assert len({job.run()[1]["learnt/gate.safetensors"] for job in jobs}) == 3


def test_an_encoder_that_diverges_costs_only_its_method(member, tmp_path, monkeypatch):
    monkeypatch.setattr(critic_learning.CriticLearner, "_scaled", lambda _, rewards: np.full(len(rewards), np.nan))
    played, _ = Learning(tmp_path, LAMP, 100, {"blind": member}, fused=True, **SETTINGS).run()
    assert "is not finite" in played.result.failure


def test_it_also_learns_where_the_cpu_computes_in_bfloat16(member, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "cpu_has_bfloat16", lambda: True)
    learning = Learning(tmp_path, LAMP, 600, {"blind": member}, fused=True, **SETTINGS)
    learning.run()
    assert mean_score(learning.play()) == 1


def test_a_snapshot_has_the_encoder_of_its_time(member, tmp_path):
    learning = Learning(tmp_path, LAMP, 200, {"blind": member}, fused=True, **SETTINGS)
    assert learning.run()[0].result.has_snapshot
    final, snapshot = (read_arrays(learning.context.weights_path(one), "gate")[1] for one in ("gate", "gate-snapshot"))
    assert final.keys() == snapshot.keys() and (final["encoder/1.weight"] != snapshot["encoder/1.weight"]).any()


def test_the_replay_drops_old_images_that_would_not_fit_in_memory(member, tmp_path, monkeypatch):
    """A picture of noise has 1,800 bytes, and shrinks to no less than 1,200."""
    monkeypatch.setattr(critic_learning, "_IMAGE_BYTES", 60_000)
    lengths, latest = [], critic_learning.latest
    monkeypatch.setattr(critic_learning, "latest", lambda *given: lengths.append(len(kept := latest(*given))) or kept)
    Learning(tmp_path, LAMP, 200, {"blind": member}, fused=True, **SETTINGS).run()
    assert 30 < max(lengths) <= 50


def test_a_shift_moves_a_whole_stack_and_repeats_its_edges():
    images, rng = np.tile(np.arange(4, dtype=np.uint8), (2, 3, 4, 1)), np.random.default_rng(0)
    rows = {tuple(np.unique(shifted(images, 1, rng).reshape(-1, 4), axis=0).ravel()) for _ in range(30)}
    assert rows == {(0, 0, 1, 2), (0, 1, 2, 3), (1, 2, 3, 3)}


@pytest.mark.slow
def test_a_pool_of_one_is_enough(member, tmp_path):
    study = evaluated(
        tmp_path,
        LAMP,
        {"blind": member},
        {},
        budget=2500,
        profile={"episode_steps": 1, "time_limit": 1},
        members=[FileMember(name="blind", file="unused")],
        search=SearchSettings(fused=CriticSettings(**SETTINGS)),
    )
    assert study.choices.selected == "fused" and study.means["selected"] == 1


def test_the_test_leaves_half_of_its_share_to_learning_unless_methods_are_named(member, tmp_path, monkeypatch):
    """Only the allowance matters here, so the job plays nothing."""
    monkeypatch.setattr(CriticJob, "_learn", lambda *_: Learnt(failure="it was not played."))

    def allowance(name, methods):
        (tmp_path / name).mkdir()
        settings = {"budget": 40_000, "members": [FileMember(name="blind", file="unused")]}
        study = evaluated(tmp_path / name, LAMP, {"blind": member}, {"methods": methods}, **settings)
        return next(job.allowance for job in study.jobs if isinstance(job, CriticJob))

    assert allowance("default", None) - allowance("named", ["fused"]) == pytest.approx(40_000 * 0.25 / 2, rel=0.1)
