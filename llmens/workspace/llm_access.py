"""A stage's access to the LLM: earlier replies are put back in the cache, and every call is logged."""

import json
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from llmens.core.devices import resolve_device
from llmens.core.files import DamagedFileError
from llmens.experience.parquet import read_part, table_parts, write_table
from llmens.llm.budget import Budget
from llmens.llm.cache import refill
from llmens.llm.client import Llm
from llmens.llm.messages import Call
from llmens.llm.settings import LlmSettings
from llmens.workspace.paths import Workspace

logger = logging.getLogger(__name__)


@contextmanager
def open_llm(
    settings: LlmSettings, workspace: Workspace, study: str, stage: str, staging_dir: Path | None, device: str = "cpu"
) -> Iterator[Llm]:
    """Yield a client. Its calls go to the stage's output, and to a journal that outlives a failed or repeated stage."""
    fresh = not (workspace.cache / "replies").exists()  # in a clone, the study may since have been renamed
    for output in workspace.studies.glob(f"{'*' if fresh else study}/*"):
        refill(workspace.cache, logged_calls(output))
    device = resolve_device(device) if settings.backend == "local" else "cpu"
    part = f"{study}-{stage}-{uuid.uuid4().hex}"
    with _journal(workspace.cache, part) as log_call:
        budget = Budget(settings, workspace.cache, lambda: logged_calls(workspace.cache))
        budget.restore(workspace.studies.glob("*/*"))
        llm = Llm(settings, workspace.cache, study=study, stage=stage, device=device, on_call=log_call, budget=budget)
        yield llm
    if staging_dir and llm.calls:
        write_table(staging_dir, "llm_calls", llm.calls, part)
        budget.export(staging_dir)


@contextmanager
def _journal(cache: Path, part: str) -> Iterator[Callable[[Call], None]]:
    """Log each call as it ends. The log becomes a part of the cache's `llm_calls`, as do those of killed processes."""
    folder = cache / "journals"
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*.jsonl"):
        with suppress(Timeout, FileNotFoundError), FileLock(path.with_suffix(".lock"), blocking=False):
            _journal_to_table(cache, path)
    own, writing = folder / f"{part}.jsonl", threading.Lock()

    def log_call(call: Call) -> None:
        with writing, own.open("a", encoding="utf-8") as file:
            file.write(json.dumps(call) + "\n")

    with FileLock(own.with_suffix(".lock")):
        try:
            yield log_call
        finally:
            with suppress(FileNotFoundError):
                _journal_to_table(cache, own)
            own.with_suffix(".lock").unlink(missing_ok=True)


def logged_calls(folder: Path) -> Iterator[Call]:
    """Yield the rows of `llm_calls` in the cache or in a stage's output, except for those of damaged parts."""
    for path in table_parts(folder, "llm_calls"):
        try:
            yield from read_part(path).to_pylist()
        except DamagedFileError:
            logger.warning("%s is damaged, so the LLM calls in it are ignored.", path)


def _journal_to_table(cache: Path, path: Path) -> None:
    calls = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # the line that was being written
            calls.append(json.loads(line))
    write_table(cache, "llm_calls", calls, path.stem)
    path.unlink()
