"""`sample`: each agent plays alone. Every step is logged, and the frame kept every K steps."""

from pathlib import Path

from llmens.config.plans import SamplePlan
from llmens.methods.names import AGENT_PREFIX
from llmens.policies.spec import Actor, PolicySpec
from llmens.study.jobs import RunJobs
from llmens.study.play import RolloutJob, RunContext
from llmens.study.workspace import Workspace


def sample_pool(plan: SamplePlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs) -> None:
    venues = [RunContext(workspace, plan, repeat, plan.max_steps, staging_dir) for repeat in range(plan.repeats)]
    run_jobs(
        [
            RolloutJob(
                venue,
                PolicySpec(actors=[Actor(kind="member", name=member.name)], epsilon=plan.epsilon),
                "sample",
                {AGENT_PREFIX + member.name: range(plan.episodes)},
                keep_frames_every=plan.interval,
            )
            for venue in venues
            for member in plan.members
        ]
    )
