"""The task that decides whether a stage's logs may be published."""

from pathlib import Path

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from llmens.config.plans import Plan
from llmens.study.validation import validate_output
from llmens.study.workspace import Workspace


@task(task_run_name="validate {folder.name} {folder.parent.name}", cache_policy=NO_CACHE)
def validate_logs(plan: Plan, workspace: Workspace, folder: Path) -> None:
    """Check the steps and the labels of a stage."""
    claims = validate_output(plan, workspace, folder)
    get_run_logger().info("The logs met %d expectations: %s.", len(claims), "; ".join(claims) or "there are no logs")
