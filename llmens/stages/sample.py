"""`sample`: each agent plays alone. Every step is logged, and the frame kept every K steps."""

from pathlib import Path

from llmens.config.methods import AGENT_PREFIX
from llmens.config.plans import SamplePlan
from llmens.ensemble.recipe import Actor, Recipe
from llmens.stages.jobs import RunJobs
from llmens.stages.play import PlayJob, Venue
from llmens.workspace import Workspace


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
