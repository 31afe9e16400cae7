"""A stage's jobs as its workers get them, and the store that keeps a finished job from being run again."""

import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, cast

from llmens.core.devices import resolve_device
from llmens.core.errors import UserError
from llmens.core.files import (
    CONTENTS,
    digest,
    file_digest,
    is_untouched,
    list_contents,
    read_contents,
    read_json,
    write_json,
)
from llmens.core.memory import reuse_freed_memory
from llmens.envs.failures import playing
from llmens.envs.step_count import counting_steps
from llmens.experience.jobs import Played, PoolJob, Result
from llmens.workspace.run_context import RunContext

_PLAYING_LIBRARIES = ("ale-py", "gymnasium", "numpy", "torch")
_RESULT = "result.json"
_WRITE_SECONDS = 0.5
WORKER_KILLED = (
    "a worker process was killed, perhaps for want of memory. Run the same command again to go on from the last save, "
    "with a lower runtime.workers if it recurs."
)


class Progress(NamedTuple):
    """The steps that a job has played, out of those that it expects to."""

    done: int
    total: int
    note: str = ""


OnProgress = Callable[[Progress], None]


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
        with playing(name), counting_steps():
            run(resolve_device(device), on_progress)
    except RuntimeError as error:  # which is torch.OutOfMemoryError, unless CUDA cannot even start
        if "out of memory" not in str(error):
            raise
        raise UserError(
            f'the GPU ran out of memory in the job "{name}". Each worker takes its own share, so lower '
            "runtime.workers, or set runtime.device to cpu. The same command then goes on from the last save."
        ) from None
    finally:
        torch.set_num_threads(threads)


def writing_to(file: Path, on_progress: OnProgress) -> OnProgress:
    """Return a function that reports progress, and now and then writes its steps where `RunProgress` reads them."""
    written_at = 0.0

    def report(progress: Progress) -> None:
        nonlocal written_at
        on_progress(progress)
        if time.monotonic() - written_at >= _WRITE_SECONDS or progress.done == progress.total:
            written_at = time.monotonic()
            with suppress(OSError):
                file.write_text(str(progress.done), encoding="utf-8")

    return report


@dataclass(frozen=True)
class StoredJob(Generic[Result]):
    """A job on a pool, with the folder in the store that takes its files and its result."""

    job: PoolJob[Result]
    context: RunContext
    folder: Path
    progress_folder: Path

    @classmethod
    def of(cls, job: PoolJob[Result], context: RunContext, store: Path, progress: Path) -> "StoredJob[Result]":
        """Its folder is named by all that the result depends on, besides what only a replay can show."""
        key = digest([type(job).__name__, job.identity(), context.inputs(job), _code_digest()])
        return cls(job, context, store / key, progress)

    @property
    def name(self) -> str:
        plan, (verb, _, rest) = self.context.plan, self.job.title.partition(" ")
        return f"{verb} {plan.study} {rest}" + (f" (repeat {self.context.repeat})" if plan.repeats > 1 else "")

    @property
    def task(self) -> str:
        return self.job.task

    @property
    def calls_llm(self) -> bool:
        return self.job.spec.calls_llm

    def run(self, device: str, on_progress: OnProgress) -> None:
        """A job that learns weights goes on from the state that it saved. Any other starts again."""
        job, output, scratch = self.job, self.folder / "output", self.folder / "scratch"
        if not any(scratch.glob("*")):
            shutil.rmtree(output, ignore_errors=True)
        (output / CONTENTS).unlink(missing_ok=True)
        scratch.mkdir(parents=True, exist_ok=True)
        report = writing_to(self.progress_folder / self.folder.name, on_progress)
        with (
            ExitStack() as open_models,
            counting_steps(job.allowance, lambda steps: report(Progress(steps, job.expected_steps))) as count,
        ):
            result = job.run(self.context.collector(device, open_models, output, scratch))
        report(Progress(count.played, count.played))
        stored = {"job": job.model_dump(mode="json"), "result": result.model_dump(mode="json"), "steps": count.played}
        write_json(output / _RESULT, "result", stored | {"members": job.members(self.context.member_names)})
        for partial in list(output.rglob(".*.partial")):  # left by a kill
            partial.unlink()
        list_contents(output)

    def is_finished(self) -> bool:
        """Whether the folder holds, whole, the result of a job that will do for this one."""
        listed = read_contents(output := self.folder / "output") or {}
        if not (listed and all(is_untouched(output, name, listed) for name in listed)):
            return False
        played, earlier = self.played(), type(self.job).model_validate(_record(self.folder)["job"])
        is_affordable = self.job.allowance is None or played.steps <= self.job.allowance
        return is_affordable and self.job.is_answered_by(earlier, played)

    def played(self) -> Played[Result]:
        record = _record(self.folder)
        return Played(cast(Result, self.job.result_type.model_validate(record["result"])), record["steps"])

    def copy_files(self, staging_dir: Path) -> None:
        ours = shutil.ignore_patterns(_RESULT, CONTENTS)
        shutil.copytree(self.folder / "output", staging_dir, ignore=ours, dirs_exist_ok=True)


def delete_jobs_of(members: set[str], store: Path) -> None:
    """Delete a study's stored jobs in which these members played, and the unfinished ones, which do not say."""
    for folder in list(store.glob("*/*/")):
        if not (folder / "output" / CONTENTS).exists() or members & set(_record(folder).get("members", members)):
            shutil.rmtree(folder)


def _record(folder: Path) -> dict[str, Any]:
    return read_json(folder / "output" / _RESULT, "result")


@cache
def _code_digest() -> str:
    """Digest our code, and the versions of the main libraries that jobs run."""
    sources = sorted(map(file_digest, Path(__file__).parents[1].rglob("*.py")))
    return digest([sources, [version(library) for library in _PLAYING_LIBRARIES]])
