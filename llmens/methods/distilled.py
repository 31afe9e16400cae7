"""The method `distilled`: one network, taught by DAgger (Ross and others, 2011) to play as the selected policy."""

from collections.abc import Mapping, Sequence
from typing import Literal

from llmens.core.settings import Settings
from llmens.methods.jobs import JobContext, PoolJob
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.settings import DistilledSettings, SearchSettings
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import AnySpec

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
    """The student's mean validation score after each round."""
    kept_round: int
    """The round whose student was kept, counted from 1."""
    validation_episodes: int
    parameters: int
    bytes: int
    """The size of its checkpoint."""


class LearntStudent(Settings):
    distilled: Distillation | None = None
    failure: str | None = None
    """Why there is no student."""


class DistilJob(PoolJob[LearntStudent]):
    teacher_name: str
    teacher: AnySpec
    spec: DistilledSpec
    settings: DistilledSettings
    steps: int
    best_member: str
    block: int
    """The size of a block of validation episodes."""
    teacher_scores: list[float]
    """Its scores on the first validation seeds."""
    episode_steps: float
    gain: float
    """The teacher's lead in validation over the best member."""

    result_type = LearntStudent

    def run(self, context: JobContext) -> LearntStudent:
        from llmens.methods.distilled_rounds import distil

        return distil(self, context)

    @property
    def title(self) -> str:
        return f"learn {NAME}"

    @property
    def labeller_name(self) -> str | None:
        return self.teacher.labeller_name

    @property
    def weights_name(self) -> str | None:
        return self.teacher.weights_name


def distilled_steps(settings: SearchSettings, *, is_vector: bool) -> int:
    """Return the steps that the teacher labels. By default they are no more than a learnt method may take."""
    usual = _VECTOR_STEPS if is_vector else _IMAGE_STEPS
    return settings.distilled.steps or min(usual, settings.learning_steps, settings.total_steps or usual)


class Distilled(Method):
    """It has the role of a control, since it is fitted after the selection and never competes in it."""

    name, role = NAME, "control"
    description = "One network, taught to play as the selected policy."

    def fit(self, context: FitContext) -> FitResult:
        """A selected member is distilled only if `evaluate.methods` spells this method's name out."""
        settings, validation = context.settings, context.validation
        assert context.selected and context.budget.selected
        teacher = context.selected.simplest()
        if teacher.is_one_member and NAME not in settings.evaluate.methods:
            return FitResult()
        if teacher.labeller_name and not teacher.for_export().labeller_name:  # the gate's labels only explain it
            teacher = teacher.for_export()
        steps = distilled_steps(settings.search, is_vector=context.env.maker.info.kind == "vector")
        if teacher.calls_llm:
            steps = min(steps, MOST_LLM_CALLS * getattr(teacher, "interval", 1))
        scores, best = (validation.raced(one).scores[: validation.block] for one in (context.selected, context.best))
        shared = min(len(scores), len(best))
        spec = DistilledSpec(
            actors=[Actor(kind="member", name=NAME)], epsilon=teacher.epsilon, weights=f"r{context.repeat}-{NAME}"
        )
        job = DistilJob(
            teacher_name=context.budget.selected,
            teacher=teacher,
            spec=spec,
            settings=settings.search.distilled,
            steps=steps,
            best_member=context.ranking[0].name,
            block=validation.block,
            teacher_scores=scores,
            episode_steps=validation.episode_steps([context.selected])[0],
            gain=(sum(scores[:shared]) - sum(best[:shared])) / max(shared, 1),
        )

        def student_or_notice(results: Sequence[LearntStudent]) -> FitResult:
            if results[0].failure:  # the method plays by default, so its failure must not cost the whole study
                return FitResult(notices=[SKIPPED + results[0].failure])
            return FitResult({NAME: spec}, details={NAME: results[0].distilled})

        return FitResult(jobs=[job], revise=student_or_notice)
