"""Calls noted as they end, so that those of a killed process still reach `llm_calls`."""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from llmens.core.files import DamagedFileError
from llmens.logs.parquet import read_part, table_parts, write_table

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

Note = Callable[[Mapping[str, Any]], None]


@contextmanager
def journal(cache: Path, part: str) -> Iterator[Note]:
    """Leaves the part `part` of the cache's `llm_calls`, and first does so for every journal whose writer has died."""
    folder = cache / "journals"
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*.jsonl"):
        with suppress(Timeout, FileNotFoundError), FileLock(path.with_suffix(".lock"), blocking=False):
            _close(cache, path)
    own, writing = folder / f"{part}.jsonl", threading.Lock()

    def note(call: Mapping[str, Any]) -> None:
        with writing, own.open("a", encoding="utf-8") as file:
            file.write(json.dumps(call) + "\n")

    with FileLock(own.with_suffix(".lock")):
        try:
            yield note
        finally:
            with suppress(FileNotFoundError):
                _close(cache, own)
            own.with_suffix(".lock").unlink(missing_ok=True)


def logged_calls(folder: Path) -> Iterator["pa.Table"]:
    """Each part of `llm_calls` in the cache or in a stage's output, except for damaged parts."""
    for path in table_parts(folder, "llm_calls"):
        try:
            yield read_part(path)
        except DamagedFileError:
            logger.warning("%s is damaged, so its calls are passed over.", path)


def _close(cache: Path, path: Path) -> None:
    calls = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # the line that was being written
            calls.append(json.loads(line))
    write_table(cache, "llm_calls", calls, path.stem)
    path.unlink()
