"""The stage `train`, which submits a `train_agent` task for each member that is not in the store."""

from pathlib import Path

from llmens.config.plans import TrainPlan
from llmens.study.train import build_pool
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers


def build(plan: TrainPlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    build_pool(plan, workspace, staging_dir, workers.for_env(plan.env))
