"""An agent gets its own VecNormalize statistics wherever its owner saved them, and never another's unasked."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from llmens.agents.agent import FileMember
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.importers.formats import read_checkpoint
from llmens.importers.sources import find_files
from llmens.workspace.agent_import import ensemble_params, pool_entries, prepare_workspace
from tests.importers.foreign import ours, read, registered, target, theirs

VECTORS = np.random.default_rng(0).normal(0, 0.1, size=(8, 4)).astype(np.float32)


def unbounded():
    """Without bounds, an off-policy zip does not show that its observations were normalised."""
    space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: seen, space)


ENV = registered(unbounded)


def trained(algorithm, seed=0, *, normalised=True):
    env = make_vec_env(unbounded, seed=seed)
    replay = {"buffer_size": 100} if algorithm is DQN else {}
    model = algorithm("MlpPolicy", VecNormalize(env) if normalised else env, seed=seed, **replay)
    return model.learn(45)


def save(owner, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    owner.save(path)
    return path


def play_on(model):
    """Let the statistics move on, so that they no longer are those of the step at which the zip was saved."""
    for action in (0, 1, 1):
        model.get_env().step(np.array([action]))
    return model.get_vec_normalize_env()


@pytest.mark.parametrize("algorithm", [A2C, DQN])
@pytest.mark.parametrize(
    ("agent", "statistics"),
    [
        ("checkpoints/rl_model_45_steps.zip", "vec_normalize.pkl"),
        ("eval/best/best_model.zip", "vecnormalize.pkl"),
        ("models/ppo_45.zip", "stats/norm_45.pkl"),
        ("seed3/model.zip", "vecnorm_seed3.pkl"),
        ("model_0045.zip", "vecnormalize_45.pkl"),
        ("model.zip", "env.pkl"),
    ],
)
def test_statistics_are_found_where_their_owner_saved_them(tmp_path, algorithm, agent, statistics):
    model = trained(algorithm)
    path = save(model, tmp_path / agent)
    save(env := play_on(model), tmp_path / statistics)
    assert_allclose(ours(path, ENV, VECTORS), theirs(model, env.normalize_obs(VECTORS)), atol=1e-5)


@pytest.mark.parametrize(
    ("agent", "statistics"),
    [("a2c_{}.zip", "vecnormalize_{}.pkl"), ("CartPole-v1_s{}.zip", "norm{}.pkl"), ("m_{}_{}.zip", "m_{}_{}_env.pkl")],
)
def test_numbered_statistics_go_to_the_agent_of_that_number(tmp_path, agent, statistics):
    pairs = {}
    for seed in (1, 2):
        path = save(model := trained(A2C, seed), tmp_path / agent.format(seed, 3 - seed))
        pairs[path] = save(play_on(model), tmp_path / statistics.format(seed, 3 - seed))
    assert {path: read(path, ENV).statistics for path in pairs} == pairs


def test_statistics_above_several_runs_are_asked_about_and_renaming_them_is_a_cure(tmp_path):
    paths = [save(model := trained(A2C, seed), tmp_path / f"seed{seed}/model.zip") for seed in (0, 1)]
    statistics = save(model.get_env(), tmp_path / "vecnormalize.pkl")
    assert read(paths[1], ENV).statistics == statistics
    with pytest.raises(UserError, match=r"may be another agent's.*seed0/model_vecnormalize\.pkl"):
        read(paths[0], ENV)
    assert read(paths[0], ENV, statistics=str(statistics)).statistics == statistics
    renamed = statistics.rename(tmp_path / "seed0/model_vecnormalize.pkl")
    assert read(paths[0], ENV).statistics == renamed


@pytest.mark.parametrize("algorithm", [A2C, DQN])
def test_an_agent_that_learnt_without_ignores_those_of_a_run_above_it(tmp_path, algorithm):
    other = trained(A2C, 1)
    save(other, tmp_path / "other.zip")
    save(other.get_env(), tmp_path / "vecnormalize.pkl")
    path = save(model := trained(algorithm, normalised=False), tmp_path / "plain/model.zip")
    assert_allclose(ours(path, ENV, VECTORS), theirs(model, VECTORS), atol=1e-5)


def test_statistics_of_another_checkpoint_show_that_an_off_policy_agent_needs_some(tmp_path):
    path = save(model := trained(DQN), tmp_path / "best/best_model.zip")
    save(play_on(model), tmp_path / "checkpoints/rl_model_vecnormalize_48_steps.pkl")
    with pytest.raises(UserError, match=r"`statistics: .*48_steps\.pkl`"):
        read(path, ENV)


@pytest.mark.parametrize("normalised", [True, False])
def test_a_workspaces_copy_has_the_statistics_that_its_original_was_read_with(tmp_path, monkeypatch, normalised):
    monkeypatch.chdir(tmp_path)
    save(trained(DQN if normalised else A2C, normalised=normalised), Path("run/checkpoints/agent.zip"))
    save(play_on(trained(DQN)), Path("run/vecnormalize.pkl"))
    study, content = ensemble_params(pool_entries(["run/checkpoints/agent.zip"], {}), EnvConfig(id=ENV))

    def create(folder, params):
        folder.mkdir()
        (folder / "params.yaml").write_text(params)

    root = prepare_workspace(Path("out"), study, content, create).root
    Path("run/vecnormalize.pkl").unlink()
    member = FileMember(**content["pools"]["agents"][0])
    assert all(path.is_relative_to(root) for path in find_files(member, root).listed())
    assert (read_checkpoint(member, root, target(ENV)).layers[0].op == "standardise") == normalised
