"""The stage `situations`."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from llmens.config.plans import SituationsPlan
from llmens.study import situations
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers


@task(task_run_name="name the situations of {plan.study}", cache_policy=NO_CACHE)
def define_situations(plan: SituationsPlan, workspace: Workspace, staging_dir: Path, device: str) -> None:
    """Have the LLM name the situations and write the rules, or read them from where the study takes them."""
    situations.define_situations(plan, workspace, staging_dir, device)


def build(plan: SituationsPlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    define_situations(plan, workspace, staging_dir, workers.runtime.own_device)
