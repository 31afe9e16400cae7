"""`sample`: each member plays alone."""

from pathlib import Path

from llmens.config.plans import SamplePlan
from llmens.methods.jobs import RolloutJob
from llmens.methods.names import AGENT_PREFIX
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec
from llmens.study.jobs import JobStore, RunJobs
from llmens.study.pool_record import with_playing_members
from llmens.study.run_context import RunContext
from llmens.study.workspace import Workspace


def sample_pool(plan: SamplePlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs) -> None:
    """Let each member play alone. Every step is logged, and the frame kept every K steps."""
    plan = with_playing_members(plan, workspace)
    jobs = [
        RolloutJob(
            spec=FixedSpec(actors=[Actor(kind="member", name=member.name)], epsilon=plan.epsilon),
            phase="sample",
            episodes={AGENT_PREFIX + member.name: plan.episodes},
            keep_frames_every=plan.interval,
        )
        for member in plan.members
    ]
    runs = [RunContext(workspace, plan, repeat, plan.max_steps, staging_dir) for repeat in range(plan.repeats)]
    store = JobStore(workspace.jobs / plan.study / "sample", run_jobs)
    store.run([(run, job) for run in runs for job in jobs])
    store.delete_unused()
