"""Commands that run the pipeline or a stage of it."""

import logging
from argparse import Namespace
from collections.abc import Iterable

from llmens.config.plans import StudyPlan
from llmens.config.typed_files import read_yaml
from llmens.devices import resolve_device
from llmens.errors import UserError
from llmens.stages.frozen_plan import check_unchanged, freeze
from llmens.stages.llm_access import check_models
from llmens.workspace import Workspace
from llmens_flows.cluster import check_cluster, joined
from llmens_flows.opening import Opened, open_workspace
from llmens_flows.server import connected
from llmens_tasks.console import printable

logger = logging.getLogger(__name__)


def plan(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    with opened.workspace.locked():
        plans = opened.plans()
        _preflight(opened, plans.values())
        freeze(opened.workspace, opened.content, plans)
        if read_yaml(opened.workspace.params) != opened.content:
            raise UserError("params.yaml was edited while it was being checked. Run the same command again.")


def stage(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    workspace, study = opened.workspace, opened.plan(arguments.study)
    with workspace.locked():
        if arguments.planned:
            check_unchanged(workspace, study)
        elif arguments.command == "train":
            _preflight(opened, [study])
        with connected(workspace), joined(workspace, opened.params.runtime):
            from llmens_flows.pipeline import run_stage

            run_stage(arguments.command, study, workspace, opened.params.runtime)
        if arguments.planned:
            check_unchanged(workspace, opened.plan(arguments.study))


def report(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    studies = [study.report for study in opened.plans().values()]
    with opened.workspace.locked(), connected(opened.workspace):
        from llmens_flows.pipeline import run_report

        run_report(studies, opened.workspace)
    _show_report(opened.workspace)


def run(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    studies = list(opened.plans().values())
    with opened.workspace.locked():
        _preflight(opened, studies)
        with connected(opened.workspace), joined(opened.workspace, opened.params.runtime):
            from llmens_flows.pipeline import run_everything

            run_everything(studies, opened.workspace, opened.params.runtime)
    _show_report(opened.workspace)


def _preflight(opened: Opened, studies: Iterable[StudyPlan]) -> None:
    for folder in sorted(opened.workspace.studies.glob("*/")):
        if folder.name not in opened.params.studies:
            logger.warning("%s is no study of params.yaml, and stays in the SQL views until you delete it.", folder)
    runtime = opened.params.runtime
    if runtime.own_device != "auto":
        resolve_device(runtime.own_device)
    if runtime.engine == "ray":
        check_cluster(runtime)
    check_models(opened.workspace, [study.situations for study in studies])


def _show_report(workspace: Workspace) -> None:
    print(printable((workspace.report / "table.md").read_text(encoding="utf-8")))
    print(f"The whole report: {workspace.report / 'index.html'}")
