"""`dvc repro` in a workspace made by `init`."""

import json
import shutil

from llmens_flows.scaffold import dvc_yaml, preset
from tests.pipeline.workspaces import CHECKOUT, everything_played, query, rooms_params, run, write_inputs

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def stages_run(output):
    return [line.split("'")[1].partition("@")[0] for line in output.splitlines() if line.startswith("Running stage")]


def test_the_checkout_is_the_demo_workspace():
    assert (CHECKOUT / "dvc.yaml").read_text() == dvc_yaml(checkout=True)
    assert (CHECKOUT / "params.yaml").read_text() == preset("demo")


def test_repro_runs_what_is_stale_and_a_clone_pulls_the_rest(tmp_path, prefect, server):
    root, clone = tmp_path / 'l\'été "1" [a]', tmp_path / "clone"
    params = rooms_params(server.url, labellers=["llm"])
    params["pools"]["pair"].append({"learner": "dqn", "steps": 200})
    params["evaluate"]["methods"] = ["llm_ens", "majority_vote"]
    run(tmp_path, "llmens", "init", root, "--preset", "tiny")
    write_inputs(root, params)
    assert len(stages_run(run(root, "dvc", "repro", env=prefect))) == 8
    assert stages_run(run(root, "dvc", "repro", env=prefect)) == []
    assert "rooms.selected" in run(root, "dvc", "metrics", "show")
    assert "rooms / llm_ens" in run(root, "dvc", "plots", "show", "--json")

    run(root, "dvc", "remote", "add", "-d", "folder", tmp_path / "remote")
    run(root, "git", "add", ".")
    run(root, *GIT, "commit", "-m", "Run")
    run(root, "dvc", "push")
    run(tmp_path, "git", "clone", root, clone)
    run(clone, "dvc", "pull")
    assert everything_played(clone) == everything_played(root)
    assert stages_run(run(clone, "dvc", "repro", env=prefect)) == []

    asked = len(server.requests)
    moved = shutil.move(clone, tmp_path / "moved")
    params["evaluate"]["episodes"] = 15
    (moved / "params.yaml").write_text(json.dumps(params))
    assert stages_run(run(moved, "dvc", "repro", env=prefect)) == ["plan", "evaluate", "report"]
    assert query(moved, "SELECT n FROM results WHERE method = 'selected'") == [(15,)]
    assert len(server.requests) == asked
