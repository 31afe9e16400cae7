"""`frames`: a varied set of sampled frames, with a sheet on which to label them."""

from pathlib import Path

import numpy as np

from llmens.config.plans import LabelPlan
from llmens.envs.make import env_info
from llmens.errors import UserError
from llmens.logs.moments import draw_kept
from llmens.situations.label_sheet import export_sheet
from llmens.situations.shipped_labels import has_shipped_labels, shipped_labels
from llmens.situations.situation_file import read_situations
from llmens.situations.student import varied_subset
from llmens.stages.labellers import MAX_DRAWN
from llmens.stages.situations import stored_situations
from llmens.workspace import Workspace


def export_frames(plan: LabelPlan, workspace: Workspace, situations_setting: str | None, folder: Path) -> Path:
    """The situations are the study's own file, else the LLM's, else the shipped ones, else the rules'."""
    env = env_info(plan.env)
    if not env.renders:
        raise UserError(f"{plan.env.id} does not render `rgb_array` frames, so there are none to label.")
    defined = workspace.output(plan.study, "situations")
    if situations_setting not in (None, "llm", "shipped", "rules"):
        situations = read_situations(workspace.root / situations_setting)
    else:
        situations = stored_situations(defined, "llm")[0]
        if not situations and situations_setting != "rules" and has_shipped_labels(env.name):
            situations = shipped_labels(env.name).situations
        situations = situations or stored_situations(defined, "rules")[0]
    if not situations:
        raise UserError(f"{plan.study} has no situations yet. Give it a `situations` file, or run `llmens situations`.")
    rng = np.random.default_rng(plan.seed)
    drawn = draw_kept(workspace.finished(plan.study, "sample"), plan.interval, MAX_DRAWN, rng)
    chosen = drawn.pick(varied_subset(drawn.moments, plan.student.frames, rng))
    return export_sheet(folder, situations, chosen.moments, chosen.episodes)
