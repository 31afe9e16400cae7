"""The exports of a study: its default method, its distilled network, and a method without a test."""

import importlib
import shutil
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import llmens
from llmens.experience.parquet import table_parts
from llmens.stages.export import default_method, export_method, export_method_as_onnx
from llmens.workspace.paths import Workspace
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


def test_the_best_member_is_exported_if_the_selected_policy_scored_below_it(fitted, tmp_path):
    _, workspace, study = fitted
    assert default_method(workspace, study) == "selected"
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
