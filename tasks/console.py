"""The library's log lines in the terminal. This module does not import Prefect, so every command can use it."""

import logging
import sys

from llmens.core.errors import without_backticks


class _ConsoleHandler(logging.Handler):
    """Prints each notice once, since the command line and the flow that it starts make the same checks."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(without_backticks(record.getMessage()))
        if record.levelno >= logging.WARNING and message in self._shown:
            return
        self._shown.add(message)
        clear = "\r\x1b[K" if sys.stderr.isatty() else ""  # the progress line may be here
        print(
            f"{clear}{'notice: ' * (record.levelno >= logging.WARNING)}{message}\n", end="", file=sys.stderr, flush=True
        )


def printable(text: str) -> str:
    """Replace control characters, so that text from a model or a file cannot steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text)


def log_to_console() -> None:
    logger = logging.getLogger("llmens")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())
