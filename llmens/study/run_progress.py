"""How far a whole run has come: its stage, the share of its work that is done, and the time left."""

import itertools
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from llmens.core.progress import OnProgress, Progress
from llmens.study.progress_line import Status, progress_line
from llmens.study.stages import STAGES, Stage

if TYPE_CHECKING:  # the command line shows the line before it has imported these
    from llmens.study.expected_work import ExpectedWork
    from llmens.study.jobs import Job, RunJobs
    from llmens.study.project import Project

_WRITE_SECONDS = 0.5
_PRIOR_SECONDS = 20  # the assumed rate of work counts as if it had been seen for so long
_UNFORESEEN = 0.1  # this share of the choosing always counts as left, since validation decides when it ends
_current: ContextVar["RunProgress | None"] = ContextVar("progress", default=None)


@dataclass(frozen=True)
class _ReportingJob:
    """A job that also writes its progress to a file, where the run's own process sees it from any worker or node."""

    job: "Job"
    file: Path
    name: str
    task: str
    calls_llm: bool
    test_episodes: int

    def run(self, device: str, on_progress: OnProgress) -> None:
        written_at, latest = 0.0, Progress(0, 0, "steps")

        def write() -> None:
            with suppress(OSError):
                self.file.write_text(f"{latest.done} {latest.total} {latest.unit}", encoding="utf-8")

        def report(progress: Progress) -> None:
            nonlocal written_at, latest
            on_progress(latest := progress)
            if time.monotonic() - written_at >= _WRITE_SECONDS:
                written_at = time.monotonic()
                write()

        self.job.run(device, report)
        latest = latest._replace(total=latest.done)
        write()


@dataclass
class StageProgress:
    """The progress of one stage of one study. `parts` is the work expected of those that have not ended."""

    study: str
    stage: Stage
    expected: "ExpectedWork"
    folder: Path
    parts: list[float]
    done: float = 0
    """The work that this process has seen done."""
    _done_before_part: float = 0
    _is_testing: bool = False
    _running: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The work done and the whole work of each job that has reported."""
    _files: dict[Path, str] = field(default_factory=dict)
    _count: Iterator[int] = field(default_factory=itertools.count)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def watching(self, run_jobs: "RunJobs") -> "RunJobs":
        """Return a function that runs jobs as `run_jobs` does, and counts their progress."""

        def run(jobs: Sequence["Job"]) -> None:
            watched = [
                _ReportingJob(
                    job, self.folder / str(next(self._count)), job.name, job.task, job.calls_llm, job.test_episodes
                )
                for job in jobs
            ]
            with self._lock:
                if jobs and self.stage == "evaluate":
                    self._enter_part(sum(job.test_episodes for job in jobs))
                self._files, self._running = {job.file: job.name for job in watched}, {}
            with suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
            try:
                run_jobs(watched)
            finally:
                with self._lock:
                    self._read_files()
                    self._files, self._running = {}, {}
                shutil.rmtree(self.folder, ignore_errors=True)

        return run

    def count(self, job: str, progress: Progress) -> None:
        """Count the progress of a job, whose name begins with what it does."""
        with self._lock:
            unit, (before, _) = self.expected.of_unit(job, progress.unit), self._running.get(job, (0, 0))
            self._running[job] = progress.done * unit, progress.total * unit
            self.done += progress.done * unit - before

    def left(self) -> float:
        """Return the work that is still expected. Jobs that turn out longer than expected raise it."""
        with self._lock:
            self._read_files()
            if not self.parts:
                return 0
            known = sum(total - done for done, total in self._running.values())
            unforeseen = _UNFORESEEN * self.parts[0] * (self.stage == "evaluate" and not self._is_testing)
            return max(self.parts[0] - (self.done - self._done_before_part), known + unforeseen) + sum(self.parts[1:])

    def end(self) -> None:
        with self._lock:
            self.done += self.expected.overhead * bool(self.parts)
            self.parts = []

    def in_words(self) -> str:
        part = " (testing)" if self._is_testing else " (choosing)"
        return f"{self.stage} {self.study}" + part * (self.stage == "evaluate")

    def _enter_part(self, test_episodes: int) -> None:
        """Go on to the next part where `evaluate` turns from choosing to testing, or from a test to the next repeat."""
        is_test = test_episodes > 0
        if is_test or self._is_testing:
            self.parts = self.parts[1 + (is_test and self._is_testing) :] or self.parts[-1:]
            self._done_before_part, self._is_testing = self.done, is_test
        if is_test:
            self.parts[0] = test_episodes * self.expected.of_unit("test", "episodes")

    def _read_files(self) -> None:
        for file in self._files.keys() & self.folder.glob("*"):
            with suppress(OSError, ValueError):  # the job is writing
                done, total, unit = file.read_text(encoding="utf-8").split(" ", 2)
                self.count(f"{self._files[file]} {file.name}", Progress(int(done), int(total), unit))
                if done == total:
                    del self._files[file]


class RunProgress:
    """The progress of a run. The time left is the work that is left, at the rate seen so far.

    Stored jobs count as done, and validation stops when it has an answer, so the share that is done may jump.
    """

    def __init__(self) -> None:
        self._stages: dict[tuple[str, Stage], StageProgress] = {}
        self._doing: StageProgress | str = "starting"
        self._report = self._usual_rate = self._share = self._started_at = 0.0
        self._left = 0.0
        """The work that was left when the status was last asked for. It is 0 until the run has been laid out."""

    def expect(self, project: "Project", only: tuple[str, Stage] | None = None) -> None:
        """Lay out the run: every stage and the report, or `only` one stage of one study.

        Under DVC each stage is a process of its own, and so the run is that stage and all that is still to come.
        """
        from llmens.study.expected_work import STAGE_WORK, WORK_PER_SECOND, ExpectedWork

        stages, planned, workspace = {}, 0.0, project.workspace
        for name, study in project.params.studies.items():
            expected = ExpectedWork(study)
            for stage in STAGES:
                if only in (None, (name, stage)) or project.planned:
                    parts, folder = expected.of_stage(stage), workspace.work / "progress" / f"{name}-{stage}"
                    planned += sum(parts)
                    if (
                        not only
                        or (name, stage) in _stage_and_dependants(*only)
                        or not workspace.output(name, stage).exists()
                    ):
                        stages[name, stage] = StageProgress(name, stage, expected, folder, parts)
        self._report = STAGE_WORK * (1 + len(project.params.studies) * (not only or project.planned))
        self._usual_rate = WORK_PER_SECOND * project.params.runtime.worker_count
        self._stages, self._started_at = stages, time.monotonic()
        left = self._work_left()
        self._share, self._left = 1 - left / (planned + self._report), left

    @contextmanager
    def stage(self, study: str, stage: Stage) -> Iterator[StageProgress]:
        self._doing = progress = self._stages[study, stage]
        shutil.rmtree(progress.folder, ignore_errors=True)  # left by a killed run
        yield progress
        progress.end()

    def begin_report(self) -> None:
        self._doing = "report"
        for stage in self._stages.values():
            stage.end()

    def status(self) -> Status:
        doing = self._doing if isinstance(self._doing, str) else self._doing.in_words()
        if not self._left:
            return Status(doing, 0, None)
        left, done = self._work_left(), sum(stage.done for stage in self._stages.values())
        # When the estimate of the work grows, the share waits and does not go back.
        self._share += (1 - self._share) * max(1 - left / self._left, 0)
        self._left = left
        seconds = time.monotonic() - self._started_at
        rate = (done + _PRIOR_SECONDS * self._usual_rate) / (seconds + _PRIOR_SECONDS)
        return Status(doing, min(self._share, 0.99), left / rate)

    def _work_left(self) -> float:
        return self._report + sum(stage.left() for stage in self._stages.values())


@contextmanager
def showing_progress(shown: bool = True) -> Iterator[RunProgress]:
    """Show the progress line for the length of a block. Within such a block, give the one that is being shown."""
    if progress := _current.get():
        yield progress
        return
    token = _current.set(progress := RunProgress())
    try:
        with progress_line(progress.status) if shown else nullcontext():
            yield progress
    finally:
        _current.reset(token)


def _stage_and_dependants(study: str, stage: Stage) -> Collection[tuple[str, Stage]]:
    """Return a stage of a study, and those that read its output."""
    return [(study, one) for one, spec in STAGES.items() if one == stage or stage in spec.needs]
