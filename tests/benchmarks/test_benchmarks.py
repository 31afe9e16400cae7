"""Every script of `benchmarks/` runs at a tiny size, and prints its table. tests/llm tests the relay."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from stable_baselines3 import A2C

from benchmarks.relay import replaying
from llmens.envs.atari import AtariEnv
from llmens.envs.env import Env
from llmens.llm.settings import LlmSettings
from llmens.training.settings import LEARNERS

pytestmark = pytest.mark.slow

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
TINY_FIT = {"budget": 2000, "labellers": [], "evaluate": {"max_steps": 20, "methods": "selected"}}
ONE_WORKER = {"runtime": {"workers": 1}}


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Import a benchmark, and replace some of its constants."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.chdir(tmp_path)

    def loaded(name, **constants):
        for key, value in constants.items():
            monkeypatch.setattr(import_module(name), key, value)
        return import_module(name)

    return loaded


@pytest.fixture
def run(load, monkeypatch, capsys):
    def printed(name, *arguments, **constants):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        load(name, **constants).main()
        return capsys.readouterr().out

    return printed


def test_selection_errors_finds_a_gain_among_the_simulated_scores(run):
    run("selection_errors", "--runs", "50", "--kinds", "hard_episodes", "--csv", "runs.csv")
    means = pd.read_csv("runs.csv").drop(columns="kind").groupby("pool").mean()
    assert means.loc[["vote_gains", "learner_gains"], "shipped"].min() > 0.2
    assert means.loc["all_worse", "shipped"] > -0.05 and means["false better"].mean() <= 0.05


def test_false_verdicts(run):
    assert re.search(r"capped, both( +\d+\.\d%){7}", run("false_verdicts", "--trials", "2"))


def test_objective_errors(run):
    assert re.search(r"normal, both( +\d+\.\d%){4}", run("objective_errors", "--trials", "2", _TRUTH_EPISODES=1000))


def test_exam_errors(run):
    assert "| Unreadable | 0.0% " in run("exam_errors", EXAMS=1)


def test_student_agreement(run):
    assert re.search(r"\| Breakout \| .* \| \d+\.\d% ", run("student_agreement", labelled_envs=lambda: ["Breakout"]))


def test_local_model_audit_finds_a_constant_model_at_chance(run):
    llm = SimpleNamespace(settings=LlmSettings(), ask=lambda request, read: [0.0, -1.0, -2.0])
    printed = run("local_model_audit", "--per-situation", "2", Llm=lambda *_, **__: llm)
    assert re.search(r"\| Breakout \| 6 \| no \| 33% .* \| 0.00 \| 100% \| 0% \|", printed)


def test_action_time(run):
    assert re.search(r"distilled \| \d+\.\d \| \d+\.\d \|", run("action_time", MEMBERS=2, ROUNDS=1, CALLS=10))


def test_checkpoint_cost(run):
    printed = run("checkpoint_cost", FEW=2, MANY=16, SETTINGS=TINY_FIT | ONE_WORKER | {"budget": 4000})
    assert re.search(r"\| 2 \| 0 \| .*\n\| 16 \| [1-9]", printed)


def test_verdict_time(run, monkeypatch):
    for kind in (Env, AtariEnv):
        monkeypatch.setattr(kind, "step", kind.step)  # so that the stopwatch is taken off afterwards
    pools = {"vector": ("CartPole-v1", [LEARNERS["dqn"](steps=8)] * 2, TINY_FIT)}
    assert re.search(r"\| CartPole-v1 \| [\d,]{3,5} \|", run("verdict_time", POOLS=pools))


def test_zoo_pools(run, tmp_path):
    for seed in range(2):
        A2C("MlpPolicy", "Pendulum-v1", seed=seed).save(tmp_path / f"a{seed}/Pendulum-v1_1/Pendulum-v1.zip")
    settings = TINY_FIT | ONE_WORKER | {"evaluate": {"max_steps": 20, "methods": "mean_action"}}
    assert "| Pendulum-v1 | 2 | 1," in run("zoo_pools", ".", "--envs", "Pendulum-v1", SETTINGS=settings)


def test_speed(run, tmp_path):
    run("speed", RATIOS=tmp_path / "ratios.json", rate=lambda _, work, *__: 2 if "our" in work.__name__ else 1)
    assert [*json.loads((tmp_path / "ratios.json").read_text()).values()] == [2, 2, 2, 1]


def test_shortcuts_times_every_workload_of_speed_work(tmp_path):
    """It forks, and so gets a process of its own."""
    script = """
import shortcuts, speed_work as work
work.MAX_STEPS = work.VOTER_STEPS = 8
sizes = [(1, 4), (1, 4, 1), (1,), (16, 1), (1,), (4,), (1, 2), (3, 2)]
workloads = [one for group in shortcuts.GROUPS for one in group]
shortcuts.GROUPS = [[(one, size, variants)] for (one, _, variants), size in zip(workloads, sizes, strict=True)]
shortcuts.main()
"""
    command = [sys.executable, "-c", f"import sys; sys.path.append({str(BENCHMARKS)!r}){script}"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert printed.count("steps a CPU second") == 8 + 3 and "without stacking" in printed


def test_overheads(load, tmp_path, capsys, prefect, monkeypatch):
    overheads = load("overheads")
    for name, value in prefect.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "params.yaml").write_text(json.dumps(overheads.TRIVIAL))
    overheads.growth(tmp_path, (2,))
    overheads.aggregate(tmp_path / "logs", 1)
    assert len(re.findall(r"s \| \d+\.\d+ GiB \|", capsys.readouterr().out)) == 3


def test_the_page_of_controllers_follows_from_its_episodes(load):
    published = BENCHMARKS.parent / "docs/results"
    assert load("controllers_page").page(published) == (published / "controllers.md").read_text()


def test_controllers_plays_every_arm(run, load, tmp_path):
    task = replace(load("controllers").TASKS["shop"], member_steps=40)
    with replaying(BENCHMARKS.parent / "docs/results/controllers/replies") as url:
        options = "--repeats", "0", "--base-url", url, "--folder", "work", "--results", "out"
        run("controllers", "play", *options, TASKS={"shop": task}, BUDGET=7_000)
    assert "`better`" in run("controllers", "table", *options)
    runs = pd.read_csv("out/controllers/runs.csv").set_index("method")
    assert len(runs) == 5 and runs["steps"].max() <= 7_000 and runs.at["with_llm", "llm_calls"] == 3


def test_strong_gives_the_rival_every_step_before_the_test(run, load, prefect, monkeypatch):
    for name, value in prefect.items():
        monkeypatch.setenv(name, value)
    small = {"pools": {"seeds": [{"learner": "dqn", "seeds": [0, 1], "steps": 8}]}, "labellers": []}
    small |= {"studies": {"pole": {"env": "CartPole-v1", "pool": "seeds"}}, "budget": 3000}
    constants = {"PARAMS": load("strong").PARAMS | small | {"evaluate": {"max_steps": 20}}}
    for command in ("train", "play", "collect"):
        printed = run("strong", command, "--folder", "work", "--results", "out", **constants)
    [costs], episodes = pd.read_csv("out/strong/costs.csv").to_dict("records"), pd.read_csv("out/strong.csv")
    logs = pd.concat(map(pd.read_parquet, Path("work/pole/data/studies").glob("*/*/episodes/*.parquet")))
    assert logs.query("phase != 'test'")["steps"].sum() <= costs["steps_before_test"] <= costs["trained_longer_steps"]
    assert costs["steps_before_test"] + logs.query("phase == 'test'")["steps"].sum() <= 3000
    assert episodes["method"].value_counts().to_dict() == load("strong").EPISODES
    assert set(logs.query("phase == 'test'")["seed"]) <= set(episodes["seed"])
    assert "Copied 1 of 1" in printed and "trained_longer" in Path("out/strong.md").read_text()
