"""What the flows of one run share: the checked project, the lock on its workspace, and the workers."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from prefect import get_run_logger
from prefect.task_runners import ProcessPoolTaskRunner

from llmens.stages import runner
from llmens.stages.progress import showing_progress
from llmens.workspace.project import Project, opened
from llmens.workspace.run_context import forget_loaded_pool
from llmens.workspace.stage_graph import Stage
from llmens_flows.cluster import ray_runner
from llmens_flows.processes import start_worker, stop_on_sigterm
from llmens_tasks.jobs import Workers
from llmens_tasks.progress import log_to_prefect
from llmens_tasks.stages import as_task

_session: ContextVar[tuple[Project, Workers] | None] = ContextVar("session", default=None)


def run_stage(stage: Stage, study: str, workspace: Path, overrides: Sequence[str], planned: bool) -> Path:
    """Run a stage, with its steps and its jobs as tasks."""
    is_alone = _session.get() is None

    def check(project: Project) -> None:
        project.check_stage(stage, study)
        project.check_models([study] if stage == "train" and not planned else [])

    with open_session(workspace, overrides, planned, check) as (project, workers):
        run_jobs = partial(workers.run_jobs, project.plan(study).train.env)
        output = runner.run_stage(project, study, stage, run_jobs, is_alone=is_alone, call=as_task)
    get_run_logger().info("Published %s", output)
    return output


@contextmanager
def open_session(
    workspace: Path,
    overrides: Sequence[str],
    planned: bool,
    check: Callable[[Project], None],
    parallel: bool = True,
) -> Iterator[tuple[Project, Workers]]:
    """Open, lock and `check` the project, and start its workers. A subflow gets those of the flow that called it."""
    stop_on_sigterm()
    if shared := _session.get():
        yield shared
        return
    log_to_prefect()
    with opened(workspace, overrides, planned) as project, project.workspace.locked(), showing_progress():
        check(project)
        with _start_workers(project) if parallel else nullcontext(Workers(project.params.runtime)) as workers:
            token = _session.set((project, workers))
            try:
                yield project, workers
            finally:
                _session.reset(token)
                forget_loaded_pool()  # ALE prints pages of warnings if an emulator outlives the interpreter


@contextmanager
def _start_workers(project: Project) -> Iterator[Workers]:
    """Start the task runner that `runtime` asks for. A flow's own is fixed before `params.yaml` is read."""
    runtime, others = project.params.runtime, set(multiprocessing.active_children())
    if runtime.engine == "ray":
        with ray_runner(project.workspace, runtime) as task_runner:
            yield Workers(runtime, task_runner)
    elif runtime.worker_count == 1:
        yield Workers(runtime)
    else:
        with ProcessPoolTaskRunner(max_workers=runtime.worker_count, initializer=start_worker) as task_runner:
            try:
                yield Workers(runtime, task_runner)
            except BaseException as error:
                if not isinstance(error, Exception):  # the run was stopped, and must not wait for its jobs
                    for worker in set(multiprocessing.active_children()) - others:
                        worker.kill()
                raise
