"""The `dvc.yaml` and the `params.yaml` of an earlier release are brought up to date."""

import re

import pytest

from llmens.core.errors import UserError
from llmens.core.files import list_contents, write_text
from llmens.core.typed_files import parse_yaml, read_yaml
from llmens.workspace.migrations import migrate_dvc_yaml
from llmens.workspace.paths import Workspace
from llmens.workspace.project import Project
from llmens_flows.scaffold import dvc_files
from tests.pipeline.workspaces import query, rooms_params, run_stages, write_inputs

MINE = "stages:\n  mine:  # my own\n    cmd: [make]\n    outs:\n      - paper.pdf\n"
TODAY = dvc_files()["dvc.yaml"].replace("stages:\n", MINE)
DELETING = re.sub(r"(data/(?:studies|report).*):\n +persist: true", r"\1", TODAY)


def workspace_with(root, text):
    write_text(root / "dvc.yaml", text)
    return Workspace(root)


@pytest.mark.parametrize("earlier", [DELETING, TODAY.replace("    always_changed: true\n", "")], ids=["0.2", "0.1"])
def test_our_stages_become_todays_and_the_users_own_stay(tmp_path, earlier):
    assert earlier != TODAY
    migrate_dvc_yaml(workspace_with(tmp_path, earlier))
    assert read_yaml(tmp_path / "dvc.yaml") == parse_yaml(TODAY, "dvc.yaml")
    assert "# my own" in (tmp_path / "dvc.yaml").read_text()


@pytest.mark.parametrize("text", [TODAY, "", "stages: [", "stages: {a: 1}"], ids=range(4))
def test_any_other_file_is_left_as_it_is(tmp_path, text):
    migrate_dvc_yaml(workspace_with(tmp_path, text), replies_may_be_lost=True)
    assert (tmp_path / "dvc.yaml").read_text() == text


def test_a_run_of_dvc_that_has_read_the_old_file_deletes_no_only_copy(tmp_path, monkeypatch):
    workspace = workspace_with(tmp_path, DELETING)
    for name in ("index.html", "table.tex"):
        write_text(workspace.report / name, "ours")
    list_contents(workspace.report)
    write_text(workspace.report / "table.tex", "edited")
    write_text(workspace.report / "notes.txt", "mine")
    monkeypatch.setenv("DVC_STAGE", "plan")
    migrate_dvc_yaml(workspace)
    kept = {path.name: path.read_text() for path in workspace.replaced.glob("*/*")}
    assert kept == {"notes.txt": "mine", "table.tex": "edited"}


def test_replies_that_dvc_has_deleted_are_not_paid_for_again(tmp_path):
    with pytest.raises(UserError, match="Run `dvc checkout`"):
        migrate_dvc_yaml(workspace_with(tmp_path, DELETING), replies_may_be_lost=True)


def test_total_steps_is_the_budget_unless_one_is_given(tmp_path, own_imports):
    params = rooms_params(search={"total_steps": 4000}, evaluate={"methods": ["llm_ens:rules"]})
    run_stages(write_inputs(tmp_path, params))
    [(steps,)] = query(tmp_path, "SELECT sum(steps) FROM spending")
    assert 2500 < steps <= 4000
    assert Project(tmp_path).plan("rooms").train.budget == 4000
    assert Project(tmp_path, ["budget=9000"]).plan("rooms").train.budget == 9000
    assert Project(tmp_path, ["studies.rooms.search.total_steps=7000"]).plan("rooms").train.budget == 7000
