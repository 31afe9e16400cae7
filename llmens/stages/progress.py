"""How far a run has come: its stage, and the steps that it has played out of those that it may."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from llmens.stages.progress_line import Status, progress_line

_SECONDS_FOR_A_RATE = 5
_current: ContextVar["RunProgress | None"] = ContextVar("progress", default=None)


class RunProgress:
    """Jobs may run in any process or on any node, so each writes its steps to a file, which the run's process reads."""

    def __init__(self) -> None:
        self.doing = "starting"
        self.done, self.total = 0, 0
        """The steps of finished jobs, and all that are expected. The total is 0 while it is unknown."""
        self._folders: set[Path] = set()
        self._started_at, self._done_at_start = time.monotonic(), 0

    def begin(self, doing: str, done: int = 0, total: int = 0) -> None:
        self.doing, self.done, self.total = doing, done, total
        self._started_at, self._done_at_start = time.monotonic(), done

    @contextmanager
    def watching(self, folder: Path) -> Iterator[None]:
        """Count the steps that running jobs write to files in this folder."""
        shutil.rmtree(folder, ignore_errors=True)  # left by a killed run
        folder.mkdir(parents=True)
        self._folders.add(folder)
        try:
            yield
        finally:
            self._folders.discard(folder)
            shutil.rmtree(folder, ignore_errors=True)

    def status(self) -> Status:
        done = self.done
        for file in [file for folder in list(self._folders) for file in folder.glob("*")]:
            with suppress(OSError, ValueError):  # the job is writing
                done += int(file.read_text(encoding="utf-8"))
        total, seconds = self.total and max(self.total, done), time.monotonic() - self._started_at
        has_rate = total > done > self._done_at_start and seconds >= _SECONDS_FOR_A_RATE
        return Status(
            self.doing, done, total, (total - done) * seconds / (done - self._done_at_start) if has_rate else None
        )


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
