"""The method `distilled`: one network, taught by DAgger (Ross and others, 2011) to play as the selected policy."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field

from llmens.core.settings import Settings
from llmens.experience.budget import DISTILLING
from llmens.experience.collector import Collector
from llmens.experience.jobs import Played, PoolJob
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.settings import DistilledSettings
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.policies.policy import Actor

NAME = "distilled"
SKIPPED = f"`{NAME}` is skipped: "
"""The start of the notice that says why no student could be taught."""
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
    """How the student was taught, and its size."""

    teacher: str
    """The selected method."""
    steps: int
    """The steps that the teacher labelled."""
    round_means: list[float]
    """The student's mean score in each round in which it played. It learnt once more after the last."""
    kept_round: int = Field(0, exclude=True)
    validation_episodes: int = Field(0, exclude=True)
    """Only release 0.2 stored these two."""
    parameters: int
    bytes: int
    """The size of its checkpoint."""


class LearntStudent(Settings):
    distilled: Distillation | None = None
    failure: str | None = None
    """Why there is no student."""


class DistilJob(PoolJob[LearntStudent]):
    """Its `spec` is the teacher."""

    allowance: int
    teacher_name: str
    student: DistilledSpec
    settings: DistilledSettings
    best_member: str

    result_type = LearntStudent

    def run(self, collector: Collector) -> LearntStudent:
        from llmens.methods.distilled.rounds import distil

        return distil(self, collector)

    def members(self, pool: Sequence[str]) -> list[str]:
        return [self.best_member, *super().members(pool)]

    def is_answered_by(self, earlier: Self, played: Played[LearntStudent]) -> bool:
        return self.allowance <= 2 * earlier.allowance


class Distilled(Method):
    """It has the role of a control, since it is fitted after the selection and never competes in it."""

    name, role = NAME, "control"
    description = "One network, taught to play as the selected policy."

    def fit(self, context: FitContext) -> FitResult:
        """A selected member is distilled only if `evaluate.methods` spells this method's name out."""
        settings, budget = context.settings, context.budget
        assert context.selected
        name, teacher = context.selected[0], context.selected[1].simplest()
        if teacher.is_one_member and NAME not in settings.evaluate.patterns:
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
            student=spec,
            settings=settings.search.distilled,
            best_member=context.ranking[0].name,
        )

        def student_or_notice(results: Sequence[LearntStudent]) -> FitResult:
            if results[0].failure:  # the method plays by default, so its failure must not cost the whole study
                return FitResult(notices=[SKIPPED + results[0].failure])
            return FitResult({NAME: spec}, details={NAME: results[0].distilled})

        return FitResult(jobs=[job], revise=student_or_notice)
