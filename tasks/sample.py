"""The stage `sample`, which submits a `rollout` task for each agent."""

from pathlib import Path

from llmens.config.plans import SamplePlan
from llmens.study.sample import sample_pool
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers
from llmens_tasks.validation import validate_logs


def build(plan: SamplePlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    sample_pool(plan, workspace, staging_dir, workers.for_env(plan.env))
    validate_logs(plan, workspace, staging_dir)
