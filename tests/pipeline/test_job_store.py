"""The store of jobs: a stage resumes after a failure, and repeats nothing that a change leaves alone."""

import shutil
import sys

import pytest

from llmens.experience.parquet import read_table
from llmens.stages.evaluate import evaluate_pool
from llmens.workspace.params import overridden, resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.planning import plan_study
from tests.pipeline import rooms
from tests.pipeline.workspaces import rooms_params

METHODS = "evaluate={episodes: 10, validate_episodes: 3, methods: ['search:rules', gate]}"
BUDGET = "search={budget_steps: 1200, intervals: []}"


@pytest.fixture
def evaluate(rooms_run, tmp_path, monkeypatch):
    """Runs `evaluate` on a copy of the rooms. Gives the names of the jobs that ran, and every logged step."""
    monkeypatch.setitem(sys.modules, "rooms", rooms)
    workspace = Workspace(shutil.copytree(rooms_run.root, tmp_path / "copy", ignore=shutil.ignore_patterns("jobs")))

    def run(*overrides, most_jobs=None):
        content = overridden(rooms_params("http://127.0.0.1:9/v1"), [METHODS, BUDGET, *overrides])
        plan, ran = plan_study(workspace.root, resolve(content).study("rooms")).evaluate, []

        def run_jobs(jobs):
            for job in jobs:
                if len(ran) == most_jobs:
                    raise InterruptedError
                ran.append(job.name)
                run.test_episodes[job.name] = job.test_episodes
                job.run("cpu", lambda _: None)

        output = workspace.new_staging_dir(workspace.output("rooms", "evaluate"))
        evaluate_pool(plan, workspace, output, run_jobs)
        return ran, read_table(output, "steps").to_pylist()

    run.workspace, run.test_episodes = workspace, {}
    return run


def test_an_interrupted_stage_runs_only_what_is_left_and_gives_the_same_logs(evaluate):
    every_job, steps = evaluate()
    shutil.rmtree(evaluate.workspace.jobs)
    with pytest.raises(InterruptedError):
        evaluate(most_jobs=9)
    assert evaluate() == (every_job[9:], steps)
    assert evaluate() == ([], steps)


def test_more_test_episodes_search_and_learn_nothing(evaluate):
    first, _ = evaluate()
    assert {"search rooms rules", "learn rooms gate"} < set(first)
    again, _ = evaluate("evaluate.episodes=12")
    assert again and all(name.startswith("test ") for name in again)
    assert len(list(evaluate.workspace.jobs.glob("*/*/*"))) == len(first)
    assert {name: count for name, count in evaluate.test_episodes.items() if count} == dict.fromkeys(again, 12)


@pytest.mark.parametrize("change", ["evaluate.max_steps=30", "evaluate.member_temperatures.left=2"])
def test_a_setting_that_changes_play_runs_every_job_again(evaluate, change):
    evaluate("evaluate.methods=[majority_vote]")
    again, _ = evaluate("evaluate.methods=[majority_vote]", change)
    assert len(again) == len(list(evaluate.workspace.jobs.glob("*/*/*")))


def test_a_damaged_job_runs_again(evaluate):
    _, steps = evaluate("evaluate.methods=[majority_vote]")
    next(evaluate.workspace.jobs.glob("**/steps/*.parquet")).write_text("damaged")
    again, same = evaluate("evaluate.methods=[majority_vote]")
    assert (len(again), same) == (1, steps)
