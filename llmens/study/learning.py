"""The two methods that go on learning for `search.gate_steps`: the gate, and the best member trained for longer."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from llmens.agents.agent import FunctionMember
from llmens.config.plans import EvaluatePlan
from llmens.core.files import digest
from llmens.core.progress import OnProgress, Progress
from llmens.core.seeding import MAX_EPISODES
from llmens.envs.make import env_info
from llmens.methods.gate_account import GateAccount
from llmens.methods.subsets import Subset
from llmens.policies.episode import Episode
from llmens.policies.spec import PolicySpec
from llmens.study.jobs import Job, RunJobs
from llmens.study.play import RunContext
from llmens.study.train import TrainJob, longer_job
from llmens.study.workspace import labeller_path
from llmens.training.settings import TrainedMember

if TYPE_CHECKING:
    from llmens.policies.policy import Selector

_EXPLAINING_LABELLERS = ("student", "rules", "cluster")


@dataclass
class Learnt:
    ensembles: dict[str, PolicySpec] = field(default_factory=dict)
    references: dict[str, PolicySpec] = field(default_factory=dict)
    account: GateAccount | None = None
    longer_steps: int = 0
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GateJob:
    venue: RunContext
    method: str
    recipe: PolicySpec
    budget_steps: int
    episode_steps: float
    calls_llm = False

    @property
    def name(self) -> str:
        return self.venue.job_name("search", self.method)

    def run(self, device: str, on_progress: OnProgress) -> GateAccount:
        from llmens.methods.gate import Panel
        from llmens.methods.gate_learning import GateLearning
        from llmens.policies.policy import Policy
        from llmens.policies.rollout import rollout, within_budget
        from llmens.study.arena import arena_for

        venue, recipe = self.venue, self.recipe
        arena = arena_for(venue, device)
        recorder = venue.recorder("search", self.method, recipe.actors, recipe.labeller)
        played = 0

        def play_steps(selector: "Selector", steps: int) -> Iterator[Episode]:
            nonlocal played
            policy = Policy(arena.pool, recipe.actors, recipe.epsilon, selector)
            fresh = (venue.episode("search", index) for index in range(played, MAX_EPISODES))
            for episode in rollout(
                policy, arena.games, within_budget(fresh, steps, self.episode_steps), venue.max_steps
            ):
                played += 1
                yield episode
                episode.memory = None  # the recorder holds the episode until it writes
                recorder.add(episode)
                on_progress(Progress(min(learning.steps, self.budget_steps), self.budget_steps, "steps"))

        with arena.labeller(recipe.labeller) as labeller:
            rng = np.random.default_rng([venue.plan.seed, venue.repeat])
            learning = GateLearning(Panel(arena.pool, recipe, labeller), play_steps, rng)
            gate, account = learning.run(self.budget_steps)
        recorder.flush()
        gate.save(venue.learnt(recipe))
        return account


def learn_further(
    venue: RunContext, plan: EvaluatePlan, subset: Subset, among: PolicySpec, episode_steps: float, run_jobs: RunJobs
) -> Learnt:
    """The actors of `among` are the members that a gate may consult, the best first. The two jobs run side by side."""
    learnt, steps = Learnt(), plan.search.learning_steps
    members = {member.name: member for member in plan.members}
    best = members[among.actors[0].name]
    jobs: dict[str, Job[Any]] = {}
    if plan.evaluate.wants("trained_longer") and not subset.name:
        if isinstance(best, TrainedMember):
            jobs["trained_longer"] = longer_job(plan, venue.workspace, venue.repeat, best, steps)
        else:
            learnt.notices.append(f"`trained_longer` is skipped: the best member, {best.name}, was not trained here.")
    if plan.evaluate.wants("gate") and len(among.actors) > 1:
        functions = all(isinstance(members[actor.name], FunctionMember) for actor in among.actors)
        if functions and env_info(plan.env).kind != "vector":
            learnt.notices.append("`gate` is skipped: on images it needs a member that is a network.")
        else:
            labelled = venue.workspace.finished(plan.study, "label")
            fitted = (name for name in _EXPLAINING_LABELLERS if labeller_path(labelled, name).exists())
            labeller = next((name for name in fitted if name in plan.labellers), None)
            weights = f"r{venue.repeat}-gate-{digest(subset.name)[:8]}"
            learnt.ensembles["gate"] = among.model_copy(
                update={"rule": "gate", "labeller": labeller, "weights": weights}
            )
            jobs["gate"] = GateJob(venue, subset.method("gate"), learnt.ensembles["gate"], steps, episode_steps)
    learnt.account = dict(zip(jobs, run_jobs(list(jobs.values())), strict=True)).get("gate")
    if isinstance(trained := jobs.get("trained_longer"), TrainJob):
        weights = f"r{venue.repeat}-trained_longer"
        longer = PolicySpec(actors=among.actors[:1], epsilon=among.epsilon, rule="trained_longer", weights=weights)
        venue.learnt(longer).parent.mkdir(exist_ok=True)
        shutil.copyfile(trained.agent, venue.learnt(longer))
        learnt.references, learnt.longer_steps = {"trained_longer": longer}, steps
    return learnt
