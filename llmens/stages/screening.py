"""The part of `train` that races many checkpoints down to a few, on seeds of its own."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from llmens.experience.budget import SCREENING, Budget
from llmens.experience.jobs import Played, PoolJob
from llmens.experience.names import AGENT_PREFIX
from llmens.selection.reporting import refuse_unreported
from llmens.selection.validation import USUAL_BLOCKS, PairedEpisodes, Validation, each_alone
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import SURVIVORS, TrainPlan

logger = logging.getLogger(__name__)


def screen(entrants: Sequence[str], plan: TrainPlan, run: StageRun) -> dict[str, int]:
    """Rank these members, and count the episodes of each. The files are the same in every repeat, so they race once."""
    settings, members = plan.screen, {one.name: one for one in plan.members}
    assert settings
    context = run.context(plan, 0, settings.max_steps)

    def run_jobs(jobs: Sequence[PoolJob[Any]]) -> list[Played[Any]]:
        """Each job loads its own member alone, since hundreds may not fit in memory."""
        plans = [plan.model_copy(update={"members": [members[job.spec.actors[0].name]]}) for job in jobs]
        return run.play([(replace(context, plan=own), job) for own, job in zip(plans, jobs, strict=True)])

    logger.info("Screening %d checkpoints down to %d.", len(entrants), SURVIVORS)
    budget = Budget(run_jobs, 0, plan.budget is not None, SCREENING * (plan.budget or math.inf))
    specs, first = each_alone(entrants, settings.epsilon), each_alone(entrants[:3], settings.epsilon)
    episodes = PairedEpisodes("screen")
    episodes.play(first, 1, budget, budget.left)
    refuse_unreported(plan.objective, plan.env.id, episodes, first, budget, budget.left)
    length = sum(map(episodes.length, first.values())) / len(first)
    episodes.usual_length = length
    steps = min(max(settings.episodes, len(specs)) * length, budget.left)
    ranking = Validation(episodes, budget, objective=plan.objective).race(specs, steps, USUAL_BLOCKS, SURVIVORS)
    return {name.removeprefix(AGENT_PREFIX): len(episodes.of(specs[name]).scores) for name in ranking}
