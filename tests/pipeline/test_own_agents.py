"""From a user's own training run, on their own wrapped environment, to a policy."""

import json
import shutil

import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import llmens
from llmens.workspace.project import Project
from tests.pipeline import rooms, signs
from tests.pipeline.workspaces import everything_played, query, run, write_inputs

SMALL = {
    "labellers": ["cluster"],
    "sample": {"episodes": 3},
    "search": {"budget_steps": 1500, "intervals": [], "fused": {"passes": 4}},
    "evaluate": {"episodes": 8, "validate_episodes": 3, "tuned_epsilons": [], "methods": ["weight_average"]},
    "runtime": {"workers": 1},
}
FLAGS = [word for key, value in SMALL.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def train(folder, wrapper, algorithm=PPO, policy="MlpPolicy", **normalize):
    envs = VecNormalize(make_vec_env(lambda: wrapper(signs.make_env(20)), 4, seed=0), **normalize)
    settings = {"n_steps": 32, "n_epochs": 4, "gamma": 0, "learning_rate": 0.01, "policy_kwargs": {"net_arch": [8]}}
    model = algorithm(policy, envs, seed=0, device="cpu", **settings)
    return model.learn(800, CheckpointCallback(64, str(folder / "runs"), save_vecnormalize=True))


def score(policy, env):
    observation, total = env.reset(seed=1)[0], 0
    for _ in range(20):
        masks = {"action_masks": env.action_masks()} if isinstance(env, signs.Masked) else {}
        observation, reward, *_ = env.step(policy.predict(observation, deterministic=True, **masks)[0])
        total += reward
    return total


def fit(folder, wrapper):
    result = llmens.fit(
        folder / "runs", signs.make_env, env_kwargs={"steps": 20}, wrappers=[wrapper], out=folder / "fit", **SMALL
    )
    means = result.results.set_index("method")["mean"]
    assert means["random"] < 13 and means["selected"] > 19 and "rl_model_" in repr(result)
    assert score(result.policy, wrapper(signs.make_env(20))) == 20


def test_a_folder_of_normalised_checkpoints_gives_the_same_policy_by_command_and_by_fit(tmp_path, prefect):
    def shifted(env):
        return signs.Shifted(env, signs.OFFSET)

    train(tmp_path, shifted)
    fit(tmp_path, shifted)
    shutil.copy(signs.__file__, tmp_path)
    env = ["--env", "signs:make_env", "--env-kwarg", "steps=20", "--wrapper", f"signs:Shifted(by={signs.OFFSET})"]
    assert "rl_model_" in run(tmp_path, "llmens", "ensemble", *env, "--out", "best", *FLAGS, "runs", env=prefect)
    (steps, results), (same_steps, same_results) = (everything_played(tmp_path / out) for out in ("best", "fit"))
    assert steps == same_steps and [row[2:] for row in results] == [row[2:] for row in same_results]
    assert score(llmens.load(tmp_path / "best"), shifted(signs.make_env(20))) == 20


@pytest.mark.slow
def test_maskable_checkpoints_give_a_policy_that_takes_no_forbidden_action(tmp_path):
    train(tmp_path, signs.Masked, MaskablePPO)
    fit(tmp_path, signs.Masked)


@pytest.mark.slow
def test_checkpoints_with_dict_observations_give_a_policy(tmp_path):
    train(tmp_path, signs.Keyed, policy="MultiInputPolicy", norm_obs_keys=["number"])
    fit(tmp_path, signs.Keyed)


COUNTED = """
import os, rooms
class Counted(rooms.Rooms):
    def step(self, action):
        with open(f"steps-{os.getpid()}", "a") as tally:
            tally.write(".")
        return super().step(action)
"""


@pytest.mark.slow
def test_the_command_stays_within_its_budget_across_worker_processes(tmp_path, prefect):
    shutil.copy(rooms.__file__, tmp_path)
    (tmp_path / "mine.py").write_text(COUNTED)
    words = ["--env", "mine:Counted", "--out", "best", "--budget", "7000", "--set", "runtime.workers=2"]
    words += ["--set", "search.fused.passes=2"]
    output = run(tmp_path, "llmens", "ensemble", *words, "rooms:left", "rooms:right", env=prefect)
    tallies = [path.stat().st_size for path in tmp_path.glob("steps-*")]
    [(reported,)] = query(tmp_path / "best", "SELECT sum(steps) FROM spending")
    assert len(tallies) == 3 and 5000 < reported == sum(tallies) <= 7000
    assert "at most 7,000 steps" in output and " of 7,000 steps" in output


@pytest.mark.parametrize("edited", ["mine", "tools"])
def test_an_edit_to_the_module_of_a_factory_or_a_wrapper_changes_the_plan(tmp_path, own_imports, edited):
    study = {"env": "mine:make_env", "env_kwargs": {"steps": 3}, "wrappers": ["tools:Shifted(1)"], "pool": "one"}
    write_inputs(tmp_path, {"studies": {"a": study}, "pools": {"one": [{"learner": "dqn"}]}, "labellers": []})
    for name in ("mine", "tools"):
        shutil.copy(signs.__file__, tmp_path / f"{name}.py")
    before = Project(tmp_path).plan("a")
    with (tmp_path / f"{edited}.py").open("a") as module:
        module.write("OFFSET = 0\n")
    after = Project(tmp_path).plan("a")
    assert after.train.env_source != before.train.env_source and after.evaluate.inputs != before.evaluate.inputs
