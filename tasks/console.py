"""Our log lines in the terminal. Prefect's own go to its UI only."""

import logging
import sys


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "in_bar", False):
            prefix = "notice: " if record.levelno >= logging.WARNING else ""
            clear = "\r\x1b[K" if sys.stderr.isatty() else ""  # a progress bar may be on this line
            print(clear + prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Text from a model or a file must not steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text)


def log_to_console() -> None:
    logger = logging.getLogger("llmens")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if not any(isinstance(handler, _Console) for handler in logger.handlers):
        logger.addHandler(_Console())
