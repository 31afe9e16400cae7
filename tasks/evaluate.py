"""The stage `evaluate`, which submits `fit_method` and `rollout` tasks."""

from pathlib import Path

from llmens.config.plans import EvaluatePlan
from llmens.study.evaluate import evaluate_pool
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers
from llmens_tasks.validation import validate_logs


def build(plan: EvaluatePlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    evaluate_pool(plan, workspace, staging_dir, workers.for_env(plan.env))
    validate_logs(plan, workspace, staging_dir)
