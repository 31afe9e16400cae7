"""Whatever users stored with the second release still opens, and gives the scores that it gave then.

`version_2.tar.xz` was written by commit 23bbde3, and must never be made again with later code. Its tasks, functions and
live model are in `workspace/data/inputs/meadow.py`. Stored jobs, the report's page and its figures are left out.

- `workspace` is the result of `llmens run`. The rules of its study `meadow` were revised in two rounds, whose replies
  came from the scripted server of these tests. Its study `slope` has continuous actions and `search.total_steps`.
- `fitted` is the `out` of `llmens.fit` on a recurrent live model, a function, and a PPO model with a normalised stack.
- `exports` are from `llmens export`, on that workspace and on small studies of `MultiDiscrete` actions (`gears`), masks
  (`fenced`), images (`picture`) and two ONNX files (`blend`). The release refused to export `lookahead`.
- `expected.json` has what the release's SQL views held: each policy's first three test episodes, and the results.
"""

import json
import shutil
import sys
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import llmens
from tests.pipeline.workspaces import command, run

ARCHIVE = Path(__file__).with_name("version_2.tar.xz")
with tarfile.open(ARCHIVE) as opened:
    EXPECTED = json.load(opened.extractfile("expected.json"))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def functions(release):
    """Register the tasks, and give the code that the exports ask for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shutil.copytree(release / "workspace/data/inputs", release / "code"))
        meadow = import_module("meadow")
    yield {name: getattr(meadow, name) for name in ("left", "right", "low", "high", "recurrent")}
    sys.modules.pop("meadow", None)


@pytest.fixture
def workspace(release, tmp_path):
    return shutil.copytree(release / "workspace", tmp_path / "workspace")


@pytest.fixture
def sql(capsys):
    def rows(root, query):
        capsys.readouterr()
        command("-w", root, "sql", query, "--format", "json")
        return [list(row.values()) for row in json.loads(capsys.readouterr().out)]

    return rows


def assert_plays_as_logged(folder, functions, logged):
    policy, env = llmens.load(folder, functions=functions), llmens.make_env(logged["env"])
    assert len(logged["episodes"]) == 3
    for episode in logged["episodes"]:
        policy.reset(episode["seed"])
        (observation, _), actions, score, done = env.reset(seed=episode["seed"]), [], 0.0, False
        while not done:
            actions.append(policy.predict(observation, env=env)[0])
            observation, reward, done, *_ = env.step(actions[-1])
            score += reward
        np.testing.assert_allclose(actions, episode["actions"], atol=1e-4)
        assert score == pytest.approx(episode["score"], abs=1e-3)


def assert_results_as_logged(sql, workspace):
    now = sql(workspace, "SELECT study, method, n, mean, gain FROM results ORDER BY ALL")
    assert now == [pytest.approx(row) for row in EXPECTED["means"]]


@pytest.mark.parametrize("folder", EXPECTED["played"])
def test_a_stored_policy_repeats_its_test_episodes(release, functions, folder):
    assert_plays_as_logged(release / folder, functions, EXPECTED["played"][folder])


def test_the_views_hold_their_rows_and_results(release, sql):
    root = release / "workspace"
    assert {view: sql(root, f"SELECT count(*) FROM {view}")[0][0] for view in EXPECTED["rows"]} == EXPECTED["rows"]
    assert_results_as_logged(sql, root)


def test_the_confirmed_choices_and_the_revised_rules_are_read(release, sql):
    root = release / "workspace"
    choices = sql(root, "SELECT study, method, reason FROM choices WHERE selected ORDER BY study")
    assert choices == [
        ["meadow", "gate", "gate led the best agent by 6.89 points over 36 new validation episodes."],
        ["slope", "fused", "fused led the best agent by 4.42 points over 36 new validation episodes."],
    ]
    rules = sql(root, "SELECT round, name, definition, agent FROM rule_rounds WHERE is_final ORDER BY situation")
    assert rules == [[2, "west", "diagonal < 0.09", "left"], [2, "east", "otherwise", "right"]]


def test_the_fitted_workspace_holds_its_results(release, sql):
    means = sql(release / "fitted", "SELECT method, mean FROM results")
    assert dict(means).items() >= {"agent:recurrent": 13.875, "majority_vote": 11.375, "selected": 15.0}.items()


@pytest.mark.parametrize("name", ["meadow-search:rules", "meadow-fused", "slope-fused", "slope-distilled"])
def test_the_workspace_exports_over_an_earlier_export(release, workspace, functions, tmp_path, name):
    study, method = name.split("-")
    folder = shutil.copytree(release / "exports/meadow-gate", tmp_path / "export")
    command("-w", workspace, "export", study, folder, "--method", method)
    assert_plays_as_logged(folder, functions, EXPECTED["played"][f"exports/{name.replace(':', '_')}"])


def test_the_report_is_written_again_with_the_same_scores(workspace, sql, prefect):
    run(workspace, "llmens", "report", env=prefect)
    assert_results_as_logged(sql, workspace)
