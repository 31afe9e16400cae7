"""Running one stage, for `llmens.fit` and for Prefect alike: build its output aside, validate it, and publish it."""

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from llmens.stages.progress import showing_progress
from llmens.stages.replay import drop_stale_jobs, refuse_stale_outputs
from llmens.stages.stage_run import REPLAY, Spending, StageRun
from llmens.workspace.jobs import RunJobs
from llmens.workspace.plans import Plan
from llmens.workspace.project import Project
from llmens.workspace.provenance import begin_stage
from llmens.workspace.stage_graph import STAGES, Stage

Step = Callable[[Plan, StageRun], Any]
"""A stage's `build`, or the validation of its logs."""


def run_stage(
    project: Project,
    study: str,
    stage: Stage,
    run_jobs: RunJobs,
    *,
    is_alone: bool = False,
    spending: Spending | None = None,
    call: Callable[[Step, Plan, StageRun], Any] = lambda step, plan, run: step(plan, run),
) -> Path:
    """Run a stage, which `is_alone` or comes after those before it. `spending` is what was played on its behalf.

    `call` calls each of its two steps, perhaps as a task.
    """
    from llmens.stages.log_checks import validate_output  # Great Expectations reads its telemetry setting on import

    workspace, plans, device = project.workspace, project.plan(study), project.params.runtime.own_device
    plan: Plan = getattr(plans, stage)
    with showing_progress() as progress:
        staging_dir = begin_stage(workspace, stage, plan)
        run = StageRun(workspace, study, stage, staging_dir, run_jobs, device, progress)
        run.spending = Counter() if spending is None else spending
        if not project.planned and (stage == "train" or (is_alone and "train" in STAGES[stage].needs)):
            with run.checking(REPLAY):  # under DVC, `plan` has done this
                drop_stale_jobs(plans.sample, workspace)
                if "sample" in STAGES[stage].needs:
                    refuse_stale_outputs(plans.sample, workspace)
        progress.begin(f"{stage} {study}", run.played().total(), (plans.train.budget or 0) * plans.train.repeats)
        # Only this stage's libraries are imported, since under DVC each stage is a process of its own.
        call(import_module(f"{__package__}.{stage}").build, plan, run)
        run.finish()
        call(validate_output, plan, run)
    if project.planned:
        project.plan_afresh(study)  # refuses the output if one of the user's files was edited meanwhile
    return workspace.publish(staging_dir)
