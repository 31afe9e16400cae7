"""The method `distilled`: one network, taught by DAgger (Ross and others, 2011) to play as the selected policy."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from llmens.core.settings import Settings
from llmens.envs.step_count import step_count
from llmens.experience.budget import DISTILLING
from llmens.experience.collector import Collector
from llmens.experience.jobs import PoolJob
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.settings import DistilledSettings
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.policies.policy import Actor

NAME = "distilled"
SKIPPED = f"`{NAME}` is skipped: "
"""The start of the notice that says why no network could be taught."""
MOST_LLM_CALLS = 1_000
"""A teacher that calls an LLM plays only for about so many labels."""

_VECTOR_STEPS = 60_000
_IMAGE_STEPS = 40_000


class DistilledSpec(LearntNetworkSpec):
    """Its one actor is no member of the pool, but the network in the learnt file."""

    rule: Literal["distilled"] = "distilled"

    def describe(self, situations: Mapping[int, str]) -> str:
        return "Every action comes from one network, which was taught to play as the selected policy."


class Distillation(Settings):
    """How the network was taught, and its size."""

    teacher: str
    """The selected method."""
    steps: int
    """The steps that the teacher labelled."""
    round_means: list[float]
    """The network's mean score in each round in which it played. It learnt once more after the last."""
    kept_round: int = Field(0, exclude=True)
    validation_episodes: int = Field(0, exclude=True)
    """Only release 0.2 stored these two."""
    parameters: int
    bytes: int
    """The size of its checkpoint."""


class LearntNetwork(Settings):
    distilled: Distillation | None = None
    failure: str | None = None
    """Why there is no network."""


class DistilJob(PoolJob[LearntNetwork]):
    """Its `spec` is the teacher."""

    allowance: int
    teacher_name: str
    network: DistilledSpec
    settings: DistilledSettings
    best_member: str

    result_type = LearntNetwork

    def run(self, collector: Collector) -> LearntNetwork:
        """It takes so little time that a killed job starts again."""
        from llmens.methods.distilled.rounds import CannotLearnError, Dagger

        dagger = Dagger(self.spec, self.members(list(collector.resources.pool.agents)), self.settings, collector)
        log = collector.recorder("search", NAME, [*self.spec.actors, *self.network.actors], self.spec.labeller_name)
        try:
            stored = dagger.learn_from_stored(self.teacher_name)
            means = dagger.play_rounds(self.allowance, self.episode_steps, log)
        except CannotLearnError as error:
            return LearntNetwork(failure=str(error))
        checkpoint, path = dagger.network.checkpoint(), collector.weights_path(self.network.weights)
        checkpoint.save(path)
        account = Distillation(
            teacher=self.teacher_name,
            steps=stored + step_count().played,
            round_means=means,
            parameters=sum(one.size for name, one in checkpoint.weights.items() if name.endswith(("weight", "bias"))),
            bytes=path.stat().st_size,
        )
        return LearntNetwork(distilled=account)

    def members(self, pool: Sequence[str]) -> list[str]:
        return [self.best_member, *super().members(pool)]


class Distilled(Method):
    """It has the role of a control, since it is fitted after the selection and never competes in it."""

    name, role = NAME, "control"
    description = "One network, taught to play as the selected policy."

    def fit(self, context: FitContext) -> FitResult:
        """A policy that is one network or member is distilled only if `evaluate.methods` spells out its name."""
        settings, budget = context.settings, context.budget
        assert context.selected
        name, teacher = context.selected[0], context.selected[1].simplest()
        if (teacher.is_one_member or isinstance(teacher, LearntNetworkSpec)) and NAME not in settings.evaluate.patterns:
            return FitResult()
        if teacher.labeller_name and not teacher.for_export().labeller_name:  # the gate's labels only explain it
            teacher = teacher.for_export()
        usual = _VECTOR_STEPS if context.env.kind == "vector" else _IMAGE_STEPS
        usual = min(usual, settings.search.learning_steps or usual)
        named = settings.search.distilled.steps or (usual if settings.evaluate.methods else None)
        steps = budget.allow(min(DISTILLING * budget.size, named or usual), named)
        if teacher.calls_llm:
            steps = min(steps, MOST_LLM_CALLS * getattr(teacher, "interval", 1))
        spec = DistilledSpec(
            actors=[Actor(kind="member", name=NAME)], epsilon=teacher.epsilon, weights=f"r{context.repeat}-{NAME}"
        )
        job = DistilJob(
            method=NAME,
            spec=teacher,
            allowance=steps,
            episode_steps=context.validation.episodes.length(context.selected[1]),
            teacher_name=name,
            network=spec,
            settings=settings.search.distilled,
            best_member=context.ranking[0].name,
        )

        def network_or_notice(results: Sequence[LearntNetwork]) -> FitResult:
            if results[0].failure:  # the method plays by default, so its failure must not cost the whole study
                return self.skipped(results[0].failure)
            return FitResult({NAME: spec}, details={NAME: results[0].distilled})

        return FitResult(jobs=[job], revise=network_or_notice)
