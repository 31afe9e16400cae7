"""The method `fused`, a critic on all members' features that may take any action, and its controls."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from llmens.agents.agent import FunctionMember
from llmens.core.files import digest
from llmens.core.settings import Settings
from llmens.experience.budget import CHOOSING
from llmens.experience.collector import Collector
from llmens.experience.jobs import Played, PoolJob
from llmens.experience.names import AGENT_PREFIX, LEARNING_CONTROLS, parse_name
from llmens.methods.critics.policy import CriticSpec, FusedSpec
from llmens.methods.critics.settings import CriticSettings, fused_settings
from llmens.methods.method import FitContext, FitResult, Method, Role
from llmens.policies.policy import Actor

if TYPE_CHECKING:  # planning imports this module, and must not wait for torch
    from llmens.methods.critics.learning import CriticLearner

_RACE_SHARE = 0.4  # of the steps of the final race, which reuses these episodes
_FEW_MORE_STEPS = 1.05


class LearntCritic(Settings):
    has_snapshot: bool = False
    """Whether the critic was also saved as it was when it played best."""
    failure: str | None = None
    """Why there is no critic."""
    details: dict[str, Any] = {}


class CriticJob(PoolJob[LearntCritic]):
    """Learning a critic from the stored experience, and then from `allowance` steps of its own play."""

    spec: CriticSpec
    allowance: int
    settings: CriticSettings
    sources: list[str] | None = None
    """The methods whose stored episodes it learns from. None is all."""

    result_type = LearntCritic
    learns_weights = True

    def run(self, collector: Collector) -> LearntCritic:
        from llmens.methods.critics.critic import DivergedError
        from llmens.methods.critics.learning import CriticLearner

        learner = CriticLearner(self.spec, self.settings, self.allowance, collector)
        try:
            learner.learn(self.method, self.sources)
        except DivergedError as error:
            return LearntCritic(failure=str(error))
        return self._result(learner)

    def _result(self, learner: "CriticLearner") -> LearntCritic:
        return LearntCritic(has_snapshot=learner.save_snapshot(self.snapshot.weights))

    @property
    def snapshot(self) -> CriticSpec:
        return self.spec.model_copy(update={"weights": f"{self.spec.weights}-snapshot"})

    def is_answered_by(self, earlier: Self, played: Played[LearntCritic]) -> bool:
        """With more steps it goes on from its saved state."""
        return self.allowance <= _FEW_MORE_STEPS * earlier.allowance


class Fused(Method):
    name = "fused"
    role: Role = "ensemble"
    description = "A network that learns, in further episodes, which action is best given what all members compute."
    learns = True
    job_type = CriticJob
    reads_variables = True

    def fit(self, context: FitContext) -> FitResult:
        """A subset, or a control on one member, learns only from what its own members played alone."""
        settings, subset = self._settings(context), context.subset.name
        if not (members := self._members(context, settings)):
            return FitResult()
        functions = {member.name for member in context.settings.members if isinstance(member, FunctionMember)}
        if functions >= {actor.name for actor in members} and context.env.kind != "vector":
            return self.skipped("on images it needs a member that is a network.")
        if not context.learning_steps:
            context.budget.skipped.append(self.name)
            return FitResult()
        weights = f"r{context.repeat}-{self.name}-{digest(subset)[:8]}"
        job = self.job_type(
            method=parse_name(self.name).in_subset(subset),
            spec=self._spec(context, members, weights=weights, epsilon=context.settings.evaluate.epsilon),
            allowance=context.learning_steps,
            settings=settings,
            sources=[AGENT_PREFIX + one.name for one in members] if subset or len(members) == 1 else None,
        )

        def final_or_snapshot(results: Sequence[LearntCritic]) -> FitResult:
            """Race the final critic against its snapshot, in case learning collapsed near the end."""
            if results[0].failure:  # the method plays by default, so its failure must not cost the whole study
                return self.skipped(results[0].failure)
            if not results[0].has_snapshot:
                return FitResult({self.name: job.spec}, details=results[0].details)
            both = {f"{self.name}@final": job.spec, f"{self.name}@snapshot": job.snapshot}
            winner, _ = context.validation.race(both, context.budget.share(_RACE_SHARE * CHOOSING), 1)
            return FitResult({self.name: both[winner]})

        return FitResult(jobs=[job], revise=final_or_snapshot)

    def _settings(self, context: FitContext) -> CriticSettings:
        return fused_settings(context.settings.search.fused, context.env)

    def _members(self, context: FitContext, settings: CriticSettings) -> list[Actor]:
        return context.ranking[: settings.members] if len(context.ranking) > 1 else []

    def _spec(self, context: FitContext, members: list[Actor], **fields: Any) -> CriticSpec:
        return FusedSpec(
            actors=[*members, Actor(kind="critic", name=self.name)],
            correction=self._settings(context).correction,
            variables=context.profile.fused_inputs if self.reads_variables else None,
            **fields,
        )

    def controls(self, name: str) -> list[str]:
        return list(LEARNING_CONTROLS) if self.role == "ensemble" else []


class FusedSingle(Fused):
    name, role = "fused_single", "control"
    description = "The same learning as in fused, on the best member alone."
    opt_in = ("fused_single",)

    def _members(self, context: FitContext, settings: CriticSettings) -> list[Actor]:
        return context.ranking[:1]


class FusedPlain(Fused):
    name, role = "fused_plain", "control"
    description = "The same learning as in fused, without the derived variables that the study's rules offer it."
    opt_in = ("fused_plain",)
    reads_variables = False

    def fit(self, context: FitContext) -> FitResult:
        if context.profile.fused_inputs is None:
            return self.skipped("the rules offer no variables, so it is `fused`.")
        return super().fit(context)
