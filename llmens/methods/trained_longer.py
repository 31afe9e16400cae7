"""A control for learnt methods: what the same steps buy when the best member is simply trained on."""

from typing import Literal

import numpy as np

from llmens.agents.pool import Pool
from llmens.core.progress import Progress
from llmens.core.settings import Name, Settings
from llmens.methods.jobs import JobContext, PoolJob
from llmens.methods.method import FitContext, FitResult, Method
from llmens.policies.policy import Policy
from llmens.policies.spec import PolicySpec, Resources
from llmens.training.settings import TrainedMember


class TrainedLongerSpec(PolicySpec):
    rule: Literal["trained_longer"] = "trained_longer"
    weights: Name

    deployable = False

    @property
    def switches(self) -> bool:
        return False

    def build(self, resources: Resources) -> Policy:
        from llmens.agents.checkpoint import Checkpoint
        from llmens.agents.networks import NetworkAgent

        agent = NetworkAgent(Checkpoint.load(resources.weights(self.weights)), resources.device)
        return Policy(Pool({self.actors[0].name: agent}, resources.pool.env), self.actors, self.epsilon)


def member_seed(root: int, repeat: int, member: TrainedMember) -> int:
    """Return the seed on which a member is trained in one repeat of a study."""
    return int(np.random.SeedSequence([root, repeat, member.seed]).generate_state(1)[0])


class LongerSteps(Settings):
    longer_steps: int


class TrainLongerJob(PoolJob[LongerSteps]):
    """Train a copy of a member for more steps, on episodes that it has not played."""

    member: TrainedMember
    seed: int
    steps: int
    weights: Name

    task = "train_agent"
    result_type = LongerSteps

    def run(self, context: JobContext) -> LongerSteps:
        from llmens.agents.networks import NetworkAgent
        from llmens.training.learner import continued
        from llmens.training.loop import train

        agent, envs = context.resources.pool.agents[self.member.name], context.envs
        assert isinstance(agent, NetworkAgent) and context.scratch
        trained = train(
            envs.spec,
            continued(self.member.settings.suited_to(envs.info), self.steps),
            self.seed,
            context.scratch,
            start=agent.checkpoint,
            device=context.resources.device,
            progress=lambda progress: context.on_progress(Progress(progress.step, progress.total, "steps")),
        )
        trained.checkpoint.save(context.weights_path(self.weights))
        return LongerSteps(longer_steps=self.steps)

    @property
    def title(self) -> str:
        return f"train {self.member.name} for longer"


class TrainedLonger(Method):
    name, role = "trained_longer", "control"
    description = "The best member, trained on for as many steps as the gate learns from."
    opt_in = ("trained_longer",)
    learns = True
    shared_costs = ("ranking",)

    def fit(self, context: FitContext) -> FitResult:
        best = next(member for member in context.settings.members if member.name == context.ranking[0].name)
        if not isinstance(best, TrainedMember):
            return FitResult(notices=[f"`{self.name}` is skipped: the best member, {best.name}, was not trained here."])
        weights = f"r{context.repeat}-{self.name}"
        spec = TrainedLongerSpec(actors=context.ranking[:1], epsilon=context.best.epsilon, weights=weights)
        seed = member_seed(context.settings.seed, context.repeat, best) + 1
        job = TrainLongerJob(member=best, seed=seed, steps=context.budget.allow_learning(self.name), weights=weights)
        return FitResult({self.name: spec}, [job])
