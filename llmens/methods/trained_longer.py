"""A control for learnt methods: what the same steps buy when the best member is simply trained for longer."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from llmens.agents.pool import Pool
from llmens.core.progress import Progress
from llmens.core.settings import Name, Settings
from llmens.methods.jobs import JobContext, PoolJob
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.validation import USUAL_BLOCKS, Validation
from llmens.policies.policy import Policy
from llmens.policies.spec import FixedSpec, PolicySpec, Resources
from llmens.training.dqn import DqnSettings
from llmens.training.learner import continued
from llmens.training.settings import LearnerSettings, TrainedMember

NAME = "trained_longer"
_SNAPSHOTS = 4
_WARM_UP_SHARE = 0.1
_RACE_SHARE = 0.25  # of the training's steps
_RACE_BLOCKS = 1.5  # the race may always take the steps of so many blocks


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

    member: TrainedMember
    spec: TrainedLongerSpec
    seed: int
    steps: int
    block: int
    """The size of a block of validation episodes."""
    episode_steps: float

    task = "train_agent"
    result_type = LongerSteps

    def run(self, context: JobContext) -> LongerSteps:
        from llmens.agents.checkpoint import Checkpoint
        from llmens.agents.networks import NetworkAgent
        from llmens.training.loop import train

        agent, envs = context.resources.pool.agents[self.member.name], context.envs
        assert isinstance(agent, NetworkAgent) and context.scratch
        stops = [math.ceil(self.steps * place / _SNAPSHOTS) for place in range(_SNAPSHOTS + 1)]
        files = {stop: context.scratch / f"step-{stop}.safetensors" for stop in stops}
        if not files[self.steps].exists():
            train(
                envs.config,
                longer_settings(self.member.settings.suited_to(envs.info), self.steps),
                self.seed,
                context.scratch,
                start=agent.checkpoint,
                snapshots=files,
                device=context.resources.device,
                progress=lambda progress: context.on_progress(Progress(progress.step, progress.total, "steps")),
            )
        specs = {f"{NAME}@{stop}": self.spec.model_copy(update={"weights": str(stop)}) for stop in files}
        racing = replace(context, resources=replace(context.resources, weights=lambda stop: files[int(stop)]))
        steps = max(_RACE_SHARE * self.steps, _RACE_BLOCKS * self.block * self.episode_steps)
        winner, *_ = Validation(racing.run_here, self.block, "", {}).race(specs, USUAL_BLOCKS, steps)
        Checkpoint.load(files[int(specs[winner].weights)]).save(context.weights_path(self.spec.weights))
        return LongerSteps(longer_steps=self.steps)

    @property
    def title(self) -> str:
        return f"train {self.member.name} for longer"


class TrainedLonger(Method):
    name, role = NAME, "control"
    description = "The best member, trained on for as many steps as a learnt method gets."
    opt_in = (NAME,)
    learns = True
    shared_costs = ("ranking",)

    def fit(self, context: FitContext) -> FitResult:
        best = next(member for member in context.settings.members if member.name == context.ranking[0].name)
        if not isinstance(best, TrainedMember):
            return FitResult(notices=[f"`{self.name}` is skipped: the best member, {best.name}, was not trained here."])
        weights = f"r{context.repeat}-{self.name}"
        spec = TrainedLongerSpec(actors=context.ranking[:1], epsilon=context.best.epsilon, weights=weights)
        job = TrainLongerJob(
            member=best,
            spec=spec,
            seed=member_seed(context.settings.seed, context.repeat, best) + 1,
            steps=context.budget.allow_learning(self.name),
            block=context.validation.block,
            episode_steps=context.best_stats.episode_steps,
        )
        return FitResult({self.name: spec}, [job])
