"""Each Great Expectations suite passes a sound table, and names each planted fault."""

import pandas as pd
import pytest

from llmens.core.errors import UserError
from llmens.core.files import read_json
from llmens.envs.actions import DiscreteActions
from llmens.experience.checks import check_labels, check_rewards, check_steps
from llmens.experience.parquet import write_table

EPISODE = {"study": "s", "repeat": 0, "phase": "sample", "method": "agent:a", "episode": 0}


def check_steps_with(folder, fault):
    steps = [{**EPISODE, "step": step, "agent": "a", "action": 1, "reward": 2.0} for step in range(3)]
    write_table(folder, "steps", [steps[0], steps[1] | fault, steps[2]])
    write_table(folder, "episodes", [{**EPISODE, "seed": 1, "score": 6.0, "steps": 3, "truncated": False}])
    check_steps(folder, DiscreteActions(2))


def check_labels_with(folder, fault):
    labels = [{**EPISODE, "step": step, "labeller": "llm", "situation": 1, "status": "ok"} for step in range(3)]
    write_table(folder, "labels", [labels[0], labels[1] | fault, labels[2] | fault])
    check_labels(folder, {"llm": 2})


def check_rewards_with(folder, fault):
    cell = {"repeat": 0, "labeller": "llm", "agent": "a", "situation": 0, "mean": 1.0, "std": 0.0, "steps": 30}
    cells = [cell | {"segments": 1}, cell | {"segments": 1, "situation": 1} | fault]
    write_table(folder, "reward_distribution", [one | {"study": "s"} for one in cells])
    check_rewards(folder, ["a"], pd.DataFrame({"labeller": "llm", "situation": [0, 1]}), 30)


@pytest.mark.parametrize(
    ("check", "fault", "claim"),
    [
        (check_steps_with, {"step": 5}, "no episode has a gap"),
        (check_steps_with, {"step": 0}, "a doubled step"),
        (check_steps_with, {"reward": 1.0}, "sum to the episode's score"),
        (check_steps_with, {"reward": float("nan")}, "finite reward"),
        (check_steps_with, {"action": 2}, "no action lies above"),
        (check_steps_with, {"episode": 1}, "each episode has steps and a score"),
        (check_labels_with, {"situation": 2}, "each situation is known"),
        (check_labels_with, {"situation": None, "status": "unreadable"}, "at most 50% of frames are unlabelled"),
        (check_labels_with, {"status": "refused"}, "exactly when its status is ok"),
        (check_labels_with, {"step": 0}, "labelled twice"),
        (check_rewards_with, {"agent": "b"}, "each agent is known"),
        (check_rewards_with, {"situation": 2}, "each situation is known"),
        (check_rewards_with, {"situation": 0}, "each cell stands once"),
        (check_rewards_with, {"mean": None}, "each cell has a mean"),
        (check_rewards_with, {"steps": 31}, "1 to K steps"),
    ],
)
def test_a_planted_fault_is_named(tmp_path, check, fault, claim):
    check(tmp_path, {})
    with pytest.raises(UserError, match=f"(?s)nothing was published.*{claim}"):
        check(tmp_path, fault)


def test_the_results_of_each_suite_are_kept_with_the_output(tmp_path):
    check_steps_with(tmp_path, {})
    check_labels_with(tmp_path, {})
    suites = read_json(tmp_path / "checks.json", "checks")["suites"]
    assert {name: len(results) for name, results in suites.items()} == {"steps": 8, "labels": 6}
    assert suites["steps"][:2] == [
        {"claim": "there is at least one episode", "success": True},
        {"claim": "each episode is logged once", "success": True},
    ]
