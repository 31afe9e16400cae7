"""In the checkout an edit to the source makes the stages stale."""

import pytest

from llmens.core.files import write_text
from llmens.workspace.paths import Workspace
from llmens.workspace.stage_graph import STAGES
from llmens_flows.code_digests import code_digests
from tests.pipeline.workspaces import CHECKOUT


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("llmens/experience/choices.sql", {*STAGES, "report"}),
        ("tasks/jobs.py", {*STAGES, "report"}),
        ("llmens/report/page.py", {"report"}),
        ("tasks/report.py", {"report"}),
        ("llmens/__pycache__/api.pyc", set()),
    ],
)
def test_an_edit_changes_the_digests_of_the_stages_that_may_run_it(tmp_path, monkeypatch, edited, stale):
    monkeypatch.setattr("llmens_tasks.__file__", str(tmp_path / "tasks/__init__.py"))
    write_text(tmp_path / edited, "old")
    before = code_digests(Workspace(tmp_path))
    write_text(tmp_path / edited, "new")
    assert {stage for stage, _ in code_digests(Workspace(tmp_path)).items() - before.items()} == stale


def test_only_the_checkout_depends_on_its_code(tmp_path):
    assert code_digests(Workspace(tmp_path)) == {}
    assert code_digests(Workspace(CHECKOUT)).keys() == {*STAGES, "report"}
