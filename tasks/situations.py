"""The stage `situations`."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from llmens.config.plans import SituationsPlan
from llmens.study import situations
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers

define_situations = task(
    situations.define_situations, task_run_name="name the situations of {plan.study}", cache_policy=NO_CACHE
)


def build(plan: SituationsPlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    define_situations(plan, workspace, staging_dir, workers.runtime.own_device)
