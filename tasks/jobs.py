"""The tasks that run the library's jobs, and the workers that they are submitted to."""

from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import as_completed
from prefect.task_runners import TaskRunner

from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info
from llmens.workspace.jobs import WORKER_KILLED, Job, RunMethod, run_job
from llmens.workspace.params import RuntimeSettings
from llmens_tasks.progress import ProgressReporter, log_to_prefect


def _run_job(name: str, run: RunMethod, device: str, calls_llm: bool) -> None:
    """Tasks take a job's `run` method and not the job, in whose every field Prefect would look for futures."""
    log_to_prefect()
    reporter = ProgressReporter(name)
    run_job(name, run, device, calls_llm, reporter.update)
    reporter.finish()


def _is_worth_retrying(_task: Any, _run: Any, state: Any) -> bool:
    return not isinstance(state.result(raise_on_failure=False), UserError | OSError)


_job_task = task(task_run_name="{name}", cache_policy=NO_CACHE, retries=1, retry_condition_fn=_is_worth_retrying)


@_job_task
def train_agent(name: str, run: RunMethod, device: str, calls_llm: bool = False) -> None:
    """Train one member of the pool."""
    _run_job(name, run, device, calls_llm)


@_job_task
def rollout(name: str, run: RunMethod, device: str, calls_llm: bool = False) -> None:
    """Play episodes with one policy."""
    _run_job(name, run, device, calls_llm)


@_job_task
def fit_method(name: str, run: RunMethod, device: str, calls_llm: bool = False) -> None:
    """Search for a method's policy, or learn it."""
    _run_job(name, run, device, calls_llm)


_TASKS = {one.name: one for one in (train_agent, rollout, fit_method)}


@dataclass(frozen=True)
class Workers:
    """A task runner that lasts for a whole run. Without one, tasks run one after another in this process."""

    runtime: RuntimeSettings
    runner: TaskRunner[Any] | None = None

    def run_jobs(self, env: EnvConfig, jobs: Sequence[Job]) -> None:
        """Run a stage's jobs on this environment."""
        if self.runner:
            self._submit(self.runner, env, [job for job in jobs if not job.calls_llm])
        for job in jobs:
            if job.calls_llm or not self.runner:
                _TASKS[job.task](job.name, job.run, self.runtime.own_device, job.calls_llm)

    def _submit(self, runner: TaskRunner[Any], env: EnvConfig, jobs: Sequence[Job]) -> None:
        try:
            with self._resources(env) as device:
                futures = [
                    runner.submit(_TASKS[job.task], {"name": job.name, "run": job.run, "device": device})
                    for job in jobs
                ]
            for future in as_completed(futures):
                future.result()  # waiting alone would not raise a job's error
        except BrokenProcessPool:
            raise UserError(WORKER_KILLED) from None

    @contextmanager
    def _resources(self, env: EnvConfig) -> Iterator[str]:
        """Declare what a job needs of a cluster, and yield its device. Only networks on pixels gain from a GPU."""
        if self.runtime.engine != "ray":
            yield self.runtime.device
            return
        import ray
        from prefect_ray.context import remote_options

        gpu = self.runtime.device != "cpu" and ray.cluster_resources().get("GPU") and env_info(env).kind != "vector"
        with remote_options(num_cpus=1, num_gpus=self.runtime.gpu_share if gpu else 0):
            yield "auto" if gpu else "cpu"
