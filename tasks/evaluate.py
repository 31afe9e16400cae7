"""The stage `evaluate`, which submits `fit_method` and `rollout` tasks."""

from pathlib import Path

from llmens.config.plans import EvaluatePlan
from llmens.envs.make import env_info
from llmens.study.evaluate import evaluate_pool
from llmens.study.label import LabelSummary
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers
from llmens_tasks.validation import validate_logs


def build(plan: EvaluatePlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    evaluate_pool(plan, workspace, staging_dir, workers.for_env(plan.env))
    audits = LabelSummary.load(workspace.finished(plan.study, "label")).audits
    validate_logs(
        staging_dir, env_info(plan.env).action_space, {audit.labeller: len(audit.situations) for audit in audits}
    )
