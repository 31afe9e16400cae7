"""A command's workspace and checked parameters."""

import sys
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from llmens.config.params import Params, overridden, resolve
from llmens.config.plans import StudyPlan
from llmens.config.typed_files import read_yaml
from llmens.errors import UserError
from llmens.stages.frozen_plan import frozen_params
from llmens.stages.planning import plan_study
from llmens.workspace import Workspace


@dataclass(frozen=True)
class Opened:
    workspace: Workspace
    content: Any
    params: Params

    def plan(self, study: str) -> StudyPlan:
        return plan_study(self.workspace.root, self.params.study(study), self.params.runtime.worker_count)

    def plans(self) -> dict[str, StudyPlan]:
        return {study: self.plan(study) for study in self.params.studies}


def open_workspace(arguments: Namespace) -> Opened:
    workspace = Workspace.find(arguments.workspace)
    if arguments.planned and arguments.set:
        raise UserError("--planned uses the frozen parameters, so it cannot go with --set.")
    sys.path += [str(workspace.inputs), str(workspace.root)]  # for the user's own environments and agents
    content = frozen_params(workspace) if arguments.planned else overridden(read_yaml(workspace.params), arguments.set)
    return Opened(workspace, content, resolve(content))
