"""The view `choices`, on a workspace that the first release stored."""

import shutil
import subprocess
import sys

import pytest

from llmens.methods.choices import Choices
from llmens.workspace.paths import Workspace, choices_path
from tests.pipeline.workspaces import query
from tests.release.test_version_1 import ARCHIVE


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(ARCHIVE, folder)
    return folder / "workspace"


def test_each_pool_and_subset_has_one_selected_row_with_its_reason(root):
    expected = set()
    for study, repeat in query(root, "SELECT DISTINCT study, repeat FROM episodes"):
        whole = Choices.load(choices_path(Workspace(root).output(study, "evaluate"), repeat))
        expected.add((study, repeat, whole.selected, None, whole.reason))
        expected |= {(study, repeat, f"{own.selected}/{name}", name, own.reason) for name, own in whole.subsets.items()}
    rows = query(root, "SELECT study, repeat, method, subset, reason FROM choices WHERE selected OR reason IS NOT NULL")
    assert len(rows) == len(expected) and set(rows) == expected
    assert any(subset for *_, subset, _ in rows)


def test_a_validation_mean_is_that_of_so_many_logged_episodes(root):
    rows = query(
        root,
        """SELECT validation_mean, validation_episodes, avg(score), count(*)
        FROM choices JOIN episodes USING (study, repeat, method)
        WHERE phase = 'validate' AND episode < validation_episodes GROUP BY study, repeat, method, 1, 2""",
    )
    assert len(rows) > 10
    assert [row[:2] for row in rows] == [pytest.approx(row[2:]) for row in rows]


def test_a_control_has_its_role_and_no_validation(root):
    columns = "DISTINCT method, role, validation_mean IS NULL, validation_episodes = 0"
    rows = query(root, f"SELECT {columns} FROM choices WHERE method IN ('best_single', 'gate', 'random_switch')")
    assert sorted(rows) == [
        ("best_single", "baseline", False, False),
        ("gate", "ensemble", False, False),
        ("random_switch", "control", True, True),
    ]


def test_other_queries_import_no_methods(root):
    code = """
import pathlib, sys
from llmens.workspace.views import Workspace, workspace_views
workspace_views(Workspace(pathlib.Path.cwd())).sql("FROM results").fetchall()
print(sorted({"llmens.methods.registry", "pandas", "scipy"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).strip() == "[]"
