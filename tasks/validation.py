"""The task that decides whether a stage's logs may be published."""

from collections.abc import Mapping
from pathlib import Path

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from llmens.envs.actions import ActionSpace
from llmens.logs.checks import check_labels, check_steps


@task(task_run_name="validate {folder.name} {folder.parent.name}", cache_policy=NO_CACHE)
def validate_logs(
    folder: Path, actions: ActionSpace | None = None, situations: Mapping[str, int] | None = None
) -> None:
    """Check the steps against the action space, and the labels against each labeller's number of situations."""
    claims = check_steps(folder, actions) if actions else []
    claims += check_labels(folder, situations) if situations is not None else []
    get_run_logger().info("The logs met %d expectations: %s.", len(claims), "; ".join(claims) or "there are no logs")
