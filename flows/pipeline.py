"""A flow for each stage, and one for the whole run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.task_runners import ProcessPoolTaskRunner, TaskRunner, ThreadPoolTaskRunner

from llmens.config.plans import Plan, ReportPlan, StudyPlan
from llmens.config.sections import RuntimeSettings
from llmens.workspace import STAGES, Stage, Workspace
from llmens_tasks import stages
from llmens_tasks.jobs import start_worker


def task_runner(runtime: RuntimeSettings) -> TaskRunner[Any]:
    if runtime.worker_count == 1:
        return ThreadPoolTaskRunner(max_workers=1)
    return ProcessPoolTaskRunner(max_workers=runtime.worker_count, initializer=start_worker)


def run_stage(stage: Stage, study: StudyPlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    @flow(name=stage, flow_run_name=f"{stage} {study.train.study}", task_runner=task_runner(runtime))
    def stage_flow(plan: Any) -> Path:
        output: Path = getattr(stages, stage)(plan, workspace, runtime)
        return output

    plan: Plan = getattr(study, stage)
    return stage_flow(plan)


def run_report(studies: Sequence[ReportPlan], workspace: Workspace) -> Path:
    @flow(name="report", flow_run_name=f"report on {_listed(studies)}")
    def report_flow() -> Path:
        return stages.report(studies, workspace)

    return report_flow()


def run_everything(studies: Sequence[StudyPlan], workspace: Workspace, runtime: RuntimeSettings) -> Path:
    reports = [study.report for study in studies]

    @flow(name="run", flow_run_name=f"run {_listed(reports)}")
    def whole_flow() -> Path:
        for study in studies:
            for stage in STAGES:
                run_stage(stage, study, workspace, runtime)
        return run_report(reports, workspace)

    return whole_flow()


def _listed(studies: Sequence[Plan]) -> str:
    return ", ".join(plan.study for plan in studies) if len(studies) <= 4 else f"{len(studies)} studies"
