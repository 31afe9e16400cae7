"""`plan`: the parameters, checked and frozen for DVC.

DVC cannot watch a key that may be absent, nor a study's override of a section. So it watches one small file for each
study and stage, which holds exactly that stage's plan. Stages read the frozen parameters too, so an edit made while
they run is never recorded as if it had been used.
"""

from collections.abc import Mapping
from typing import Any

import llmens
from llmens.config.plans import StudyPlan
from llmens.core.errors import UserError
from llmens.core.files import read_json, write_json
from llmens.core.typed_files import read_yaml
from llmens.study.workspace import Workspace


def freeze(workspace: Workspace, content: Any, plans: Mapping[str, StudyPlan]) -> None:
    staging_dir = workspace.new_staging_dir(workspace.plan)
    write_json(staging_dir / "params.json", "params", {"params": content})
    for study, plan in plans.items():
        for stage, stage_plan in plan.model_dump(mode="json").items():
            path = staging_dir / ("report" if stage == "report" else "studies") / study / f"{stage}.json"
            write_json(path, "plan", {"llmens": llmens.__version__, **stage_plan})
        watched = workspace.inputs.relative_to(workspace.root).as_posix() + "/"
        inputs = {name for _, stage_plan in plan for name in stage_plan.inputs}
        if others := sorted(name.partition("@")[0] for name in inputs if not name.startswith(watched)):
            _check_always_planned(workspace, others[0])
    workspace.publish(staging_dir)


def _check_always_planned(workspace: Workspace, unwatched: str) -> None:
    """DVC learns of an edit outside `data/inputs/` only if `plan`, which hashes every input, runs each time."""
    if (path := workspace.root / "dvc.yaml").is_file():
        stage = ((read_yaml(path) or {}).get("stages") or {}).get("plan")
        if stage and not stage.get("always_changed"):
            raise UserError(
                f"DVC would miss an edit to {unwatched}, which is outside data/inputs. "
                "In dvc.yaml, add the line `always_changed: true` below `cmd: llmens plan`."
            )


def frozen_params(workspace: Workspace) -> Any:
    if not (path := workspace.plan / "params.json").is_file():
        raise UserError("there is no frozen plan yet. Run `dvc repro`, or leave out --planned.")
    return read_json(path, "params")["params"]


def check_unchanged(workspace: Workspace, plan: StudyPlan) -> None:
    """The user's files are read where they lie, so they must still be the ones that DVC will record."""
    for stage, stage_plan in plan:
        if stage != "report":
            frozen = read_json(workspace.plan / "studies" / stage_plan.study / f"{stage}.json", "plan")
            if frozen["inputs"] != stage_plan.inputs:
                raise UserError(f"a file that {stage_plan.study} reads has changed. Run `dvc repro` again.")
