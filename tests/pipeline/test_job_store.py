"""The store of jobs: a stage resumes after a failure, and repeats nothing that a change leaves alone."""

import shutil

import pytest

from tests.pipeline.workspaces import query, rooms_params, run_stages, write_inputs

pytestmark = pytest.mark.usefixtures("own_imports")


@pytest.fixture
def root(tmp_path):
    evaluate = {"episodes": 10, "validate_episodes": 3, "tuned_epsilons": [], "methods": ["search:rules"]}
    root = write_inputs(tmp_path, rooms_params(evaluate=evaluate))
    run_stages(root, stages=["train", "situations", "sample", "label", "aggregate"])
    return root


def evaluate(root, *overrides, **options):
    """Give the names of the jobs that ran, and every logged step."""
    return run_stages(root, *overrides, stages=["evaluate"], **options), query(root, "FROM steps ORDER BY ALL")


def test_an_interrupted_stage_runs_only_what_is_left_or_damaged_and_gives_the_same_logs(root):
    every_job, steps = evaluate(root)
    shutil.rmtree(store := root / "data/work/jobs/rooms/evaluate")
    with pytest.raises(InterruptedError):
        evaluate(root, most_jobs=4)
    assert evaluate(root) == (every_job[4:], steps)
    assert evaluate(root) == ([], steps)
    next(store.glob("**/steps/*.parquet")).write_text("damaged")
    again, same = evaluate(root)
    assert again and same == steps


def test_the_longest_jobs_start_first(root):
    ran, _ = evaluate(root, "evaluate.methods=['agent:*', rank_vote]", "evaluate.episodes_for={rank_vote: 40}")
    assert ran.index("test rooms rank_vote") < ran.index("test rooms agent:left")


@pytest.mark.slow
def test_more_test_episodes_search_and_learn_nothing(root):
    methods = "evaluate.methods=['search:rules', gate]"
    first, _ = evaluate(root, methods)
    assert {"search rooms rules", "learn rooms gate"} < set(first)
    again, _ = evaluate(root, methods, "evaluate.episodes=12")
    assert again and all(name.startswith("test ") for name in again)
    assert len(list(root.glob("data/work/jobs/rooms/evaluate/*"))) == len(first)


@pytest.mark.parametrize("change", ["evaluate.max_steps=30", "evaluate.member_temperatures={left: 2, right: 2}"])
def test_a_setting_that_changes_play_runs_every_job_of_the_members_again(root, change):
    evaluate(root, "evaluate.methods=[majority_vote]")
    again, _ = evaluate(root, "evaluate.methods=[majority_vote]", change)
    assert (
        len([name for name in again if "random" not in name]) == len(list(root.glob("data/work/jobs/*/evaluate/*"))) - 1
    )
