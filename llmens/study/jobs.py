"""A stage's jobs as its workers get them, and the store that keeps a finished job from being run again."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, Protocol, cast

from llmens.core.devices import resolve_device
from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest, is_untouched, list_contents, read_contents, read_json, write_json
from llmens.core.memory import reuse_freed_memory
from llmens.core.progress import OnProgress
from llmens.envs.failures import playing
from llmens.methods.jobs import JobContext, PoolJob, Result, RolloutJob
from llmens.situations.labellers.registry import needs_llm
from llmens.study.provenance import identity
from llmens.study.run_context import RunContext

_PLAYING_PACKAGES = ("core", "envs", "agents", "training", "llm", "situations", "policies", "logs", "methods")
_PLAYING_LIBRARIES = ("ale-py", "gymnasium", "numpy", "torch")
_RESULT = "result.json"
WORKER_KILLED = (
    "a worker process was killed, perhaps for want of memory. Run the same command again to go on from the last save, "
    "with a lower runtime.workers if it recurs."
)


class Job(Protocol):
    """A piece of a stage that can run in any order, in any process. It writes its result to files."""

    @property
    def name(self) -> str: ...

    @property
    def task(self) -> str:
        """The Prefect task that runs it: `train_agent`, `rollout` or `fit_method`."""

    @property
    def calls_llm(self) -> bool:
        """Such jobs run one at a time beside the stage, so that a local model is loaded once."""

    @property
    def test_episodes(self) -> int:
        """The test episodes that it plays."""

    def run(self, device: str, on_progress: OnProgress) -> None: ...


RunJobs = Callable[[Sequence[Job]], None]
RunMethod = Callable[[str, OnProgress], None]


def run_job(name: str, run: RunMethod, device: str, calls_llm: bool, on_progress: OnProgress = lambda _: None) -> None:
    """Call a job's `run` on one thread, however many workers there are, since threads change how sums round."""
    import torch

    reuse_freed_memory()
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if calls_llm else 1)
    try:
        with playing(name):
            run(resolve_device(device), on_progress)
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:  # the second, if CUDA cannot even start
        if "out of memory" not in str(error):
            raise
        raise UserError(
            f'the GPU ran out of memory in the job "{name}". Each worker takes its own share, so lower '
            "runtime.workers, or set runtime.device to cpu. The same command then goes on from the last save."
        ) from None
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class StoredJob(Generic[Result]):
    """A job on a pool, with the folder in the store that takes its files and its result."""

    job: PoolJob[Result]
    run_context: RunContext
    folder: Path

    @property
    def name(self) -> str:
        plan, (verb, _, rest) = self.run_context.plan, self.job.title.partition(" ")
        return f"{verb} {plan.study} {rest}" + (f" (repeat {self.run_context.repeat})" if plan.repeats > 1 else "")

    @property
    def task(self) -> str:
        return self.job.task

    @property
    def calls_llm(self) -> bool:
        return self.job.labeller_name is not None and needs_llm(self.job.labeller_name)

    @property
    def test_episodes(self) -> int:
        return max(self.job.episodes.values()) if isinstance(self.job, RolloutJob) and self.job.phase == "test" else 0

    def run(self, device: str, on_progress: OnProgress) -> None:
        run, output, scratch = self.run_context, self.folder / "output", self.folder / "scratch"
        if not any(scratch.glob("*")):  # a job that saved no state starts again
            shutil.rmtree(output, ignore_errors=True)
        scratch.mkdir(parents=True, exist_ok=True)
        with ExitStack() as open_models:
            resources = run.resources(device, open_models, output)
            assert resources.envs
            context = JobContext(
                resources,
                resources.envs,
                run.plan.seed,
                run.max_steps,
                run.plan.study,
                run.repeat,
                output,
                scratch,
                on_progress,
            )
            result = self.job.run(context)
        write_json(output / _RESULT, "result", {"result": result.model_dump(mode="json")})
        shutil.rmtree(scratch)
        for partial in list(output.rglob(".*.partial")):  # left by a kill
            partial.unlink()
        list_contents(output)

    def is_finished(self) -> bool:
        """Whether its stored files are whole."""
        listed = read_contents(output := self.folder / "output") or {}
        return bool(listed) and all(is_untouched(output, name, listed) for name in listed)

    def result(self) -> Result:
        stored = read_json(self.folder / "output" / _RESULT, "result")["result"]
        return cast(Result, self.job.result_type.model_validate(stored))


@dataclass
class JobStore:
    """Runs the jobs of one stage of one study, skipping those that an earlier or a killed run has finished."""

    folder: Path
    run_jobs: RunJobs
    used: set[Path] = field(default_factory=set)

    def run(self, jobs: Sequence[tuple[RunContext, PoolJob[Result]]]) -> list[Result]:
        """Return each job's result, and copy its files into the stage's new output."""
        stored = [StoredJob(job, run, self.folder / _key(job, run)) for run, job in jobs]
        self.run_jobs([job for job in stored if not job.is_finished()])
        results = []
        for job in stored:
            assert job.run_context.staging_dir
            own_files = shutil.ignore_patterns(_RESULT, "contents.json")
            shutil.copytree(job.folder / "output", job.run_context.staging_dir, ignore=own_files, dirs_exist_ok=True)
            self.used.add(job.folder)
            results.append(job.result())
        return results

    def delete_unused(self) -> None:
        """Keep only the jobs of the run that has just finished, so that the store stays the size of its output."""
        for folder in set(self.folder.glob("*/")) - self.used:
            shutil.rmtree(folder)


def _key(job: PoolJob[Any], run: RunContext) -> str:
    """Digest all that a job's result depends on. The numbers of other jobs' episodes are no part of it."""
    inputs = [type(job).__name__, job.model_dump(mode="json"), run.inputs, _code_digest()]
    if job.labeller_name:
        inputs += [identity(run.workspace, run.plan.study, "label"), run.llm_inputs]
    if job.weights_name:
        inputs.append(file_digest(run.weights(job.weights_name)))
    return digest(inputs)


@cache
def _code_digest() -> str:
    """Digest the code that jobs run, and the versions of its main libraries."""
    package = Path(__file__).parents[1]
    sources = sorted(file_digest(path) for name in _PLAYING_PACKAGES for path in (package / name).rglob("*.py"))
    return digest([sources, [version(library) for library in _PLAYING_LIBRARIES]])
