"""The exports of a study: its default method, its distilled network, and a method without a test."""

import importlib
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import llmens
from llmens.agents.agent import AgentSpec
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.layers import Linear
from llmens.agents.networks import NetworkAgent
from llmens.core.seeding import episode_seed
from llmens.envs.preprocessing import Preprocessor
from llmens.experience.parquet import table_parts
from llmens.stages.export import EvaluatedMethod, export_method, export_method_as_onnx
from llmens.workspace.paths import Workspace
from llmens.workspace.views import workspace_views
from tests.envs.toys import registered
from tests.export.test_onnx_export import run_lines
from tests.pipeline import rooms
from tests.pipeline.test_fit import SMALL


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A study reads the whole package of its functions, so `rooms` is copied out of the tests' package."""
    settings = SMALL | {"evaluate": SMALL["evaluate"] | {"methods": ["llm_ens:cluster", "distilled"]}}
    settings["search"] = SMALL["search"] | {"distilled": {"steps": 2000, "passes": 10}}
    folder, conditions = tmp_path_factory.mktemp("fitted"), [{}, {"render_mode": "rgb_array"}]
    (folder / "own_rooms.py").write_text(Path(rooms.__file__).read_text().partition("gymnasium.register")[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        own = importlib.import_module("own_rooms")
        result = llmens.fit([own.left, own.right], own.Rooms, out=folder / "study", conditions=conditions, **settings)
        yield result, Workspace(folder / "study"), result.results["study"].iloc[0]


def export_steps(workspace):
    with workspace_views(workspace) as views:
        return views.sql("SELECT coalesce(sum(steps), 0) FROM spending WHERE phase = 'export'").fetchall()[0][0]


def with_scores(workspace, study, folder, method, score):
    """Copy the workspace, with this score for each episode of a method, or without any of them."""
    copy = Workspace(shutil.copytree(workspace.root, folder))
    for part in table_parts(copy.finished(study, "evaluate"), "episodes"):
        table = pq.read_table(part)
        scores = pc.if_else(pc.equal(table["method"], method), score, table["score"])
        changed = table.set_column(table.column_names.index("score"), table.field("score"), scores)
        pq.write_table(changed.filter(pc.is_valid(scores)), part)
    return copy


def test_an_ensemble_of_functions_is_written_as_its_distilled_network(fitted, tmp_path, monkeypatch, caplog):
    result, workspace, study = fitted
    result.policy.save(tmp_path / "python", "onnx")
    assert "distilled from it" in caplog.text and "The file scores 60.0" in caplog.text
    export_method_as_onnx(study, workspace, None, tmp_path / "command")
    export_method(study, workspace, "distilled", tmp_path / "student")
    assert (tmp_path / "command/policy.onnx").read_bytes() == (tmp_path / "python/policy.onnx").read_bytes()
    for folder in (tmp_path / "command", tmp_path / "student", workspace.export):
        readme = (folder / "README.md").read_text()
        assert "It scores 60.0" in readme and "`left`: `own_rooms:left`" in readme
        assert "took turns among the conditions" in readme
        assert run_lines(folder, monkeypatch)["score"] == 60


def test_a_refusal_advises_no_network_that_was_distilled_from_another_policy(fitted, tmp_path):
    _, workspace, study = fitted
    with pytest.raises(llmens.UserError, match="`--format llmens`, which holds best_single itself") as refusal:
        export_method_as_onnx(study, workspace, "best_single", tmp_path)
    assert "distil" not in str(refusal.value) and "selected" not in str(refusal.value)


def test_a_file_that_repeats_the_tested_actions_is_exported_without_a_step(fitted, tmp_path, monkeypatch):
    result, workspace, study = fitted
    monkeypatch.setattr("own_rooms.Rooms.step", lambda *_: pytest.fail("a step was played"))
    result.policy.save(tmp_path / "python", "onnx")
    assert "The file scores 60.0 over 8 test episodes" in export_method_as_onnx(
        study, workspace, None, tmp_path / "cli"
    )
    assert export_steps(workspace) == 0


class Thirds(gymnasium.Env):
    """Each step shows one of three doors. Action 1 pays 1, but on the seeds of the test action 0 does."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (3,)), gymnasium.spaces.Discrete(2)
    played = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.paid = 0, int(seed is None or seed < episode_seed(0, 0, "test", 0))
        return np.eye(3, dtype=np.float32)[0], {}

    def step(self, action):
        Thirds.played, self.time = Thirds.played + 1, self.time + 1
        door = np.eye(3, dtype=np.float32)[self.time % 3]
        return door, float(action == self.paid) + 10 + self.np_random.random() / 100, self.time == 12, False, {}


@pytest.fixture(scope="module")
def misled(tmp_path_factory):
    """Each agent takes action 0 at one door, so their vote wins validation and loses the test."""
    spec, agents = AgentSpec(kind="values", preprocessor=Preprocessor(kind="vector"), algorithm="dqn"), {}
    for name, door in zip("abc", np.eye(3), strict=True):
        weights = {"0.weight": np.array([door, 1 - door]), "0.bias": np.zeros(2)}
        agents[name] = NetworkAgent(Checkpoint(spec, [Linear(inputs=3, outputs=2)], weights))
    folder, Thirds.played = tmp_path_factory.mktemp("misled"), 0
    evaluate = {"methods": ["majority_vote"], "epsilon": 0.1, "episodes": 20, "tuned_epsilons": []}
    settings = {"budget": 3500, "evaluate": evaluate, "runtime": {"workers": 1}, "progress": False}
    result = llmens.fit(agents, registered(Thirds).id, out=folder, **settings)
    return result, Workspace(folder), result.results["study"].iloc[0]


def test_the_policy_of_a_fit_is_the_best_member_if_the_selected_one_scored_below_it(misled):
    result, *_ = misled
    assert result.results.set_index("method").at["selected", "verdict"] == "worse"
    assert sorted(result.policy.predict(np.eye(3), deterministic=True)[0]) == [0, 1, 1]
    assert "so the policy is the best one" in repr(result)


def test_exports_that_must_play_are_logged_and_refused_once_the_budget_is_spent(misled, tmp_path):
    result, workspace, study = misled
    assert Thirds.played == result.steps
    result.policy.save(tmp_path / "onnx", "onnx")
    assert export_steps(workspace) == Thirds.played - result.steps > 0
    with pytest.raises(llmens.UserError, match="do not suffice"):
        for _ in range(40):
            result.policy.save(tmp_path / "onnx", "onnx")
    with pytest.raises(llmens.UserError, match=r"do not suffice.*larger `budget`, or export the format `llmens`"):
        export_method_as_onnx(study, workspace, None, tmp_path / "onnx")
    assert result.steps + export_steps(workspace) == Thirds.played <= 3500
    export_method(study, workspace, None, tmp_path / "llmens")
    assert sorted(llmens.load(tmp_path / "llmens").predict(np.eye(3), deterministic=True)[0]) == [0, 1, 1]


def test_the_best_member_is_exported_if_the_selected_policy_scored_below_it(fitted, tmp_path):
    _, workspace, study = fitted
    assert EvaluatedMethod(workspace, study).name == "selected"
    export_method(study, with_scores(workspace, study, tmp_path / "copy", "selected", 1.0), None, tmp_path / "out")
    assert (tmp_path / "out/README.md").read_text().startswith("# The policy `best_single`")


def test_a_method_without_test_episodes_is_exported_as_not_tested(fitted, tmp_path):
    _, workspace, study = fitted
    untested = with_scores(workspace, study, tmp_path / "copy", "distilled", None)
    export_method(study, untested, "distilled", tmp_path / "llmens")
    export_method_as_onnx(study, untested, "distilled", tmp_path / "onnx")
    for name in ("llmens", "onnx"):
        assert "It was not tested." in (tmp_path / name / "README.md").read_text()
    assert llmens.load(tmp_path / "llmens").predict([[0.0], [1.0]])[0].tolist() == [0, 1]
    assert "The file scores 60.0" in export_method_as_onnx(study, untested, "selected", tmp_path / "stand-in")
