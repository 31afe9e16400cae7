"""The stage `train`, run in this process."""

from llmens.stages import train
from llmens.stages.stage_run import StageRun
from llmens.workspace.paths import Workspace


def build_pool(plan, root):
    """Write the pool to `root / "draft"`, and return the jobs that had to run."""
    ran = []

    def run_jobs(jobs):
        for job in jobs:
            job.run("cpu", lambda _: None)
            ran.append(job)

    train.build(plan, StageRun(Workspace(root), plan.study, "train", root / "draft", run_jobs))
    return ran
