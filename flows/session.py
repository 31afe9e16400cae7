"""What the flows of one run share: the checked project, the lock on its workspace, and the workers."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from prefect import get_run_logger
from prefect.task_runners import ProcessPoolTaskRunner

from llmens.study.project import Project, opened
from llmens.study.provenance import begin_stage
from llmens.study.run_progress import showing_progress
from llmens.study.stages import Stage
from llmens_flows.cluster import ray_runner
from llmens_flows.processes import start_worker, stop_on_sigterm
from llmens_tasks.jobs import Workers
from llmens_tasks.progress import log_to_prefect

_session: ContextVar[tuple[Project, Workers] | None] = ContextVar("session", default=None)


def run_stage(stage: Stage, study: str, workspace: Path, overrides: Sequence[str], planned: bool) -> Path:
    """Build a stage's output aside, with the tasks of its module in `llmens_tasks`, and publish it."""

    def check(project: Project) -> None:
        project.check_stage(stage, study)
        project.check_models([study] if stage == "train" and not planned else [])

    with (
        open_session(workspace, overrides, planned, check, only=(study, stage)) as (project, workers),
        showing_progress() as run,
        run.stage(study, stage) as progress,
    ):
        plan = getattr(project.plan(study), stage)
        staging_dir = begin_stage(project.workspace, stage, plan)
        # Only this stage's libraries are imported, since under DVC each stage is a process of its own.
        tasks = import_module(f"llmens_tasks.{stage}")
        tasks.build(plan, project.workspace, staging_dir, replace(workers, progress=progress))
        if planned:
            project.plan_afresh(study)  # refuses the output if one of the user's files was edited meanwhile
        output = project.workspace.publish(staging_dir)
    get_run_logger().info("Published %s", output)
    return output


@contextmanager
def open_session(
    workspace: Path,
    overrides: Sequence[str],
    planned: bool,
    check: Callable[[Project], None],
    parallel: bool = True,
    only: tuple[str, Stage] | None = None,
) -> Iterator[tuple[Project, Workers]]:
    """Open, lock and `check` the project, and start its workers. A subflow gets those of the flow that called it.

    `only` is the study and the stage of a run that has no other.
    """
    stop_on_sigterm()
    if shared := _session.get():
        yield shared
        return
    log_to_prefect()
    with opened(workspace, overrides, planned) as project, project.workspace.locked(), showing_progress() as progress:
        check(project)
        progress.expect(project, only)
        with _start_workers(project) if parallel else nullcontext(Workers(project.params.runtime)) as workers:
            token = _session.set((project, workers))
            try:
                yield project, workers
            finally:
                _session.reset(token)


@contextmanager
def _start_workers(project: Project) -> Iterator[Workers]:
    """Start the task runner that `runtime` asks for. A flow's own is fixed before `params.yaml` is read."""
    runtime, others = project.params.runtime, set(multiprocessing.active_children())
    if runtime.engine == "ray":
        with ray_runner(project.workspace, runtime) as runner:
            yield Workers(runtime, runner)
    elif runtime.worker_count == 1:
        yield Workers(runtime)
    else:
        with ProcessPoolTaskRunner(max_workers=runtime.worker_count, initializer=start_worker) as runner:
            try:
                yield Workers(runtime, runner)
            except BaseException as error:
                if not isinstance(error, Exception):  # the run was stopped, and must not wait for its jobs
                    for worker in set(multiprocessing.active_children()) - others:
                        worker.kill()
                raise
