"""Every path of a workspace, and how a stage's folder is published."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock, Timeout

from llmens.errors import UserError

Stage = Literal["train", "situations", "sample", "label", "aggregate", "evaluate"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path) -> "Workspace":
        """`start` or the nearest folder above it that has a `params.yaml`."""
        start = start.resolve()
        if not start.is_dir():
            raise UserError(f"{start}: no such folder. Make a workspace with `llmens init DIR`.")
        for folder in (start, *start.parents):
            if (folder / "params.yaml").is_file():
                return cls(folder)
        raise UserError(f"no params.yaml in {start} or above it. Give -w DIR, or run `llmens init DIR`.")

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def inputs(self) -> Path:
        """The user's own files, which DVC watches."""
        return self.root / "data" / "inputs"

    @property
    def plan(self) -> Path:
        return self.root / "data" / "plan"

    @property
    def studies(self) -> Path:
        return self.root / "data" / "studies"

    @property
    def report(self) -> Path:
        return self.root / "data" / "report"

    @property
    def cache(self) -> Path:
        """Paid answers. DVC deletes a stage's outputs before it runs, so these are no stage's output."""
        return self.root / "data" / "cache"

    @property
    def work(self) -> Path:
        """Members, finished or not, and drafts. No stage's output either."""
        return self.root / "data" / "work"

    @property
    def videos(self) -> Path:
        return self.root / "data" / "videos"

    @property
    def prefect(self) -> Path:
        return self.root / "data" / "prefect"

    def output(self, study: str, stage: Stage) -> Path:
        return self.studies / study / stage

    def finished(self, study: str, stage: Stage) -> Path:
        """The output of an earlier stage, which must be there."""
        if not (folder := self.output(study, stage)).is_dir():
            raise UserError(f"{study} has no output of `{stage}` yet. Run `llmens {stage} {study}` or `dvc repro`.")
        return folder

    def new_draft(self, output: Path) -> Path:
        """An empty folder, out of sight of the SQL views, in which to build `output`."""
        draft = self.work / "drafts" / output.relative_to(self.root / "data")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        return draft

    def publish(self, draft: Path) -> Path:
        """Put a draft in the place of its output, by renaming, so that no reader meets half of it."""
        output = self.root / "data" / draft.relative_to(self.work / "drafts")
        output.parent.mkdir(parents=True, exist_ok=True)
        replaced = draft.with_name(f"{draft.name}.replaced")
        shutil.rmtree(replaced, ignore_errors=True)
        if output.exists():
            output.rename(replaced)
        draft.rename(output)
        shutil.rmtree(replaced, ignore_errors=True)
        return output

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One run at a time. The system releases the lock of a killed process."""
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work / "run.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"another llmens run is using {self.root}. Wait for it, or stop it.") from None
        try:
            yield
        finally:
            lock.release()
