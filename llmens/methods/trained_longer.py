"""A control for learnt methods: what the same steps buy when the best member is simply trained for longer."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from llmens.agents.pool import Pool
from llmens.core.settings import Name, Settings
from llmens.envs.step_count import OutOfStepsError, step_count
from llmens.experience.budget import Budget
from llmens.experience.collector import Collector
from llmens.experience.jobs import PoolJob, run_here
from llmens.methods.method import FitContext, FitResult, Method
from llmens.policies.policy import Policy
from llmens.policies.spec import FixedSpec, PolicySpec, Resources
from llmens.selection.validation import USUAL_BLOCKS, PairedEpisodes, Validation
from llmens.training.dqn import DqnSettings
from llmens.training.learner import continued
from llmens.training.settings import LearnerSettings, TrainedMember

NAME = "trained_longer"
_SNAPSHOTS = 4
_WARM_UP_SHARE = 0.1
_RACE_SHARE = 0.25  # of the training's steps


class LearntNetworkSpec(PolicySpec):
    """The base of specs whose one actor plays the checkpoint in the learnt file."""

    weights: Name

    @property
    def switches(self) -> bool:
        return False

    def build(self, resources: Resources) -> Policy:
        from llmens.agents.checkpoint import Checkpoint
        from llmens.agents.networks import NetworkAgent

        agent = NetworkAgent(Checkpoint.load(resources.weights(self.weights)), resources.device)
        return Policy(Pool({self.actors[0].name: agent}, resources.pool.env), self.actors, self.epsilon)

    def for_export(self) -> PolicySpec:
        """An export holds the learnt file as its only member."""
        return FixedSpec(actors=self.actors, epsilon=self.epsilon)


class TrainedLongerSpec(LearntNetworkSpec):
    """Its one actor has the name of the member whose training was continued."""

    rule: Literal["trained_longer"] = "trained_longer"

    def describe(self, situations: Mapping[int, str]) -> str:
        return f"Every action comes from {self.actors[0].in_words}, trained for longer."


def member_seed(root: int, repeat: int, member: TrainedMember) -> int:
    """Return the seed on which a member is trained in one repeat of a study."""
    return int(np.random.SeedSequence([root, repeat, member.seed]).generate_state(1)[0])


def longer_settings(settings: LearnerSettings, steps: int) -> LearnerSettings:
    """Return a member's settings for `steps` more steps, changed so that the training does not undo what it knows.

    The learning rate falls to 0. The member's replay memory is lost, so a DQN fills a new one before it updates.
    """
    changes: dict[str, int] = {"anneal": True}
    if isinstance(settings, DqnSettings):
        warm_up = min(round(_WARM_UP_SHARE * steps), settings.replay_size)
        changes["learning_starts"] = max(warm_up, min(settings.learning_starts, steps // 2))
    return continued(settings.model_validate(settings.model_dump() | changes), steps)


class LongerSteps(Settings):
    longer_steps: int


class TrainLongerJob(PoolJob[LongerSteps]):
    """Continue training a copy of a member. Its snapshots and the member itself then race, and the winner is kept."""

    spec: TrainedLongerSpec
    member: TrainedMember
    seed: int
    steps: int
    block: int | None
    """The size of a block of validation episodes, where the user has named it."""

    task = "train_agent"
    result_type = LongerSteps
    learns_weights = True

    def run(self, collector: Collector) -> LongerSteps:
        from llmens.agents.checkpoint import Checkpoint
        from llmens.agents.networks import NetworkAgent
        from llmens.training.loop import train

        agent, envs = collector.resources.pool.agents[self.member.name], collector.envs
        assert isinstance(agent, NetworkAgent) and collector.scratch
        stops = [math.ceil(self.steps * place / _SNAPSHOTS) for place in range(_SNAPSHOTS + 1)]
        files = {stop: collector.scratch / f"step-{stop}.safetensors" for stop in stops}
        with suppress(OutOfStepsError):  # its preparations may take more than its overhead
            if not files[self.steps].exists():
                train(
                    envs.config,
                    longer_settings(self.member.settings.suited_to(envs.info), self.steps),
                    self.seed,
                    collector.scratch,
                    start=agent.checkpoint,
                    snapshots=files,
                    device=collector.resources.device,
                )
        agent.checkpoint.save(files[0])
        stops = [stop for stop in files if files[stop].exists()]
        specs = {f"{NAME}@{stop}": self.spec.model_copy(update={"weights": str(stop)}) for stop in reversed(stops)}
        racing = replace(collector, resources=replace(collector.resources, weights=lambda stop: files[int(stop)]))
        steps = min(max(_RACE_SHARE * self.steps, len(specs) * self.episode_steps), step_count().left)
        budget = Budget(partial(run_here, racing), steps, self.allowance is not None, steps)
        episodes = PairedEpisodes("validate")
        episodes.usual_length = self.episode_steps
        winner, *_ = Validation(episodes, budget, self.block, objective=collector.objective).race(
            specs, steps, USUAL_BLOCKS
        )
        Checkpoint.load(files[int(specs[winner].weights)]).save(collector.weights_path(self.spec.weights))
        return LongerSteps(longer_steps=stops[-1])

    @property
    def title(self) -> str:
        return f"train {self.member.name} for longer"


class TrainedLonger(Method):
    name, role = NAME, "control"
    description = "The best member, trained on for as many steps as a learnt method gets."
    opt_in = (NAME,)
    learns, overhead = True, _RACE_SHARE

    def fit(self, context: FitContext) -> FitResult:
        best = next(member for member in context.settings.members if member.name == context.ranking[0].name)
        if not isinstance(best, TrainedMember):
            return self.skipped(f"the best member, {best.name}, was not trained here.")
        if not (steps := context.learning_steps):
            context.budget.skipped.append(self.name)
            return FitResult()
        weights = f"r{context.repeat}-{self.name}"
        spec = TrainedLongerSpec(actors=context.ranking[:1], epsilon=context.best.epsilon, weights=weights)
        job = TrainLongerJob(
            method=self.name,
            spec=spec,
            allowance=int((1 + self.overhead) * steps) if context.budget.is_given else None,
            episode_steps=context.episode_steps,
            member=best,
            seed=member_seed(context.settings.seed, context.repeat, best) + 1,
            steps=steps,
            block=context.validation.block,
        )
        return FitResult({self.name: spec}, [job])
