"""What each stage's output was made from, so that outputs of different runs are never mixed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from llmens.config.plans import EvaluatePlan, Plan
from llmens.config.strict import parse
from llmens.errors import UserError
from llmens.files import digest, read_json, write_json
from llmens.workspace import STAGES, Stage, Workspace

_NAME = "made_from.json"
_NEEDS: dict[Stage, list[Stage]] = {
    "train": [],
    "situations": [],
    "sample": ["train"],
    "label": ["situations", "sample"],
    "aggregate": ["situations", "sample", "label"],
    "evaluate": ["train", "situations", "sample", "label", "aggregate"],
}
_SHARED = ("env", "seed", "repeats", "members", "interval", "labellers")


def begin(workspace: Workspace, stage: Stage, plan: Plan) -> Path:
    """The stage's new draft, once the outputs that it reads are known to fit its plan and each other."""
    earlier = check_fit(workspace, plan, _NEEDS[stage])
    draft = workspace.new_draft(workspace.output(plan.study, stage))
    write_json(draft / _NAME, "made_from", {"plan": plan.model_dump(mode="json"), "earlier": earlier})
    return draft


def check_fit(workspace: Workspace, plan: Plan, stages: Iterable[Stage] = STAGES) -> dict[Stage, str]:
    """Returns a digest of each of those stages' origins."""
    records = {stage: _record(workspace, plan.study, stage) for stage in stages}
    digests = {stage: digest(record) for stage, record in records.items()}
    wanted = plan.model_dump(mode="json")

    def misfit(stage: Stage, cause: str) -> UserError:
        return UserError(f"{cause}. Run `llmens {stage} {plan.study}` and the stages after it, or `llmens run`.")

    for stage, record in records.items():
        for need, used in record["earlier"].items():
            if digests.get(need, used) != used:
                raise misfit(stage, f"`{need}` of {plan.study} has changed since `{stage}` was run")
    for stage, record in records.items():
        for key in _SHARED:
            if key in wanted and record["plan"].get(key, wanted[key]) != wanted[key]:
                raise misfit(stage, f"`{stage}` of {plan.study} was run with another setting of {key}")
    return digests


def as_evaluated(workspace: Workspace, plan: EvaluatePlan) -> EvaluatePlan:
    """The plan that `evaluate` ran, whatever the parameters say now."""
    stored = parse(EvaluatePlan, _record(workspace, plan.study, "evaluate")["plan"], _NAME)
    check_fit(workspace, stored)
    return stored


def _record(workspace: Workspace, study: str, stage: Stage) -> dict[str, Any]:
    return read_json(workspace.finished(study, stage) / _NAME, "made_from")
