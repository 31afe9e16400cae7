"""A stage's use of the LLM: earlier answers put back in the cache, and every call accounted for."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from llmens.config.plans import SituationsPlan
from llmens.core.devices import resolve_device
from llmens.llm.budget import Budget
from llmens.llm.cache import refill
from llmens.llm.client import Llm
from llmens.llm.journal import journal, logged_calls
from llmens.llm.settings import LlmSettings
from llmens.logs.parquet import write_table
from llmens.study.workspace import Workspace


@contextmanager
def open_llm(
    settings: LlmSettings, workspace: Workspace, study: str, stage: str, staging_dir: Path | None, device: str = "cpu"
) -> Iterator[Llm]:
    """Calls go to the draft, which DVC will version, and to a journal that outlives a failed or repeated stage."""
    fresh = not (workspace.cache / "replies").exists()  # in a clone, the study may since have been renamed
    for output in workspace.studies.glob(f"{'*' if fresh else study}/*"):
        for calls in logged_calls(output):
            refill(workspace.cache, calls)
    device = resolve_device(device) if settings.backend == "local" else "cpu"
    part = f"{study}-{stage}-{uuid.uuid4().hex}"
    with journal(workspace.cache, part) as note:
        budget = Budget(settings, workspace.cache)
        budget.restore(workspace.studies.glob("*/*"))
        llm = Llm(settings, workspace.cache, study=study, stage=stage, device=device, note=note)
        yield llm
    if staging_dir and llm.calls:
        write_table(staging_dir, "llm_calls", llm.calls, part)
        budget.export(staging_dir)


def check_models(workspace: Workspace, plans: Iterable[SituationsPlan]) -> None:
    """Find a missing key or a wrong model before any training."""
    for plan in plans:
        if plan.llm:
            with open_llm(plan.llm, workspace, plan.study, "plan", None) as llm:
                llm.check(vision=plan.situations is not None)
