"""A workspace together with its parameters, and the checks that come before any work in it."""

import json
import logging
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager
from copy import deepcopy
from pathlib import Path

from llmens.core.devices import resolve_device
from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest
from llmens.core.typed_files import read_yaml
from llmens.workspace import frozen_plan, provenance
from llmens.workspace.copies import changed_originals, working_folder
from llmens.workspace.label_planning import check_model_configured
from llmens.workspace.migrations import migrate_dvc_yaml
from llmens.workspace.params import overridden, resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.planning import check_memory, plan_study
from llmens.workspace.plans import StudyPlan
from llmens.workspace.stage_graph import JUDGING_KEYS, STAGES, Stage

logger = logging.getLogger(__name__)


class Project:
    """The workspace at or above `folder`, with `overrides` of the form `key=value` applied to its parameters.

    With `planned`, the parameters and plans are those that `llmens plan` froze. Use it within `opened`, unless the
    process is in the workspace's working folder already.
    """

    def __init__(self, folder: Path, overrides: Sequence[str] = (), planned: bool = False) -> None:
        self.workspace, self.planned = Workspace.find(folder), planned
        if planned and overrides:
            raise UserError("--planned uses the frozen parameters, so it cannot go with --set.")
        self._working_folder = working_folder(self.workspace)
        _expose_modules(self.workspace, self._working_folder)
        self._as_typed = frozen_plan.read_params(self.workspace) if planned else read_yaml(self.workspace.params)
        self.content = overridden(deepcopy(self._as_typed), overrides)
        self.params = resolve(self.content, self.workspace.root)
        self._plans: dict[str, StudyPlan] = {}
        for copy, original in [] if planned else changed_originals(self.workspace):
            logger.warning("%s has changed since it was copied. This workspace plays its copy, %s.", original, copy)

    def plan(self, study: str) -> StudyPlan:
        if study not in self._plans:
            self._plans[study] = self.plan_afresh(study)
        return self._plans[study]

    def plans(self) -> list[StudyPlan]:
        return [self.plan(study) for study in self.params.studies]

    def plan_afresh(self, name: str) -> StudyPlan:
        """Plan a study from the user's files as they are now. A frozen plan is refused if they have changed."""
        study = self.params.study(name)
        plan = plan_study(self.workspace.root, study, self._working_folder)
        if self.planned:
            plan = frozen_plan.read_plan(self.workspace, plan, study.settings.llm)
        typed = {stage: {"typed": self._typed(name, spec.keys)} for stage, spec in STAGES.items()}
        return plan.model_copy(update={stage: getattr(plan, stage).model_copy(update=typed[stage]) for stage in typed})

    def check_outputs(self, study: str, stages: Collection[Stage] = STAGES) -> StudyPlan:
        """Refuse outputs of different runs, or of files or a pool that have since changed. Return the plan."""
        provenance.check_unedited(self.workspace, self.plan(study), stages, with_settings=["train"])
        provenance.check_one_run(self.workspace, study, stages)
        return self.plan(study)

    def check_stage(self, stage: Stage, study: str) -> None:
        """Refuse to run a stage that lacks what it needs, or whose earlier stages are stale."""
        plan = self.plan(study)
        calls_llm = self.planned and bool(getattr(getattr(plan, stage), "llm", None))
        migrate_dvc_yaml(self.workspace, replies_may_be_lost=calls_llm and not self.workspace.cache.exists())
        if stage == "train" and not self.planned:
            self._check_machine([study])
        if stage not in ("train", "sample"):  # these two lead to a sheet of frames, which needs no model
            check_model_configured(self.params.study(study), plan.label)
        provenance.check_unedited(self.workspace, plan, STAGES[stage].needs)

    def check_report(self) -> None:
        migrate_dvc_yaml(self.workspace)
        for plan in self.plans():
            provenance.check_unedited(self.workspace, plan, STAGES)

    def check_run(self) -> None:
        """Refuse to run the whole pipeline if a study could not finish."""
        migrate_dvc_yaml(self.workspace)
        for name, study in self.params.studies.items():
            check_model_configured(study, self.plan(name).label)
        self._check_machine(self.params.studies)

    def check_models(self, studies: Iterable[str]) -> None:
        """Find a missing key or a wrong model before any training. This also refills the cache of replies."""
        for plan in [self.plan(study).situations for study in studies]:
            if plan.llm:
                from llmens.workspace.llm_access import open_llm

                with open_llm(plan.llm, self.workspace, plan.study, "plan", None) as llm:
                    llm.check(vision=plan.situations is not None)

    def _check_machine(self, studies: Iterable[str]) -> None:
        """Warn of leftovers in the workspace, and refuse a device or an amount of memory that the machine lacks."""
        for folder in (self.workspace.studies / one for one in self.workspace.study_names):
            if folder.name not in self.params.studies:
                logger.warning("params.yaml has no study for %s. SQL shows it until you delete it.", folder)
        runtime = self.params.runtime
        for study in studies:
            if not provenance.was_run_with(self.workspace, "train", self.plan(study).train):
                check_memory(self.params.study(study), runtime.worker_count)
        if runtime.own_device != "auto":
            resolve_device(runtime.own_device)

    def _typed(self, study: str, keys: Sequence[str]) -> str:
        """Return a digest of what the file and the study's own entry say under these keys, without the overrides."""
        own = (self._as_typed.get("studies") or {}).get(study) or {}
        absent = {"budget", *JUDGING_KEYS} - {*own, *self._as_typed}  # stored digests were made without these
        keys = [key for key in keys if key not in absent]
        return digest(
            json.dumps([[self._as_typed.get(key), own.get(key)] for key in keys], sort_keys=True, default=str)
        )


@contextmanager
def opened(folder: Path, overrides: Sequence[str] = (), planned: bool = False) -> Iterator[Project]:
    """Yield the project, within the working folder that its environment and functions were given in."""
    workspace = Workspace.find(folder)
    with chdir(working_folder(workspace) or Path.cwd()):
        yield Project(workspace.root, overrides, planned)


def _expose_modules(workspace: Workspace, working_folder: Path | None) -> None:
    """Let the user's modules be imported from `data/inputs/`, the top of the workspace, or the working folder."""
    folders = [workspace.inputs, workspace.root, working_folder or workspace.root]
    for first in workspace.inputs.rglob("*.py"):
        for other in (folder / first.relative_to(workspace.inputs) for folder in folders):
            if other.is_file() and file_digest(other) != file_digest(first):
                raise UserError(f"{first} hides {other}, which differs from it. Move one of them away.")
    sys.path += [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]
