"""The flows: one for each stage, and `run` for the whole pipeline. They can be called, served and deployed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

from prefect import Flow, flow

from llmens.stages.progress import showing_progress
from llmens.workspace.project import Project
from llmens.workspace.stage_graph import STAGES, Stage
from llmens_flows.session import open_session, run_stage

_STUDIES_AT_ONCE = 16


def _stage_flow(stage: Stage) -> Flow[..., Path]:
    def function(study: str, workspace: Path = Path(), overrides: Sequence[str] = (), planned: bool = False) -> Path:
        return run_stage(stage, study, workspace, overrides, planned)

    function.__name__ = function.__qualname__ = stage  # a deployment finds its flow in this module by that name
    return flow(description=STAGES[stage].purpose, flow_run_name=stage + " {study}")(function)


train = _stage_flow("train")
situations = _stage_flow("situations")
sample = _stage_flow("sample")
label = _stage_flow("label")
aggregate = _stage_flow("aggregate")
evaluate = _stage_flow("evaluate")
STAGE_FLOWS = {one.name: one for one in (train, situations, sample, label, aggregate, evaluate)}


@flow(flow_run_name="report")
def report(workspace: Path = Path(), overrides: Sequence[str] = (), planned: bool = False) -> Path:
    """Write the tables, figures and page of all studies."""
    with open_session(workspace, overrides, planned, Project.check_report, parallel=False) as (project, _):
        return _report(project)


@flow(flow_run_name="run {workspace.name}")
def run(workspace: Path = Path(), overrides: Sequence[str] = ()) -> Path:
    """Run every stage of every study, then write the report. An override is `key=value`, as after `--set`."""

    def run_study(study: str) -> None:
        for stage in STAGES:
            STAGE_FLOWS[stage](study, workspace, overrides)

    with open_session(workspace, overrides, False, Project.check_run) as (project, workers):
        project.check_models(project.params.studies)
        if workers.runtime.engine == "ray":  # one study's jobs cannot fill a cluster
            with ThreadPoolExecutor(_STUDIES_AT_ONCE) as threads:
                futures = [threads.submit(copy_context().run, run_study, study) for study in project.params.studies]
            for future in futures:
                future.result()
        else:
            for study in project.params.studies:
                run_study(study)
        return _report(project)


def _report(project: Project) -> Path:
    with showing_progress() as progress:
        progress.begin("report")
        from llmens_tasks.report import publish_report

        return publish_report([plan.report for plan in project.plans()], project.workspace)
