import json
import math
import shutil
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import llmens
from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Linear
from llmens.core.errors import UserError
from llmens.core.files import read_json
from llmens.core.seeding import MAX_EPISODES, MAX_REPEATS, episode_seed
from llmens.envs.preprocessing import Preprocessor
from llmens.experience.parquet import read_table
from llmens.workspace.plans import SURVIVORS
from llmens.workspace.pool_record import PoolRecord
from llmens.workspace.project import Project
from tests.importers.foreign import rewrite
from tests.pipeline import rooms
from tests.pipeline.workspaces import query, run_stages


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run as the callbacks leave it: 12 checkpoints with their statistics, and two files without."""
    folder = tmp_path_factory.mktemp("run")
    env, judge = (VecNormalize(make_vec_env("CartPole-v1", seed=0)) for _ in range(2))
    model = PPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, policy_kwargs={"net_arch": [8]}, seed=0)
    callbacks = [
        CheckpointCallback(16, str(folder), save_vecnormalize=True),
        EvalCallback(judge, n_eval_episodes=1, eval_freq=100, best_model_save_path=str(folder / "best"), verbose=0),
    ]
    model.learn(192, callbacks).save(folder / "final")
    return folder


@pytest.fixture
def runs(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "runs")


def train(root, pool=None, env="CartPole-v1"):
    params = {
        "studies": {"s": {"env": env, "pool": "p"}},
        "pools": {"p": pool or [{"folder": "runs"}]},
        "labellers": [],
        "evaluate": {"validate_episodes": 6, "max_steps": 50},
    }
    (root / "params.yaml").write_text(json.dumps(params))
    ran, project = run_stages(root, stages=["train"]), Project(root)
    output = project.workspace.output("s", "train")
    return SimpleNamespace(
        plan=project.plan("s").train,
        record=PoolRecord.load(output),
        notices=" ".join(read_json(output / "pool.json", "pool")["notices"]),
        kept={path.stem for path in (output / "agents" / "r0").iterdir()},
        episodes=read_table(output, "episodes").to_pandas(),
        jobs=len(ran),
    )


def test_a_run_is_screened_on_shared_seeds_and_keeps_its_last_checkpoint(runs, own_imports):
    done = train(runs.parent)
    assert len(done.record.screened) == 14 and list(done.record.last) == ["final"]
    assert done.kept == {*done.record.screened[:SURVIVORS], "final"} == set(*done.record.runs)
    assert done.record.borrowed["final"] == "rl_model_vecnormalize_192_steps.pkl"
    scores = done.episodes.pivot(index="seed", columns="method", values="score")
    assert set(scores.index) == {episode_seed(0, 0, "screen", index) for index in range(3)}
    assert scores.mean()[[f"agent:{name}" for name in done.record.screened]].is_monotonic_decreasing
    again = train(runs.parent)
    assert (again.record, again.jobs) == (done.record, 0) and again.episodes.equals(done.episodes)


def test_no_other_phase_reaches_the_seeds_of_the_screening():
    last_of_search = episode_seed(0, MAX_REPEATS - 1, "search", MAX_EPISODES - 1)
    first, last = (episode_seed(0, 0, "screen", index) for index in (0, MAX_EPISODES - 1))
    assert last_of_search < first < last < episode_seed(0, 0, "validate", 0)


def test_each_unusable_checkpoint_is_named_with_its_cause(runs, own_imports):
    shutil.copy(runs / "final.zip", runs / "final_copy.zip")
    (runs / "rl_model_208_steps.zip").write_bytes((runs / "final.zip").read_bytes()[:2000])
    rewrite(runs / "rl_model_32_steps.zip", state=lambda state: {key: one * math.nan for key, one in state.items()})
    done = train(runs.parent, [{"folder": "runs", "screen": False}])
    assert set(done.record.left_out) == {"final_copy", "rl_model_32_steps", "rl_model_208_steps"}
    assert done.record.borrowed["best-best_model"] == "../rl_model_vecnormalize_96_steps.pkl"
    assert len(done.kept) == 13 and done.episodes.empty
    for words in ("208_steps.zip is cut off", "32_steps.zip has weights that are not finite", "the same as final"):
        assert words in done.notices


def test_a_run_without_statistics_is_refused_and_the_cure_works(runs, own_imports):
    (runs / "rl_model_vecnormalize_192_steps.pkl").rename(runs.parent / "kept.pkl")
    for path in runs.glob("*.pkl"):
        path.unlink()
    with pytest.raises(UserError, match=r"(?s)`statistics`.*None of the 14 checkpoints"):
        train(runs.parent)
    assert "final" in train(runs.parent, [{"folder": "runs", "statistics": "kept.pkl"}]).kept


def unbounded():
    space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: seen, space)


def test_a_zip_that_does_not_show_its_need_gets_the_statistics_of_its_run(tmp_path, own_imports):
    runs, settings = tmp_path / "runs", {"policy_kwargs": {"net_arch": [4]}, "learning_starts": 4, "buffer_size": 64}
    callback = CheckpointCallback(16, str(runs / "checkpoints"), save_vecnormalize=True)
    DQN("MlpPolicy", VecNormalize(make_vec_env(unbounded)), **settings).learn(40, callback).save(runs / "final")
    DQN("MlpPolicy", unbounded(), **settings).learn(24).save(runs / "plain")
    done = train(tmp_path, env=f"{__name__}:unbounded")
    assert done.record.borrowed == {"final": "checkpoints/rl_model_vecnormalize_32_steps.pkl"}


def test_a_folder_for_another_environment_is_refused(runs, own_imports):
    with pytest.raises(UserError, match=r"(?s)none of the agents .* can play Acrobot.*And 11 more"):
        train(runs.parent, env="Acrobot-v1")


def test_the_agents_of_other_environments_share_one_notice(shared_agents, tmp_path, own_imports):
    done = train(tmp_path, [{"folder": str(shared_agents), "check_score": False}], "Pendulum-v1")
    assert done.kept == {f"{algorithm}-Pendulum-v1_1" for algorithm in ("a2c", "ppo", "sac", "tqc")}
    assert done.notices.count("left out") == 1 and all(name in done.notices for name in done.record.left_out)


def test_members_that_are_listed_one_by_one_all_play(runs, own_imports):
    done = train(runs.parent, [{"file": str(path)} for path in runs.glob("rl_model_*.zip")])
    assert len(done.kept) == 12 and done.episodes.empty and list(done.record.last) == ["rl_model_192_steps"]


def test_a_new_checkpoint_changes_the_plan_that_dvc_watches(runs, own_imports):
    (runs / "final.zip").rename(runs.parent / "final.zip")
    before = train(runs.parent).plan
    (runs / "monitor.csv").write_text("r,l,t")
    assert Project(runs.parent).plan("s").train == before
    (runs.parent / "final.zip").rename(runs / "final.zip")
    assert Project(runs.parent).plan("s").train.model_dump() != before.model_dump()


ROOMS = "tests.pipeline.rooms:Rooms-v0"
QUICK = {
    "labellers": [],
    "sample": {"episodes": 2},
    "evaluate": {"episodes": 10, "validate_episodes": 8, "methods": ["last_checkpoint", "weight_average"]},
    "runtime": {"workers": 1},
    "progress": False,
}


def write_run(folder, size):
    """Two early checkpoints score 30 of 60 each, and 60 when they are averaged. The others score 0."""
    spec = AgentSpec(kind="values", preprocessor=Preprocessor(kind="vector"), algorithm="dqn")
    for step in range(1, size + 1):
        slope, bias = {2: (2, -3), 3: (2, 1)}.get(step, (-2 * step, step))  # of the value of the blue room's action
        weights = {"0.weight": np.array([[0], [slope]], np.float32), "0.bias": np.array([0, bias], np.float32)}
        Checkpoint(spec, [Linear(inputs=1, outputs=2)], weights).save(folder / f"net_{step}000_steps.safetensors")
    return folder


def test_the_answer_names_the_users_files_and_the_average_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "runs" / "a", 20)
    result = llmens.fit(["runs/"], ROOMS, out="runs/best", **QUICK)
    made_of = "selected is made from runs/a/net_2000_steps.safetensors, runs/a/net_3000_steps.safetensors."
    last = "runs/a/net_20000_steps.safetensors scores 0.0. The gain of selected over it: +60.0, interval "
    for text in (result.answer, result.report.read_text()):
        assert made_of in text and last in text and "20 checkpoints were screened" in text
    assert "runs/a/net_1000_steps.safetensors" in result.report.read_text()
    assert not list(tmp_path.glob("runs/best/data/inputs/**/*.safetensors"))
    assert [path.name for path in tmp_path.glob("runs/best/ensemble/agents/*")] == ["weight_average.safetensors"]
    assert llmens.load("runs/best").predict(np.array([[0.0], [1.0]], np.float32))[0].tolist() == [0, 1]
    [(screened,)] = query(tmp_path / "runs/best", "SELECT sum(steps) FROM episodes WHERE phase = 'screen'")
    assert f"<td>{screened:,}</td>" in result.report.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("methods", "episodes"), [(["weight_average"], 10), (["weight_average", "last_*"], 14)])
def test_the_last_checkpoint_plays_a_few_test_episodes_unless_it_is_named(tmp_path, methods, episodes):
    settings = QUICK | {"evaluate": {"episodes": 14, "validate_episodes": 4, "methods": methods}}
    results = llmens.fit(write_run(tmp_path / "runs", 4), ROOMS, **settings).results.set_index("method")
    assert results.loc["last_checkpoint", ["n", "mean"]].tolist() == [episodes, 0]
    assert results.loc["selected", "n"] == 14


@pytest.mark.slow
def test_many_checkpoints_are_screened_on_one_episode_each(tmp_path, own_imports):
    write_run(tmp_path / "runs", 160)
    done = train(tmp_path, env=ROOMS)
    assert len(done.record.screened) == len(done.episodes) == 160 and "net_2000_steps" in done.kept


@pytest.mark.parametrize("as_glob", [False, True])
def test_screening_stays_within_a_given_budget(tmp_path, monkeypatch, as_glob):
    steps, step = [], rooms.Rooms.step
    monkeypatch.setattr(rooms.Rooms, "step", lambda env, action: steps.append(action) or step(env, action))
    folder, settings = write_run(tmp_path / "runs", 40), QUICK | {"sample": {}, "evaluate": {"methods": ["rank_vote"]}}
    result = llmens.fit(
        sorted(folder.iterdir()) if as_glob else folder, ROOMS, budget=8000, out=tmp_path / "w", **settings
    )
    assert result.steps <= len(steps) <= 8000
    [(screened,)] = query(tmp_path / "w", "SELECT sum(steps) FROM spending WHERE phase = 'screen'")
    assert 1800 < screened <= 2000  # a quarter, which pays for one episode of 33 checkpoints
    assert "did not pay for trying the 7 earliest checkpoints" in result.answer
