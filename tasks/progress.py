"""A job's progress, in the terminal and in the Prefect UI."""

import logging
import multiprocessing
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from tqdm import tqdm

from llmens.core.progress import OnProgress, Progress

logger = logging.getLogger("llmens.progress")

_REPORT_SECONDS = 15


class _Progress:
    """Nothing reaches the server in a job's first seconds, so short jobs cost no requests."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.bar: Any = None
        self.artifact: Any = None
        self._reported_at, self._reported = time.monotonic(), 0

    def tick(self, tick: Progress) -> None:
        if self.bar is None:
            line = re.search(r"\d+$", multiprocessing.current_process().name)
            self.bar = tqdm(
                desc=self._name,
                total=tick.total,
                initial=tick.done,
                unit=tick.unit,
                position=int(line[0]) % 8 if line else 0,
                leave=False,
                disable=not sys.stderr.isatty(),
            )
            self._reported_at, self._reported = time.monotonic(), tick.done
        self.bar.set_postfix_str(tick.note, refresh=False)
        self.bar.update(tick.done - self.bar.n)
        if (seconds := time.monotonic() - self._reported_at) >= _REPORT_SECONDS:
            rate = f"{(tick.done - self._reported) / seconds:,.1f} {tick.unit}/s"
            status = ", ".join(filter(None, [f"{tick.done:,} of {tick.total:,} {tick.unit}", rate, tick.note]))
            logger.info("%s: %s", self._name, status, extra={"in_bar": not self.bar.disable})
            self._reported_at, self._reported = time.monotonic(), tick.done
            percent = 100 * tick.done / tick.total
            if self.artifact is None:
                self.artifact = create_progress_artifact(percent, description=self._name)
            else:
                update_progress_artifact(self.artifact, percent)


@contextmanager
def progress_of(name: str) -> Iterator[OnProgress]:
    progress = _Progress(name)
    try:
        yield progress.tick
        if progress.artifact is not None:
            update_progress_artifact(progress.artifact, 100)
    finally:
        if progress.bar is not None:
            progress.bar.close()
