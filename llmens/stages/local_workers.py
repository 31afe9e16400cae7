"""Running jobs without Prefect: in worker processes where those play as this process does, or else in this one."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import cached_property
from typing import Any

import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor

from llmens.agents.agent import FunctionMember, Preferences
from llmens.agents.pool import code_agent
from llmens.core.errors import UserError
from llmens.core.user_code import USER_FAILURES, import_function
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.step_count import counting_steps
from llmens.importers.live import probe
from llmens.stages.code_snapshot import restore_snapshot, take_snapshot
from llmens.stages.stage_run import ENVIRONMENT, Spending
from llmens.workspace.jobs import WORKER_KILLED, Job, run_job
from llmens.workspace.params import RuntimeSettings, Study

logger = logging.getLogger(__name__)

_VARIABLES = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
_problem: str | None = None
"""In a worker, why it could not take on the user's code."""


class LocalWorkers:
    """loky starts its workers afresh without running `__main__`, so a notebook and an unguarded script both work."""

    def __init__(self, runtime: RuntimeSettings, study: Study) -> None:
        self._runtime, self._study = runtime, study
        self._started: list[Any] = []
        self._trial_steps = 0

    def run_jobs(self, jobs: Sequence[Job], spending: Spending) -> None:
        """The steps of trying the workers are added to `spending`."""
        parallel = [job for job in jobs if not job.calls_llm]
        has_workers = len(parallel) > 1 and self._executor
        spending[ENVIRONMENT], self._trial_steps = spending[ENVIRONMENT] + self._trial_steps, 0
        if has_workers:
            self._submit(parallel)
            jobs = [job for job in jobs if job.calls_llm]
        for job in jobs:
            run_job(job.name, job.run, self._runtime.device, job.calls_llm)

    def close(self) -> None:
        for executor in self._started:
            executor.shutdown(kill_workers=True)

    def _submit(self, jobs: Sequence[Job]) -> None:
        try:
            futures = [self._executor.submit(run_job, job.name, job.run, self._runtime.device, False) for job in jobs]
            for future in as_completed(futures):
                future.result()
        except BrokenProcessPool:
            raise UserError(WORKER_KILLED) from None

    @cached_property
    def _executor(self) -> Any:
        """Start the workers when jobs first need them. Return None if this process is to do all the work."""
        checked, asked = checked_env(self._study.env), self._runtime.workers
        if self._runtime.worker_count == 1 or not (asked or checked.side_by_side):  # a simulator may be shared
            return None
        problem: str | None = "one of the objects that were passed cannot be pickled"
        if code := take_snapshot():
            # loky replaces a worker that has grown by 300 MB, as each does when it starts CUDA, and suspects a leak.
            warnings.filterwarnings("ignore", "A worker stopped while", module=r"joblib\.externals\.loky")
            arguments = code, self._study.env, os.getpid()
            try:
                self._started.append(
                    executor := ProcessPoolExecutor(
                        self._runtime.worker_count, initializer=_start_worker, initargs=arguments, env=_VARIABLES
                    )
                )
                problem, self._trial_steps = executor.submit(
                    _try_worker, self._study, *_behaviour(self._study)
                ).result()
            except USER_FAILURES as error:  # a daemon, for one, may not have children
                problem = f"the trial of a worker failed ({error!s:.200})"
            if problem is None:
                return executor
        logger.log(logging.WARNING if asked else logging.INFO, "One process does all the work, since %s.", problem)
        return None


def _behaviour(study: Study) -> tuple[object, list[Preferences]]:
    """Return how the environment plays at random, and what the agents that are code answer on a few steps."""
    checked = checked_env(study.env)
    info, members = checked.maker.info, [one for one in study.members if isinstance(one, FunctionMember)]
    agents = [code_agent(import_function(one.function), info, one.kind, one.name) for one in members]
    return (info, checked.fingerprint), list(probe(agents, study.env)) if agents and checked.reproducible else []


def _try_worker(study: Study, play: object, answers: list[Preferences]) -> tuple[str | None, int]:
    with counting_steps() as count:
        return _compare(study, play, answers), count.played


def _compare(study: Study, play: object, answers: list[Preferences]) -> str | None:
    """In a worker, say why it would not give the results of the process that started it."""
    if _problem:
        return _problem
    own_play, own_answers = _behaviour(study)
    if own_play != play:
        return "the environment plays otherwise in a new process"
    same = all(np.allclose(own, other, atol=1e-5) for own, other in zip(own_answers, answers, strict=True))
    return None if same else "an agent answers otherwise in a new process"


def _start_worker(code: bytes, env: EnvConfig, parent: int) -> None:
    """Set up a worker, which leaves Ctrl-C to the process that started it and never outlives that process."""
    global _problem

    def follow_parent() -> None:
        psutil.wait_procs([psutil.Process(parent)])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        restore_snapshot(code, env)
    except USER_FAILURES as error:
        _problem = f"a worker cannot load the objects that were passed ({error!s:.200})"
