"""`llmens.fit` on the rooms, in which each specialist averages 30 and switching scores 60."""

import gc
import shutil
import sys
import tempfile

import gymnasium
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import llmens
from tests.pipeline import rooms
from tests.pipeline.workspaces import query, run

SMALL = {
    "labellers": ["cluster"],
    "interval": 10,
    "sample": {"episodes": 4},
    "search": {"budget_steps": 3000, "intervals": []},
    "evaluate": {"episodes": 8, "validate_episodes": 6, "methods": ["llm_ens:cluster", "selected"]},
    "runtime": {"workers": 1},
    "progress": False,
}


def means(result):
    return result.results.set_index("method")["mean"]


def stored_jobs(root):
    return {path: path.stat().st_mtime_ns for path in root.glob("data/work/jobs/*/*/*/output/result.json")}


def test_a_second_call_reuses_jobs_unless_an_object_has_changed(tmp_path):
    chosen = {"action": 1}

    def fit(env):
        return llmens.fit({"red": lambda _: 0, "blue": lambda _: chosen["action"]}, env, out=tmp_path, **SMALL)

    first = fit(env := rooms.Rooms())
    assert means(first)["selected"] == 60 and first.policy.predict(np.ones(1))[0] == 1
    assert query(tmp_path, "SELECT method, mean FROM results") == list(means(first).items())
    assert llmens.load(tmp_path, functions={"red": rooms.left, "blue": rooms.right}).predict(np.ones(1))[0] == 1
    assert vars(env) == {"render_mode": None}

    jobs = stored_jobs(tmp_path)
    assert fit(env).results.equals(first.results) and stored_jobs(tmp_path) == jobs != {}

    chosen["action"] = 0
    assert means(fit(env))["selected"] < 45


@pytest.mark.slow
def test_without_out_the_report_lives_as_long_as_the_result():
    def doubled(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)

    agents = [rooms.left, llmens.as_agent(rooms.right, rooms.Rooms)]
    result = llmens.fit(agents, lambda: rooms.Rooms(), wrappers=[doubled], description="<b>", **SMALL)
    gc.collect()
    assert means(result)["selected"] == 120 and "<html" in (report := result.report).read_text()
    for shown in (repr(result), result._repr_markdown_()):
        assert "120" in shown and "pass out= to keep it" in shown
    del result
    gc.collect()
    assert not report.exists()


@pytest.mark.parametrize(
    ("agents", "settings", "message"),
    [
        ([], {}, "at least one agent"),
        ([3], {}, 'the agent "int" should be'),
        ({"../up": rooms.left}, {}, "cannot be a name"),
        ("absent.zip", {}, "no such file"),
        (rooms.left, {"frame_stack": 4}, "`frame_stack` is a setting of agents' files"),
        (rooms.left, {"evalute": {}}, 'Did you mean "evaluate"'),
        (rooms.left, {"total_steps": 9000}, 'Did you mean "budget"'),
        (rooms.left, {"total_timesteps": 9000}, 'Did you mean "budget"'),
        (rooms.left, {"n_eval_episodes": 9}, 'Did you mean "evaluate.episodes" or'),
        (rooms.left, {"workers": 1}, 'Did you mean "runtime.workers". Write it as runtime={"workers": ...}'),
        (rooms.left, {"runtime.workers": 1}, 'Write it as runtime={"workers": ...}'),
        (rooms.left, {"random_seed": 1}, 'Did you mean "seed"'),
        (rooms.left, {"evaluate": {"episodes": "many"}}, "evaluate.episodes"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, agents, settings, message):
    with pytest.raises(llmens.UserError, match=message):
        llmens.fit(agents, rooms.Rooms, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_live_models_take_part_as_files_or_as_they_are(tmp_path, caplog):
    def fit():
        settings = SMALL | {"runtime": {"workers": 2}, "evaluate": SMALL["evaluate"] | {"methods": ["agent:*"]}}
        return llmens.fit([readable, recurrent], rooms.Rooms(), out=tmp_path, **settings)

    readable = PPO("MlpPolicy", VecNormalize(make_vec_env(rooms.Rooms)), seed=0, device="cpu")
    recurrent = RecurrentPPO(
        "MlpLstmPolicy", rooms.Rooms(), seed=0, policy_kwargs={"lstm_hidden_size": 4}, device="cpu"
    )
    first, jobs = fit(), stored_jobs(tmp_path)
    assert {"agent:ppo", "agent:recurrentppo"} <= set(means(first).index) and "One process" not in caplog.text
    assert tempfile.gettempdir() not in first.answer
    assert fit().results.equals(first.results) and stored_jobs(tmp_path) == jobs
    for model, action in ((readable, 0), (recurrent, 1)):
        model.policy.action_net.bias.data[action] = 100
    assert means(fit())[["agent:ppo", "agent:recurrentppo"]].sum() == 60


@pytest.mark.slow
def test_one_process_does_the_work_if_a_worker_would_play_otherwise(monkeypatch, caplog):
    monkeypatch.setattr(gymnasium, "PAY", 2, raising=False)  # a library is not sent to the workers

    def paid(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * getattr(gymnasium, "PAY", 1))

    result = llmens.fit([rooms.left, rooms.right], rooms.Rooms, wrappers=[paid], **SMALL | {"runtime": {"workers": 2}})
    assert means(result)["selected"] == 120 and "the environment plays otherwise" in caplog.text


SCRIPT = f"""
import gc, logging, multiprocessing, os, random, signal, sys, threading, warnings
import cv2, gymnasium, matplotlib, numpy, sklearn, torch  # what these do on import is their own affair
import llmens, llmens.api, rooms

print("the script starts")
rooms.PAY = 3

class Mine(rooms.Rooms):
    def step(self, action):
        with open("pids", "a") if self.time == 0 else open(os.devnull, "w") as log:
            print(os.getpid(), file=log)
        observation, reward, *rest = super().step(action)
        return observation, rooms.PAY * reward, *rest

gymnasium.register("Mine-v0", "__main__:Mine")

def state():
    return {{
        "variables": dict(os.environ),
        "loggers": [(one.level, one.propagate, list(one.handlers)) for one in map(logging.getLogger, ("", "llmens"))],
        "threads": ([one.name for one in threading.enumerate()], torch.get_num_threads(), cv2.getNumThreads()),
        "gc": gc.get_threshold(),
        "signals": [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)],
        "path": list(sys.path),
        "generators": (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "matplotlib": (matplotlib.get_backend(auto_select=False), matplotlib.rcParams["font.size"]),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "children": multiprocessing.active_children(),
    }}

before = state()
result = llmens.fit([lambda _: 0, lambda _: 1], "Mine-v0", **{SMALL | {"runtime": {"workers": 2}, "progress": True}})
after = state()
assert after == before, [(key, str(after[key])[:300]) for key in after if after[key] != before[key]]
assert result.results.set_index("method")["mean"]["selected"] == 180
assert len(set(open("pids"))) > 1
assert not {{"prefect", "dvc"}} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_script_without_a_guard_gets_workers_and_is_left_as_it_was(tmp_path):
    shutil.copy(rooms.__file__, tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    output = run(tmp_path, sys.executable, "script.py")
    assert output.count("the script starts") == 1 and " steps" in output
