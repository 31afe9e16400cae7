"""The steps of a stage as Prefect tasks. A stage that submits jobs runs in its flow, since only a flow can submit."""

from collections.abc import Callable
from functools import partial
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from llmens.experience.parquet import read_table
from llmens.stages.aggregate import defined_situations
from llmens.stages.runner import Step
from llmens.stages.stage_run import StageRun
from llmens.workspace.plans import LabelPlan, Plan
from llmens_tasks.artifacts import show_table

_stage_task = task(task_run_name="{name}", cache_policy=NO_CACHE)


def as_task(step: Step, plan: Plan, run: StageRun) -> None:
    """Tasks take a function and not the stage, in whose every field Prefect would look for futures."""
    work = partial(step, plan, run)
    if step.__name__ != "build":
        if run.stage not in ("train", "situations"):
            validate_logs(f"validate {run.stage} {run.study}", work)
    elif run.stage == "situations":
        define_situations(f"name the situations of {run.study}", work)
    elif isinstance(plan, LabelPlan) and not plan.discovery:
        label_frames(f"label the frames of {run.study}", work)
    elif run.stage == "aggregate":
        aggregate_rewards(f"aggregate the rewards of {run.study}", work, partial(_show_rewards, run))
    else:
        work()


@_stage_task
def define_situations(name: str, work: Callable[[], Any]) -> None:
    """Have the LLM name the situations and write the rules, or read them from where the study takes them."""
    work()


@_stage_task
def label_frames(name: str, work: Callable[[], Any]) -> None:
    """Fit the labellers and label the sampled frames."""
    work()


@_stage_task
def aggregate_rewards(name: str, work: Callable[[], Any], show: Callable[[], None]) -> None:
    """Work out the reward distribution, and show it in the UI."""
    work()
    show()


@_stage_task
def validate_logs(name: str, work: Callable[[], list[str]]) -> None:
    """Check the steps, the labels or the rewards of a stage."""
    claims = work()
    get_run_logger().info("The logs met %d expectations: %s.", len(claims), "; ".join(claims) or "there are no logs")


def _show_rewards(run: StageRun) -> None:
    cells = read_table(run.staging_dir, "reward_distribution").to_pandas().merge(defined_situations(run))
    shown = cells[["repeat", "labeller", "name", "agent", "mean", "std", "steps"]]
    show_table(f"rewards {run.study}", shown.rename(columns={"name": "situation"}), "Mean reward a step")
    get_run_logger().info("Worked out %d mean rewards of %d agents.", len(cells), cells["agent"].nunique())
