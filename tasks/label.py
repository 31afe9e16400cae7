"""The stage `label`."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from llmens.config.plans import LabelPlan
from llmens.core.progress import OnProgress, Progress
from llmens.study.jobs import RunJobs
from llmens.study.label import label_sample
from llmens.study.workspace import Workspace
from llmens_tasks.jobs import Workers
from llmens_tasks.progress import progress_of
from llmens_tasks.validation import validate_logs


@task(task_run_name="label the frames of {plan.study}", cache_policy=NO_CACHE)
def label_frames(
    plan: LabelPlan, workspace: Workspace, staging_dir: Path, device: str, count: OnProgress, run_jobs: RunJobs
) -> None:
    """Fit the labellers and label the sampled frames."""
    with progress_of(f"label {plan.study}") as on_progress:

        def report(progress: Progress) -> None:
            on_progress(progress)
            count(progress)

        label_sample(plan, workspace, staging_dir, device, report, run_jobs)


def build(plan: LabelPlan, workspace: Workspace, staging_dir: Path, workers: Workers) -> None:
    def count(progress: Progress) -> None:
        if workers.progress:
            workers.progress.count("label", progress)

    # Finding situations submits jobs, which only the flow can do: a task would send its own arguments along.
    label = label_frames.fn if plan.discovery else label_frames
    label(plan, workspace, staging_dir, workers.runtime.own_device, count, workers.for_env(plan.env))
    validate_logs(plan, workspace, staging_dir)
