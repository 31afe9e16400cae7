"""`sample`: each agent plays alone. Every step is logged, and the frame kept every K steps."""

from pathlib import Path

from llmens.config.plans import SamplePlan
from llmens.methods.names import AGENT_PREFIX
from llmens.policies.spec import Actor, Recipe
from llmens.study.jobs import RunJobs
from llmens.study.play import PlayJob, Venue
from llmens.study.workspace import Workspace


def sample_pool(plan: SamplePlan, workspace: Workspace, draft: Path, run_jobs: RunJobs) -> None:
    venues = [Venue(workspace, plan, repeat, plan.max_steps, draft) for repeat in range(plan.repeats)]
    run_jobs(
        [
            PlayJob(
                venue,
                Recipe(actors=[Actor(kind="member", name=member.name)], epsilon=plan.epsilon),
                "sample",
                {AGENT_PREFIX + member.name: range(plan.episodes)},
                keep_frames_every=plan.interval,
            )
            for venue in venues
            for member in plan.members
        ]
    )
