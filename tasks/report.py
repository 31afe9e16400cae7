"""The stage `report`, which covers all studies."""

from collections.abc import Sequence
from pathlib import Path

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from llmens.stages.report import report_studies
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import ReportPlan
from llmens_tasks.artifacts import show_table


@task(task_run_name="write the report", cache_policy=NO_CACHE)
def publish_report(studies: Sequence[ReportPlan], workspace: Workspace) -> Path:
    """Write the tables, figures and page, and show the answer in the UI."""
    results = report_studies(studies, workspace)
    for study, table in results.groupby("study"):
        show_table(f"results {study}", table.drop(columns=["study", "env"]), "Test scores; gain is over best_single")
    answer = workspace.report_table.read_text(encoding="utf-8")
    create_markdown_artifact(answer, key="answer", description="Which policy to use, and by how much it is stronger")
    get_run_logger().info("Published the report: %s", workspace.report_page)
    return workspace.report
