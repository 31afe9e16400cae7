"""What a run reports to the Prefect UI as it goes: its log lines, and each job's progress."""

import logging
import time
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler

from llmens.workspace.jobs import Progress
from llmens_tasks.console import log_to_console

_REPORT_SECONDS = 15


def log_to_prefect() -> None:
    """Send the library's log lines to the UI as well as the terminal, in place of Prefect's line for each success."""
    log_to_console()
    if not any(isinstance(handler, APILogHandler) for handler in logging.getLogger("llmens").handlers):
        handler = APILogHandler()
        handler.addFilter(lambda _: FlowRunContext.get() is not None)
        logging.getLogger("llmens").addHandler(handler)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_informative)


def _is_informative(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Finished in state Completed")


class ProgressReporter:
    """Sends nothing to the server in a job's first seconds, so that short jobs cost no requests."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._artifact: Any = None
        self._latest: Progress | None = None
        self._started_at = self._reported_at = time.monotonic()
        self._reported = 0

    def update(self, progress: Progress) -> None:
        if self._latest is None:
            self._reported_at, self._reported = time.monotonic(), progress.done
        self._latest = progress
        if (seconds := time.monotonic() - self._reported_at) >= _REPORT_SECONDS:
            rate = f"{(progress.done - self._reported) / seconds:,.1f} steps/s"
            status = [f"{progress.done:,} of {progress.total:,} steps", rate, progress.note]
            get_run_logger().info("%s: %s", self._name, ", ".join(filter(None, status)))
            self._reported_at, self._reported = time.monotonic(), progress.done
            percent = 100 * progress.done / max(progress.total, progress.done)
            if self._artifact is None:
                self._artifact = create_progress_artifact(percent, description=self._name)
            else:
                update_progress_artifact(self._artifact, percent)

    def finish(self) -> None:
        if self._artifact is not None:
            update_progress_artifact(self._artifact, 100)
        done = [f"{last.done:,} steps", last.note] if (last := self._latest) else ["done"]
        seconds = time.monotonic() - self._started_at
        get_run_logger().info("%s: %s (%.1f s)", self._name, ", ".join(filter(None, done)), seconds)
