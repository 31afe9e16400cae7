"""A command's workspace and checked parameters."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from llmens.config.params import Params, overridden, resolve
from llmens.config.plans import StudyPlan
from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest
from llmens.core.typed_files import read_yaml
from llmens.study.frozen_plan import frozen_params
from llmens.study.planning import plan_study
from llmens.study.workspace import Workspace

_OWN_KEYS = {
    "situations": ("description", "description_file", "situations", "rules"),
    "sample": ("sample",),
    "label": ("student", "cluster", "audit", "llm"),
    "aggregate": ("aggregate",),
    "evaluate": ("search", "evaluate", "subsets"),
}
"""The keys of `params.yaml` that a stage is the first to read."""


@dataclass(frozen=True)
class Opened:
    workspace: Workspace
    content: Any
    params: Params
    typed: Any
    """`content` as the file has it, without `--set`."""

    def plan(self, study: str) -> StudyPlan:
        plans = plan_study(self.workspace.root, self.params.study(study))
        return plans.model_copy(
            update={
                stage: getattr(plans, stage).model_copy(update={"typed": digest(typed_keys(self.typed, study, keys))})
                for stage, keys in _OWN_KEYS.items()
            }
        )

    def plans(self) -> dict[str, StudyPlan]:
        return {study: self.plan(study) for study in self.params.studies}


def open_workspace(arguments: Namespace) -> Opened:
    workspace = Workspace.find(arguments.workspace)
    if arguments.planned and arguments.set:
        raise UserError("--planned uses the frozen parameters, so it cannot go with --set.")
    _check_no_module_is_hidden(workspace)
    sys.path += [str(workspace.inputs), str(workspace.root)]  # for the user's own environments and agents
    typed = frozen_params(workspace) if arguments.planned else read_yaml(workspace.params)
    content = overridden(deepcopy(typed), arguments.set)
    return Opened(workspace, content, resolve(content), typed)


def typed_keys(content: Any, study: str, keys: Sequence[str]) -> str:
    """Return, as text, what the file and the study's own entry say under these keys."""
    own = (content.get("studies") or {}).get(study) or {}
    return json.dumps([[content.get(key), own.get(key)] for key in keys], sort_keys=True, default=str)


def _check_no_module_is_hidden(workspace: Workspace) -> None:
    """A module in `data/inputs/` is found before one of the same name at the top of the workspace."""
    for copy in workspace.inputs.rglob("*.py"):
        other = workspace.root / copy.relative_to(workspace.inputs)
        if other.is_file() and file_digest(other) != file_digest(copy):
            raise UserError(f"{copy} hides {other}, which differs from it. Move one of them away.")
