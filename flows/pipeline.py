"""A flow for each stage, and one for the whole run."""

import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Any, Self, cast

from prefect import flow
from prefect.task_runners import ProcessPoolTaskRunner, TaskRunner, ThreadPoolTaskRunner

from llmens.config.params import RuntimeSettings
from llmens.config.plans import Plan, ReportPlan, StudyPlan
from llmens.study.workspace import STAGES, Stage, Workspace
from llmens_tasks import stages
from llmens_tasks.jobs import start_worker

_STUDIES_AT_ONCE = 16


class _SharedWorkers(ProcessPoolTaskRunner):
    """Prefect gives each flow a copy of its runner. This one lasts until the outermost flow ends, since a worker takes
    seconds to start."""

    _flows = 0

    def duplicate(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A task is sent with its flow, and so with this runner, whose processes must stay behind."""
        return ProcessPoolTaskRunner, (1,)

    def __enter__(self) -> Self:
        self._flows += 1
        return super().__enter__() if self._flows == 1 else self

    def __exit__(self, *error: Any) -> None:
        self._flows -= 1
        if not self._flows:
            super().__exit__(*error)


@cache
def task_runner(runtime: RuntimeSettings) -> TaskRunner[Any]:
    if runtime.engine == "ray":
        from prefect_ray import RayTaskRunner

        return cast(TaskRunner[Any], RayTaskRunner(address=runtime.address))
    if runtime.worker_count == 1:
        return ThreadPoolTaskRunner(max_workers=1)
    return _SharedWorkers(max_workers=runtime.worker_count, initializer=start_worker)


def run_stage(stage: Stage, study: StudyPlan, workspace: Workspace, runtime: RuntimeSettings) -> Path:
    @flow(name=stage, flow_run_name=f"{stage} {study.train.study}", task_runner=task_runner(runtime))
    def stage_flow(plan: Any) -> Path:
        _stop_on_kill()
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

    def run_study(study: StudyPlan) -> None:
        for stage in STAGES:
            run_stage(stage, study, workspace, runtime)

    @flow(name="run", flow_run_name=f"run {_listed(reports)}", task_runner=task_runner(runtime))
    def whole_flow() -> Path:
        _stop_on_kill()
        if runtime.engine == "ray":  # one study's jobs cannot fill a cluster
            with ThreadPoolExecutor(_STUDIES_AT_ONCE) as threads:
                running = [threads.submit(copy_context().run, run_study, study) for study in studies]
            for one in running:
                one.result()
        else:
            for study in studies:
                run_study(study)
        return run_report(reports, workspace)

    return whole_flow()


def _stop_on_kill() -> None:
    """Make SIGTERM act as Ctrl-C. Each flow starts with Prefect's handler, which waits for the running jobs to end."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def _listed(studies: Sequence[Plan]) -> str:
    return ", ".join(plan.study for plan in studies) if len(studies) <= 4 else f"{len(studies)} studies"
