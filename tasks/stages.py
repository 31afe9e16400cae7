"""The steps of a stage as Prefect tasks. A stage that submits jobs runs in its flow, since only a flow can submit."""

from collections.abc import Callable
from functools import partial

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from llmens.experience.parquet import read_table
from llmens.stages.aggregate import defined_situations
from llmens.stages.runner import Step
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import LabelPlan, Plan
from llmens_tasks.artifacts import show_table


def as_task(step: Step, plan: Plan, run: StageRun) -> None:
    """Tasks take a function and not the stage, in whose every field Prefect would look for futures."""
    if step.__name__ != "build":
        if run.stage not in ("train", "situations"):
            validate_logs(f"validate {run.stage} {run.study}", partial(step, plan, run))
    elif run.stage in ("situations", "aggregate") or (isinstance(plan, LabelPlan) and not plan.discovery):
        build_output(f"{run.stage} {run.study}", partial(_build, step, plan, run))
    else:
        step(plan, run)


@task(task_run_name="{name}", cache_policy=NO_CACHE)
def build_output(name: str, work: Callable[[], None]) -> None:
    """Do the work of a stage that plays no episodes."""
    work()


@task(task_run_name="{name}", cache_policy=NO_CACHE)
def validate_logs(name: str, work: Callable[[], list[str]]) -> None:
    """Check the steps, the labels or the rewards of a stage."""
    claims = work()
    get_run_logger().info("The logs met %d expectations: %s.", len(claims), "; ".join(claims) or "there are no logs")


def _build(step: Step, plan: Plan, run: StageRun) -> None:
    step(plan, run)
    if run.stage == "aggregate":
        cells = read_table(run.staging_dir, "reward_distribution").to_pandas().merge(defined_situations(run))
        shown = cells[["repeat", "labeller", "name", "agent", "mean", "std", "steps"]]
        show_table(f"rewards {run.study}", shown.rename(columns={"name": "situation"}), "Mean reward a step")
