"""What each stage's output was made from, so that nothing stale passes as fresh."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmens.core.errors import UserError
from llmens.core.files import CONTENTS, DamagedFileError, digest, file_digest, read_contents, read_json, write_json
from llmens.core.settings import parse
from llmens.workspace.migrations import migrate_params
from llmens.workspace.paths import Workspace
from llmens.workspace.stage_graph import STAGES, Stage

if TYPE_CHECKING:
    from llmens.workspace.plans import EvaluatePlan, Plan, StudyPlan

_NAME = "made_from.json"
_SHARED = ("env", "seed", "repeats", "members", "interval", "labellers")
"""The settings on which a stage and the outputs that it reads must agree."""
_SHARED_BY_POOLS = ("objective", "test_env")
"""The same for the plans that have members, which leave these out unless they are set."""


def begin_stage(workspace: Workspace, stage: Stage, plan: "Plan") -> Path:
    """Return the stage's new staging folder, once the outputs that it reads fit its plan and each other."""
    earlier = check_compatible(workspace, plan, STAGES[stage].needs)
    staging_dir = workspace.new_staging_dir(workspace.output(plan.study, stage))
    record = {"plan": plan.model_dump(mode="json"), "earlier": earlier, "typed": plan.typed}
    write_json(staging_dir / _NAME, "made_from", record)
    return staging_dir


def begin_report(workspace: Workspace, studies: Iterable[str]) -> Path:
    """Return the report's new staging folder, which records the runs of `evaluate` that it will describe."""
    staging_dir = workspace.new_staging_dir(workspace.report)
    write_json(
        staging_dir / _NAME, "made_from", {"earlier": {one: identity(workspace, one, "evaluate") for one in studies}}
    )
    return staging_dir


def identity(workspace: Workspace, study: str, stage: Stage) -> str:
    """Return a digest of an output's plan, of the outputs that it read, and of its files.

    The logs of LLM calls and of steps spent are left out, since a rerun from stored work differs in nothing else.
    """
    record = _record(workspace, study, stage)
    parts = {"plan": record["plan"], "earlier": record["earlier"]}
    if files := read_contents(workspace.output(study, stage)):
        parts["files"] = {
            name: one for name, one in files.items() if not name.startswith(("llm_calls/", "spending/", _NAME))
        }
    return digest(parts)


def check_one_run(workspace: Workspace, study: str, stages: Iterable[Stage]) -> dict[Stage, str]:
    """Refuse outputs that come from different runs. Return their identities."""
    identities = {stage: identity(workspace, study, stage) for stage in stages}
    for stage in identities:
        output = workspace.output(study, stage)
        if lost := [name for name in read_contents(output) or {} if not (output / name).exists()]:
            raise DamagedFileError(output / lost[0], "it is missing")
        for need, used in _record(workspace, study, stage)["earlier"].items():
            if (identities.get(need) or identity(workspace, study, need)) != used:
                raise _stale(study, stage, f"`{need}` of {study} has changed since `{stage}` was run")
    return identities


def check_compatible(workspace: Workspace, plan: "Plan", stages: Iterable[Stage] = STAGES) -> dict[Stage, str]:
    """Refuse outputs of different runs, or of another environment, pool, seed or K. Return their identities."""
    identities, wanted = check_one_run(workspace, plan.study, stages), plan.model_dump(mode="json")
    for stage in identities:
        stored = _record(workspace, plan.study, stage)["plan"]
        keys = [key for key in _SHARED if key in wanted and key in stored]
        for key in keys + list(_SHARED_BY_POOLS) * ("members" in keys):
            if stored.get(key) != wanted.get(key):
                raise _stale(plan.study, stage, f"`{stage}` of {plan.study} was run with another setting of {key}")
    return identities


def check_unedited(
    workspace: Workspace, study: "StudyPlan", stages: Iterable[Stage], with_settings: Collection[Stage] = STAGES
) -> None:
    """Refuse outputs whose files, or whose settings in `params.yaml`, have since been edited. `--set` is no edit."""
    for stage in stages:
        plan: Plan = getattr(study, stage)
        record, now = _record(workspace, plan.study, stage), plan.model_dump(mode="json")
        stored = record["plan"]
        # The hash of a label sheet covers its frames too, so only the plan can tell that it is unchanged.
        changed = [
            name for name in _edited(workspace, stored["inputs"]) if plan.inputs.get(name) != stored["inputs"][name]
        ]
        if all(stored.get(key) == now.get(key) for key in ("env", "members", "situations", "rules", "student")):
            # Files may have moved, so they are matched by their names alone.
            names, contents = set(map(_file_name, stored["inputs"])), stored["inputs"].values()
            changed += [name for name, one in plan.inputs.items() if one not in contents and _file_name(name) in names]
        if changed:
            name = changed[0].partition("@")[0]
            raise _stale(plan.study, stage, f"{name} has changed since `{stage}` of {plan.study} was run")
        if stage in with_settings and record.get("typed") not in (None, plan.typed) and stored != now:
            raise _stale(plan.study, stage, f"params.yaml has been edited since `{stage}` of {plan.study} was run")


def was_run_with(workspace: Workspace, stage: Stage, plan: "Plan") -> bool:
    with suppress(UserError):
        return bool(_record(workspace, plan.study, stage)["plan"] == plan.model_dump(mode="json"))
    return False


def as_evaluated(workspace: Workspace, study: str) -> "EvaluatePlan":
    """Return the plan that `evaluate` ran, with the members that played, whatever the parameters say now."""
    from llmens.workspace.plans import EvaluatePlan
    from llmens.workspace.pool_record import with_playing_members

    stored = parse(EvaluatePlan, migrate_params(_record(workspace, study, "evaluate")["plan"]), _NAME)
    check_compatible(workspace, stored)
    stored = with_playing_members(stored, workspace)
    return stored.model_copy(update={"llm": stored.llm and stored.llm.as_stored()})


def stale_stages(workspace: Workspace, study: str) -> list[Stage]:
    """Return the stages whose output was made from an output, or from agents or modules, since replaced."""
    stale: list[Stage] = []
    for stage in STAGES:
        if (workspace.output(study, stage) / _NAME).exists():
            record = _record(workspace, study, stage)
            replaced = [
                need in stale or identity(workspace, study, need) != used
                for need, used in record["earlier"].items()
                if (workspace.output(study, need) / _NAME).exists()
            ]
            if any(replaced) or (stage == "train" and _edited(workspace, record["plan"]["inputs"])):
                stale.append(stage)
    return stale


def _edited(workspace: Workspace, inputs: Mapping[str, str]) -> list[str]:
    """Name the files of the workspace that no longer have these hashes."""
    paths = {name: workspace.root / name for name in inputs}
    return [name for name, path in paths.items() if path.is_file() and file_digest(path) != inputs[name]]


def _is_of_current_run(workspace: Workspace, study: str, evaluated: str | None) -> bool:
    """Whether a report or an export, which recorded this identity of `evaluate`, describes the present outputs.

    Release 0.1 recorded none, and its outputs have no list of contents.
    """
    folder = workspace.output(study, "evaluate")
    if not (folder / _NAME).exists():  # only the report or the export was pulled or copied
        return True
    same = evaluated == identity(workspace, study, "evaluate") if evaluated else not (folder / CONTENTS).exists()
    return same and "evaluate" not in stale_stages(workspace, study)


def stale_in_report(workspace: Workspace) -> list[str]:
    """Return the studies that have been run again since the report was written."""
    recorded = (
        read_json(workspace.report / _NAME, "made_from")["earlier"] if (workspace.report / _NAME).exists() else {}
    )
    studies = recorded or workspace.study_names * workspace.report.exists()
    return [study for study in studies if not _is_of_current_run(workspace, study, recorded.get(study))]


def check_export_is_current(workspace: Workspace) -> None:
    """Refuse a workspace whose `ensemble/` was exported from an earlier run than its results."""
    folder = workspace.export
    recorded = read_json(folder / CONTENTS, "contents").get("earlier", {}) if (folder / CONTENTS).exists() else {}
    for study in recorded or workspace.study_names[:1]:
        if not _is_of_current_run(workspace, study, recorded.get(study)):
            raise UserError(
                f"{folder} is from an earlier run of {study} than the workspace's agents or results. Run "
                f"`llmens export {study} ensemble` in the workspace, or load {folder} itself to get the earlier one."
            )


def _file_name(key: str) -> str:
    return Path(key.partition("@")[0]).name


def _stale(study: str, stage: Stage, cause: str) -> UserError:
    return UserError(f"{cause}. Run `llmens {stage} {study}` and the stages after it, or `llmens run`.")


def _record(workspace: Workspace, study: str, stage: Stage) -> dict[str, Any]:
    return read_json(workspace.finished(study, stage) / _NAME, "made_from")
