"""`dvc repro` in a workspace made by `init`."""

import json
import shutil

import pytest

from llmens_flows.scaffold import dvc_files, preset
from tests.pipeline.workspaces import (
    CHECKOUT,
    command,
    everything_played,
    query,
    rooms_params,
    run,
    run_stages,
    start,
    write_inputs,
)

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def stages_run(output):
    return [line.split("'")[1].partition("@")[0] for line in output.splitlines() if line.startswith("Running stage")]


def test_the_checkout_is_the_demo_workspace():
    assert {name: (CHECKOUT / name).read_text() for name in dvc_files()} == dvc_files()
    assert (CHECKOUT / "params.yaml").read_text() == preset("demo")


@pytest.fixture
def reproduced(tmp_path, prefect, server):
    root = tmp_path / 'l\'été "1" [a]'
    params = rooms_params(server.url, labellers=["llm"])
    params["pools"]["pair"].append({"learner": "dqn", "steps": 1000})
    params["evaluate"]["methods"] = ["llm_ens"]
    params["evaluate"]["tuned_epsilons"] = []
    command("init", root, "--preset", "tiny")
    write_inputs(root, params)
    return root, params, run(root, "dvc", "repro", env=prefect)


def test_repro_runs_every_stage_and_gives_metrics_and_plots(reproduced):
    root, _, output = reproduced
    assert len(stages_run(output)) == 8
    assert "rooms.selected" in run(root, "dvc", "metrics", "show")
    plots = run(root, "dvc", "plots", "show", "--json")
    [curves] = json.loads(plots)["data"]["data/report/plots/learning_curves.csv"]
    assert "rooms / llm_ens" in plots and curves["content"]["encoding"]["color"]["field"] == "agent"


@pytest.mark.slow
def test_a_clone_pulls_the_outputs_and_runs_only_what_is_stale(reproduced, tmp_path, prefect, server):
    (root, params, _), clone = reproduced, tmp_path / "clone"
    run(root, "dvc", "remote", "add", "-d", "folder", tmp_path / "remote")
    run(root, "git", "add", ".")
    run(root, *GIT, "commit", "-m", "Run")
    run(root, "dvc", "push")
    run(tmp_path, "git", "clone", root, clone)
    run(clone, "dvc", "pull")
    assert everything_played(clone) == everything_played(root)

    asked = len(server.requests)
    moved = shutil.move(clone, tmp_path / "moved")
    params["evaluate"]["episodes"] = 15
    (moved / "params.yaml").write_text(json.dumps(params))
    notes = [moved / "data/report/notes.md", moved / "data/studies/rooms/evaluate/notes.md"]
    for path in notes:
        path.write_text("mine")
    assert stages_run(run(moved, "dvc", "repro", env=prefect)) == ["plan", "evaluate", "report"]
    assert query(moved, "SELECT n FROM results WHERE method = 'selected'") == [(15,)]
    assert len(server.requests) == asked
    assert [path.read_text() for path in notes] == ["mine", "mine"]


SHOP = """
import pathlib, rooms
class Shop(rooms.Rooms):
    def __init__(self):
        self.price = float(pathlib.Path(__file__).with_name("price.txt").read_text())
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.price, *rest
"""


def shop(root, price):
    """Every episode of its one trained member scores 60 times the price in a file that no setting names."""
    studies, pools = (
        {"shop": {"env": "mine:Shop", "pool": "one"}},
        {"one": [{"learner": "q_learning", "steps": 600, "games": 1}]},
    )
    write_inputs(root, rooms_params(studies=studies, pools=pools, labellers=[], sample={"episodes": 1}))
    (root / "data/inputs/mine.py").write_text(SHOP)
    (root / "data/inputs/price.txt").write_text(str(price))
    return root


def scores(root):
    return query(root, "SELECT score FROM episodes UNION SELECT score FROM learning_curves")


def test_a_member_is_trained_again_only_after_a_file_that_its_environment_reads_has_changed(tmp_path, own_imports):
    assert run_stages(shop(tmp_path, 1), stages=["train"]) == ["train shop q_learning_s0"]
    assert run_stages(tmp_path, stages=["train"]) == [] and scores(tmp_path) == [(60,)]
    assert run_stages(shop(tmp_path, 2), stages=["train"]) == ["train shop q_learning_s0"]
    assert scores(tmp_path) == [(120,)]

    def planned(price):
        command("plan", "-w", shop(tmp_path, price))
        return (tmp_path / "data/plan/studies/shop/train.json").read_text()

    assert planned(2) == planned(2) != planned(3)  # DVC is told too, although nothing has been sampled


@pytest.mark.slow
def test_repro_runs_the_stages_again_only_after_a_file_that_a_module_reads_has_changed(tmp_path, prefect):
    command("init", tmp_path, "--preset", "tiny")
    for price, stages in ((1, ["train", "sample"]), (2, ["train", "sample"]), (2, [])):
        assert stages_run(run(shop(tmp_path, price), "dvc", "repro", "sample", env=prefect)) == ["plan", *stages]
        assert scores(tmp_path) == [(60 * price,)]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["a new repository", "a repository with commits"])
def test_an_experiment_runs_straight_after_init(tmp_path, where):
    nobody = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    if where == "a repository with commits":
        run(tmp_path, "git", "init")
        run(tmp_path, "git", "config", "user.name", "test")
        run(tmp_path, "git", "config", "user.email", "test@example.invalid")
        run(tmp_path, "git", "commit", "--allow-empty", "-m", "Start")
    run(tmp_path, "llmens", "init", "work", "--preset", "tiny", env=nobody)
    run(tmp_path / "work", "dvc", "exp", "run", "-S", "interval=7", "plan", env=nobody)
    assert json.loads((tmp_path / "work/data/plan/studies/cartpole/sample.json").read_text())["interval"] == 7


@pytest.mark.slow
def test_temporary_experiments_share_one_cap_and_its_replies(tmp_path, prefect, server):
    command("init", tmp_path, "--preset", "tiny")
    params = rooms_params(server.url, labellers=["llm"])
    params["llm"] |= {"max_calls": 2, "temperature": 1.0}
    write_inputs(tmp_path, params)
    run(tmp_path, "git", "add", ".")
    run(tmp_path, *GIT, "commit", "-m", "Rooms")
    experiment = ("dvc", "exp", "run", "--temp", "situations", "-S")
    run(tmp_path, *experiment, "interval=5", env=prefect)
    run(tmp_path, *experiment, "interval=6", env=prefect)
    assert "llm.max_calls" in start(tmp_path, *experiment, "llm.temperature=0.5", env=prefect).communicate()[0]
    assert len(server.requests) == 2
