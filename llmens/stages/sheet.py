"""The `frames` command: export a varied set of sampled frames, with a sheet on which to label them."""

from pathlib import Path

import numpy as np

from llmens.core.errors import UserError
from llmens.envs.make import env_info
from llmens.experience.snapshots import draw_frames, stored_situations
from llmens.rules.situation import Situation
from llmens.situations.label_sheet import export_sheet, has_shipped_labels, shipped_labels
from llmens.situations.labellers.student import varied_subset
from llmens.situations.situation_file import read_situations
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import LabelPlan
from llmens.workspace.provenance import check_compatible


def export_frames(plan: LabelPlan, workspace: Workspace, situations_setting: str | None, folder: Path) -> Path:
    """Write the frames and their sheet into a new or empty folder, and return the sheet's path."""
    env = env_info(plan.env)
    if not env.renders:
        raise UserError(f"{plan.env.id} does not render `rgb_array` frames, so there are none to label.")
    for output in (workspace.studies, workspace.report, workspace.plan, workspace.work):
        if folder.resolve().is_relative_to(output.resolve()):
            raise UserError(
                f"{folder} lies in {output}, which a later run replaces, so your labels would be lost. "
                f"Name a new folder in {workspace.inputs}."
            )
    check_compatible(workspace, plan, ["sample"])
    if not (situations := _situations(plan, workspace, env.name, situations_setting)):
        raise UserError(
            f"{plan.study} has no situations yet. Give it a `situations` file, or run `llmens situations {plan.study}`."
        )
    rng = np.random.default_rng(plan.seed)
    drawn = draw_frames(workspace.finished(plan.study, "sample"), plan.interval, rng)
    chosen = drawn.pick(varied_subset(drawn.snapshots, plan.student.frames, rng))
    return export_sheet(folder, situations, chosen.snapshots, chosen.episodes)


def _situations(plan: LabelPlan, workspace: Workspace, env_name: str, setting: str | None) -> list[Situation]:
    """Return the situations that the study names, or by default the LLM's, the shipped or the rules', in that order."""
    defined = workspace.output(plan.study, "situations")
    if setting not in (None, "llm", "shipped", "rules"):
        return read_situations(workspace.root / setting)
    if setting == "shipped":
        return shipped_labels(env_name).situations
    if defined.is_dir():
        check_compatible(workspace, plan, ["situations"])
    if setting != "rules":
        if proposed := stored_situations(defined, "llm")[0]:
            return proposed
        if has_shipped_labels(env_name):
            return shipped_labels(env_name).situations
    return stored_situations(defined, "rules")[0]
