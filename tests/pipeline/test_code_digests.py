"""In the checkout a stage depends on the code that it imports."""

import importlib.util
from pathlib import Path

import grimp
import pytest

from llmens.study.stages import STAGES
from llmens.study.workspace import Workspace
from llmens_flows.code_digests import code_digests, stage_files
from tests.pipeline.workspaces import CHECKOUT


@pytest.fixture(scope="module")
def graph():
    graph = grimp.build_graph("llmens", "llmens_tasks", cache_dir=None)
    for module in {"llmens", *graph.find_descendants("llmens.config")}:  # settings reach a stage through its plan
        for imported in graph.find_modules_directly_imported_by(module):
            graph.remove_import(importer=module, imported=imported)
    return graph


@pytest.mark.parametrize("stage", [*STAGES, "report"])
def test_a_stage_depends_on_every_module_that_it_imports(graph, stage):
    modules = graph.find_upstream_modules(f"llmens_tasks.{stage}")
    files = {Path(importlib.util.find_spec(module).origin).resolve() for module in modules}
    assert len(files) > 10 and {file.name for file in files - stage_files(stage)} <= {"__init__.py"}


def test_a_stage_depends_on_its_data_files_and_not_on_the_report():
    assert CHECKOUT / "llmens/logs/reward_distribution.sql" in stage_files("aggregate")
    assert CHECKOUT / "llmens/training/dqn.py" in stage_files("train")
    assert not [file for stage in STAGES for file in stage_files(stage) if file.parent.name == "report"]


def test_only_the_checkout_depends_on_its_code(tmp_path):
    assert code_digests(Workspace(tmp_path)) == {}
    assert len(set(code_digests(Workspace(CHECKOUT)).values())) == len(STAGES) + 1
