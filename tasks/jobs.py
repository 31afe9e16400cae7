"""Running a stage's jobs as Prefect tasks."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import as_completed

from llmens.config.params import RuntimeSettings
from llmens.core.devices import resolve_device
from llmens.core.errors import UserError
from llmens.envs.config import EnvConfig
from llmens.envs.failures import playing
from llmens.envs.make import env_info
from llmens.study.jobs import Job
from llmens_tasks.console import log_to_console
from llmens_tasks.progress import progress_of
from llmens_tasks.startup import spare_the_collector

_Result = TypeVar("_Result")


class _Sealed(Generic[_Result]):
    """Prefect would otherwise walk through every member of the pool, looking for futures."""

    def __init__(self, job: Job[_Result]) -> None:
        self.job = job


def _worth_retrying(_task: Any, _run: Any, state: Any) -> bool:
    return not isinstance(state.result(raise_on_failure=False), UserError | OSError)


@task(name="job", task_run_name="{name}", cache_policy=NO_CACHE, retries=1, retry_condition_fn=_worth_retrying)
def run_job(name: str, sealed: _Sealed[_Result], device: str) -> _Result:
    import torch

    log_to_console()
    job, threads = sealed.job, torch.get_num_threads()
    # One thread a job, however many workers there are: the number of threads changes how sums round.
    torch.set_num_threads(threads if job.calls_llm else 1)
    try:
        with progress_of(name) as on_progress, playing(name):
            return job.run(resolve_device(device), on_progress)
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class PrefectJobs:
    runtime: RuntimeSettings
    env: EnvConfig

    def __call__(self, jobs: Sequence[Job[_Result]]) -> list[_Result]:
        with self._placed() as device:
            sent = {index: job for index, job in enumerate(jobs) if not job.calls_llm}
            futures = {index: run_job.submit(job.name, _Sealed(job), device) for index, job in sent.items()}
        try:
            for future in as_completed(list(futures.values())):
                future.result()  # waiting alone would not raise a job's error
        except BrokenProcessPool:
            raise UserError(
                "a worker process was killed, perhaps for want of memory. Run the same command again to go on "
                "from the last save, with a lower runtime.workers if it recurs."
            ) from None
        return [
            futures[index].result() if index in futures else run_job(job.name, _Sealed(job), self.runtime.own_device)
            for index, job in enumerate(jobs)
        ]

    @contextmanager
    def _placed(self) -> Iterator[str]:
        """Declare what a job needs of a cluster, and give its device. Only networks on pixels gain from a GPU."""
        if self.runtime.engine != "ray":
            yield self.runtime.device
            return
        import ray
        from prefect_ray.context import remote_options

        gpu = (
            self.runtime.device != "cpu" and ray.cluster_resources().get("GPU") and env_info(self.env).kind != "vector"
        )
        with remote_options(num_cpus=1, num_gpus=self.runtime.gpu_share if gpu else 0):
            yield "auto" if gpu else "cpu"


def start_worker() -> None:
    """A worker leaves Ctrl-C to the process that started it, and never outlives that process."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    spare_the_collector()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
