"""Every path of a workspace, and how a stage's folder is published."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from llmens.core.errors import UserError
from llmens.core.files import CONTENTS, files_below, is_untouched, list_contents, read_contents
from llmens.workspace.stage_graph import Stage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path) -> "Workspace":
        """Return `start` or the nearest folder above it that has a `params.yaml`."""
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
    def dvc_yaml(self) -> Path:
        return self.root / "dvc.yaml"

    @property
    def inputs(self) -> Path:
        """The user's own files, which git keeps."""
        return self.root / "data" / "inputs"

    @property
    def copies(self) -> Path:
        """The record of the files that `llmens ensemble` copied into the workspace."""
        return self.inputs / "copies.json"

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
    def report_page(self) -> Path:
        return self.report / "index.html"

    @property
    def report_table(self) -> Path:
        return self.report / "table.md"

    @property
    def replaced(self) -> Path:
        """Files that the user added to an output or edited there, saved before the output was replaced."""
        return self.root / "data" / "replaced"

    @property
    def cache(self) -> Path:
        """The LLM's replies, which all studies and experiments share."""
        return self.lasting_root / "data" / "cache"

    @property
    def members(self) -> Path:
        """The store of trained members, finished or not."""
        return self.lasting_root / "data" / "work" / "members"

    @property
    def lasting_root(self) -> Path:
        """The original workspace, where this is the copy in which `dvc exp run --temp` or `--queue` runs."""
        original = Path(os.environ.get("DVC_ROOT", self.root)).resolve()
        return original if self.root.is_relative_to(original / ".dvc") else self.root

    @property
    def export(self) -> Path:
        """Where `llmens ensemble` writes the selected ensemble."""
        return self.root / "ensemble"

    @property
    def study_names(self) -> list[str]:
        """The studies that have outputs."""
        return sorted(folder.name for folder in self.studies.glob("*/"))

    @property
    def work(self) -> Path:
        """Staging folders, locks and stored jobs, none of which is a stage's output."""
        return self.root / "data" / "work"

    @property
    def jobs(self) -> Path:
        """The stored results of memoised jobs."""
        return self.work / "jobs"

    @property
    def prefect(self) -> Path:
        return self.lasting_root / "data" / "prefect"

    def check_is_new(self) -> None:
        """Refuse to make a workspace where it would take the place of the user's files."""
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"{self.root} is a file. Name a new or empty folder.")
        for path in (self.params, self.dvc_yaml, self.root / "data"):
            if path.exists():
                raise UserError(f"{path} exists already, and is left as it is. Name a new or empty folder.")

    def export_steps(self, study: str) -> Path:
        """The log of the steps that checking exports of a study's present results has taken."""
        return self.work / "exports" / study

    def progress(self, study: str, stage: Stage) -> Path:
        """Where running jobs write their steps."""
        return self.work / "progress" / f"{study}-{stage}"

    def video(self, study: str) -> Path:
        return self.root / "data" / "videos" / f"{study}.mp4"

    def output(self, study: str, stage: Stage) -> Path:
        return self.studies / study / stage

    def finished(self, study: str, stage: Stage) -> Path:
        """Return the output of an earlier stage, which must be there."""
        if not (folder := self.output(study, stage)).is_dir():
            raise UserError(f"{study} has no output of `{stage}` yet. Run `llmens {stage} {study}` or `dvc repro`.")
        return folder

    def new_staging_dir(self, output: Path) -> Path:
        """Make an empty folder, out of sight of the SQL views, in which to build `output`."""
        staging_dir = self.work / "drafts" / output.relative_to(self.root / "data")
        shutil.rmtree(staging_dir, ignore_errors=True)
        staging_dir.mkdir(parents=True)
        return staging_dir

    def publish(self, staging_dir: Path) -> Path:
        """Put a staging folder in the place of its output, by renaming, so that no reader meets half of it."""
        output = self.root / "data" / staging_dir.relative_to(self.work / "drafts")
        output.parent.mkdir(parents=True, exist_ok=True)
        list_contents(staging_dir)
        replaced = staging_dir.with_name(f"{staging_dir.name}.replaced")
        if replaced.exists():  # an earlier run was killed here
            self._discard(replaced, output)
        if output.exists():
            output.rename(replaced)
        staging_dir.rename(output)
        if replaced.exists():
            self._discard(replaced, output)
        return output

    def _discard(self, replaced: Path, output: Path) -> None:
        """Delete what llmens wrote in an earlier output. A file that the user added stays in the output."""
        listed = read_contents(replaced) or {}
        for name in list(files_below(replaced)) if listed else []:
            if is_untouched(replaced, name, listed):
                (replaced / name).unlink()
            elif name not in (*listed, CONTENTS) and output.exists() and not (output / name).exists():
                (output / name).parent.mkdir(parents=True, exist_ok=True)
                (replaced / name).rename(output / name)
        if set(files_below(replaced)) - {CONTENTS}:
            self.replaced.mkdir(exist_ok=True)
            place = replaced.rename(Path(tempfile.mkdtemp(prefix=f"{output.name}-", dir=self.replaced)) / output.name)
            logger.warning("Files of %s that may hold your edits are now in %s.", output, place)
        else:
            shutil.rmtree(replaced)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Allow one run at a time. The system releases the lock of a killed process."""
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


def agent_path(train: Path, repeat: int, name: str) -> Path:
    return train / "agents" / f"r{repeat}" / f"{name}.safetensors"


def labeller_path(label: Path, name: str) -> Path:
    return label / "labellers" / f"{name.replace(':', '-')}.safetensors"  # Windows allows no colon


def choices_path(evaluate: Path, repeat: int) -> Path:
    return evaluate / "choices" / f"r{repeat}.json"
