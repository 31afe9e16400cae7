"""`benchmarks/equal_budget.py` at a tiny size, and its tables on known scores."""

import json
import re
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from llmens.core.seeding import MAX_EPISODES, MAX_REPEATS, episode_seed

pytestmark = pytest.mark.slow

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
NEEDS = {
    "walker2d": "mujoco",
    "halfcheetah": "mujoco",
    "bipedalwalker": "Box2D",
    "acrobot": "gymnasium",
    "maze": "gymnasium_robotics",
    "game2048": "gymnasium_2048",
    "reacher_specialists": "mo_gymnasium",
    "cheetah_specialists": "mujoco",
}


@pytest.fixture
def bench(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.chdir(tmp_path)
    return import_module("equal_budget")


@pytest.fixture
def run(bench, monkeypatch, capsys):
    def printed(command):
        monkeypatch.setattr(sys, "argv", ["equal_budget", *command.split(), "--folder", "work", "--results", "out"])
        bench.main()
        return capsys.readouterr().out

    return printed


@pytest.fixture
def shrink(bench, monkeypatch):
    """Give a task a pool that has hardly learnt, and few episodes."""
    for name, kept in {"OUTSIDE_SEEDS": 2, "CHOICE_SEEDS": 1}.items():
        monkeypatch.setattr(bench.arms, name, getattr(bench.arms, name)[:kept])
    monkeypatch.setattr(bench.arms, "SNAPSHOT_EPISODES", 1)

    def short(learner):
        rollout = {"n_steps": 5, "batch_size": 40} if "n_steps" in learner.settings else {}
        return replace(learner, settings=learner.settings | rollout)

    def shrunk(name, budget, **changes):
        task = bench.TASKS[name]
        members, scratch = tuple(map(short, task.members)), short(task.scratch)
        tiny = replace(task, members=members, member_steps=40, scratch=scratch, **changes)
        monkeypatch.setitem(bench.TASKS, name, tiny)
        monkeypatch.setattr(bench, "BUDGET", budget)
        return tiny

    return shrunk


def finish(bench, task, arm, *means):
    """Store a cell for each mean. All cells share the episodes' luck."""
    for repeat, mean in enumerate(means):
        file = bench.Cell(task, arm, repeat).file(Path("work"))
        file.parent.mkdir(parents=True, exist_ok=True)
        scores = (mean + np.tile([-5, 5], 25)).tolist()
        file.write_text(json.dumps({"scores": scores, "steps": 100_000, "cpu_seconds": 60, "curve": [[20_000, 1]]}))


def test_every_arm_is_played_once_and_published(bench, run, shrink):
    shrink("acrobot", 2000, env="CartPole-v1")
    cells = "--tasks acrobot --repeats 0"
    assert "skipped until `llmens`" in run(f"play {cells} --arms continued_equal_time")
    Path("work/cells").mkdir(exist_ok=True)
    with FileLock("work/cells/acrobot.best.0.lock"):
        assert run(f"play {cells} --arms best") == ""
    assert len(re.findall("CPU seconds", run(f"play {cells}"))) == 6
    assert run(f"play {cells}") == ""
    run("collect")
    Path("work/cells/acrobot.llmens.0.json").unlink()
    assert run(f"play {cells}") == ""
    episodes = pd.read_csv("out/equal_budget.csv")
    assert list(episodes) == ["study", "env", "method", "seed", "score", "repeat"]
    assert episodes.groupby("method")["seed"].agg(tuple).tolist() == [tuple(bench.arms.OUTSIDE_SEEDS)] * 6
    costs = pd.read_csv("out/equal_budget/costs.csv", index_col="method")
    assert costs.loc[["best", "continued", "scratch"], "steps"].tolist() == [0, 2000, 2000]
    assert costs.loc[["llmens", "single"], "steps"].between(1, 2000).all()
    assert costs.loc["continued_equal_time", "cpu_seconds"] >= costs.loc["llmens", "cpu_seconds"]
    assert pd.read_csv("out/equal_budget/curves.csv")["steps"].tolist() == [400, 800, 1200, 1600] * 2
    assert run("table").count("(1 of 3 seeds)") == 5 and ">llmens<" in Path("out/equal_budget/curves.svg").read_text()


def test_the_published_page_follows_from_its_episodes(run):
    published = BENCHMARKS.parent / "docs/results"
    shutil.copytree(published, "out", ignore=shutil.ignore_patterns("*.md"))
    run("table")
    assert Path("out/equal_budget.md").read_text() == (published / "equal_budget.md").read_text()


@pytest.mark.parametrize("name", NEEDS)
def test_the_best_member_scores_as_it_does_in_llmens(name, bench, shrink, tmp_path):
    pytest.importorskip(NEEDS[name])
    arms, task = bench.arms, shrink(name, 40)
    pool = arms.Pool(task, tmp_path)
    agent = arms.llmens.load_agent(pool.file(pool.best), task.env, check_score=False)
    ensemble = arms.llmens.build_ensemble({"only": agent}, task.env, "only")

    def start(seed):
        ensemble.reset(seed=seed)
        return lambda observation, mask: ensemble.predict(observation, action_masks=mask)[0]

    assert arms.best(pool).scores == pytest.approx(arms.play(task, start, arms.OUTSIDE_SEEDS), rel=0.05, abs=0.5)
    assert arms.new_model(task.scratch, task.make, 0).learn(40).num_timesteps >= 40


def test_the_tables_count_only_finished_comparisons(bench, run):
    assert run("table").count("missing") == 8 * (6 + 5)
    for task, ours in {"walker2d": (200, 201, 202), "maze": (10, 11, 12), "acrobot": (900,)}.items():
        finish(bench, task, "llmens", *ours)
        finish(bench, task, "best", 100)
        finish(bench, task, "continued", 100, 190, 280)
    run("collect")
    printed = run("table")
    walker = r"\| walker2d \| 201 \(199 to 203\) \| 100 \(.*?\) `better` \| 190 \(-33.6 to 414\) `unclear` \| missing "
    assert re.search(walker, printed) and "| acrobot | 900 (1 of 3 seeds) |" in printed
    assert "above `continued` | 1 of 2 | 6 | 7 |" in printed and "below `best` | 1 of 2 | 6 | 0 |" in printed
    assert "above `scratch` | 0 of 0 | 8 | 7 |" in printed and "| maze | 60 s, 100,000 steps |" in printed


def test_collecting_replaces_a_cell_and_keeps_those_of_another_folder(bench, run):
    finish(bench, "maze", "best", 1)
    finish(bench, "acrobot", "best", 2)
    run("collect")
    Path("work/cells/maze.best.0.json").unlink()
    finish(bench, "acrobot", "best", 3)
    run("collect")
    scores = pd.read_csv("out/equal_budget.csv").groupby("study")["score"]
    assert scores.mean().to_dict() == {"acrobot": 3, "maze": 1} and scores.size().tolist() == [50, 50]


def test_llmens_never_plays_an_outside_seed(bench):
    highest = max(episode_seed(root, MAX_REPEATS, "test", MAX_EPISODES) for root in range(100))
    assert highest < min(bench.arms.OUTSIDE_SEEDS) and max(bench.arms.OUTSIDE_SEEDS) < min(bench.arms.CHOICE_SEEDS)


def test_a_specialist_sees_one_direction_and_is_paid_for_it(bench):
    task = bench.TASKS["cheetah_specialists"]
    assert {task.make().reset(seed=seed)[0][-1] for seed in range(8)} == {1, -1}
    rewards = []
    for part, direction in enumerate([1, -1]):
        env = task.make(part=part)
        assert {env.reset(seed=seed)[0][-1] for seed in range(8)} == {direction}
        rewards.append(env.step(np.zeros(6))[1])
    assert rewards[0] == -rewards[1] != 0


def test_speed_learning(shrink, monkeypatch, capsys):
    speed = import_module("speed_learning")
    monkeypatch.setattr(speed, "TASK", shrink("walker2d", 0, env="InvertedPendulum-v5"))
    monkeypatch.setattr(sys, "argv", ["speed_learning", "--steps", "1500"])
    speed.main()
    assert re.search(r"\| llmens \| [\d,]+ \| \d+ \| \d\.\d\d GiB \|\n\| SAC \| 1,500 \|", capsys.readouterr().out)
