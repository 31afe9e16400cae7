"""Commands that run the pipeline or a stage of it."""

import logging
from argparse import Namespace
from collections.abc import Collection, Sequence

from llmens.config.plans import StudyPlan
from llmens.core.devices import resolve_device
from llmens.core.errors import UserError
from llmens.core.typed_files import read_yaml
from llmens.study.copies import changed_originals
from llmens.study.frozen_plan import check_unchanged, freeze
from llmens.study.label_planning import check_model_configured
from llmens.study.llm_access import check_models
from llmens.study.planning import check_memory
from llmens.study.provenance import NEEDS, check_inputs, check_settings, was_run_with
from llmens.study.workspace import STAGES, Stage, Workspace
from llmens_flows.cluster import check_cluster, joined
from llmens_flows.opening import Opened, open_workspace
from llmens_flows.server import connected
from llmens_tasks.console import printable

logger = logging.getLogger(__name__)


def plan(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    with opened.workspace.locked():
        plans = opened.plans()
        _check_models_configured(opened, plans.values())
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
        if arguments.command not in ("train", "sample"):  # these two lead to a sheet of frames, which needs no model
            _check_models_configured(opened, [study])
        _check_fresh(workspace, study, NEEDS[arguments.command])
        with connected(workspace), joined(workspace, opened.params.runtime):
            from llmens_flows.pipeline import run_stage

            run_stage(arguments.command, study, workspace, opened.params.runtime)
        if arguments.planned:
            check_unchanged(workspace, opened.plan(arguments.study))


def report(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    studies = list(opened.plans().values())
    for study in studies:
        _check_fresh(opened.workspace, study, STAGES)
    with opened.workspace.locked(), connected(opened.workspace):
        from llmens_flows.pipeline import run_report

        run_report([study.report for study in studies], opened.workspace)
    _show_report(opened.workspace)


def run(arguments: Namespace) -> None:
    opened = open_workspace(arguments)
    studies = list(opened.plans().values())
    with opened.workspace.locked():
        _check_models_configured(opened, studies)
        _preflight(opened, studies)
        with connected(opened.workspace), joined(opened.workspace, opened.params.runtime):
            from llmens_flows.pipeline import run_everything

            run_everything(studies, opened.workspace, opened.params.runtime)
    _show_report(opened.workspace)


def _check_fresh(workspace: Workspace, study: StudyPlan, stages: Sequence[Stage]) -> None:
    check_inputs(workspace, study, stages)
    check_settings(workspace, study, stages)


def _check_models_configured(opened: Opened, studies: Collection[StudyPlan]) -> None:
    for study in studies:
        check_model_configured(opened.params.study(study.label.study), study.label)


def _preflight(opened: Opened, studies: Collection[StudyPlan]) -> None:
    for copy, original in changed_originals(opened.workspace):
        logger.warning("%s has changed since it was copied. This workspace plays its copy, %s.", original, copy)
    for folder in sorted(opened.workspace.studies.glob("*/")):
        if folder.name not in opened.params.studies:
            logger.warning("%s is no study of params.yaml, and stays in the SQL views until you delete it.", folder)
    runtime = opened.params.runtime
    for study in studies:
        if not was_run_with(opened.workspace, "train", study.train):
            check_memory(opened.params.study(study.train.study), runtime.worker_count)
    if runtime.own_device != "auto":
        resolve_device(runtime.own_device)
    if runtime.engine == "ray":
        check_cluster(runtime)
    check_models(opened.workspace, [study.situations for study in studies])


def _show_report(workspace: Workspace) -> None:
    print(printable((workspace.report / "table.md").read_text(encoding="utf-8")))
    print(f"The whole report: {workspace.report / 'index.html'}")
