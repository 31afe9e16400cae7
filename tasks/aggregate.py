"""The stage `aggregate`."""

from pathlib import Path

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from llmens.config.plans import AggregatePlan
from llmens.logs.parquet import read_table
from llmens.study.aggregate import aggregate_sample, defined_situations
from llmens.study.validation import validate_output
from llmens.study.workspace import Workspace
from llmens_tasks.artifacts import show_table
from llmens_tasks.jobs import Workers


@task(task_run_name="aggregate the rewards of {plan.study}", cache_policy=NO_CACHE)
def aggregate_rewards(plan: AggregatePlan, workspace: Workspace, staging_dir: Path) -> None:
    """Work out the reward distribution, validate it, and show it in the UI."""
    aggregate_sample(plan, workspace, staging_dir)
    validate_output(plan, workspace, staging_dir)
    cells = read_table(staging_dir, "reward_distribution").to_pandas().merge(defined_situations(plan, workspace))
    shown = cells[["repeat", "labeller", "name", "agent", "mean", "std", "steps"]]
    show_table(f"rewards {plan.study}", shown.rename(columns={"name": "situation"}), "Mean reward a step")
    get_run_logger().info(
        "Worked out and validated %d mean rewards of %d agents.", len(cells), cells["agent"].nunique()
    )


def build(plan: AggregatePlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    aggregate_rewards(plan, workspace, staging_dir)
