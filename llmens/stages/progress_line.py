"""One line on stderr that says how a run is going."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

PIPED_SECONDS = 10
"""The time between two plain lines, where stderr is no terminal."""
_REDRAW_SECONDS = 0.5
_BAR = 12


class Status(NamedTuple):
    stage: str
    steps: int
    total: int
    """The steps that are expected, or 0 until that is known."""
    seconds_left: float | None

    def in_words(self, width: int | None = None) -> str:
        """Return the line. A terminal of some `width` gets a bar where one fits, and never a line that would wrap."""
        left = "" if self.seconds_left is None else f", {_duration(self.seconds_left)} left"
        total = f" of {self.total:,}" if self.total else ""
        tail = f": {self.steps:,}{total} steps{left}" if self.steps or self.total else ""
        if width is None:
            return self.stage + tail
        bar = f"[{'#' * (_BAR * self.steps // (self.total or 1)):{_BAR}}] " * bool(self.total)
        head = bar + self.stage if len(bar + self.stage + tail) < width else self.stage[: max(width - len(tail) - 1, 0)]
        return (head + tail)[: width - 1]


@contextmanager
def progress_line(status: Callable[[], Status]) -> Iterator[None]:
    """Keep showing `status` from a thread, so that the line goes on while this process waits or works.

    A terminal or a notebook has the line redrawn, and erased at the end. Anything else gets plain lines, but only
    while there are steps to tell of.
    """
    stream, stopped = sys.stderr, threading.Event()

    def redraw() -> None:
        line = ""
        while not stopped.wait(_REDRAW_SECONDS):
            line = status().in_words(_columns()).ljust(len(line.rstrip()))
            print(f"\r{line}\r", end="", file=stream, flush=True)  # a message then overwrites the line
        print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)

    def append() -> None:
        stage, printed_at = "", time.monotonic()
        while not stopped.wait(_REDRAW_SECONDS):
            now = status()
            is_new = now.total and now.stage.split()[:2] != stage.split()[:2]  # details may follow a stage and a study
            if is_new or ((now.steps or now.total) and time.monotonic() - printed_at >= PIPED_SECONDS):
                stage, printed_at = now.stage, time.monotonic()
                print(f"{now.in_words()}\n", end="", file=stream, flush=True)

    def show() -> None:
        with suppress(OSError, ValueError):  # the reader has gone, which is no reason to stop the run
            (redraw if stream.isatty() or "ipykernel" in sys.modules else append)()

    thread = threading.Thread(target=show, name="llmens progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _columns() -> int:
    with suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 100


def _duration(seconds: float) -> str:
    """Round an estimate, so that it does not look more exact than it is."""
    if seconds < 55:
        return f"about {max(10 * round(seconds / 10), 5)} s"
    return f"about {round(seconds / 60)} min" if seconds < 5400 else f"about {seconds / 3600:.1f} h"
