"""The method `fused`, a critic on all members' features that may take any action, and its control on one member."""

from collections.abc import Sequence

from llmens.core.settings import Settings
from llmens.experience.budget import CHOOSING
from llmens.experience.collector import Collector
from llmens.experience.names import LEARNING_CONTROLS
from llmens.methods.critics.policy import CriticJob, FusedSpec, critic_obstacle, weights_name
from llmens.methods.critics.settings import CriticSettings, fused_settings
from llmens.methods.method import FitContext, FitResult, Method, Role
from llmens.policies.policy import Actor

_RACE_SHARE = 0.4  # of the steps of the final race, which reuses these episodes


class LearntCritic(Settings):
    has_snapshot: bool = False
    """Whether the critic was also saved as it was when it played best."""
    failure: str | None = None
    """Why there is no critic."""


class FusedJob(CriticJob[LearntCritic]):
    spec: FusedSpec

    result_type = LearntCritic

    def run(self, collector: Collector) -> LearntCritic:
        from llmens.methods.critics.critic import DivergedError
        from llmens.methods.critics.learning import CriticLearner

        learner = CriticLearner(self, collector)
        try:
            learner.learn()
        except DivergedError as error:
            return LearntCritic(failure=str(error))
        return LearntCritic(has_snapshot=learner.save_snapshot(self.snapshot.weights))

    @property
    def snapshot(self) -> FusedSpec:
        return self.spec.model_copy(update={"weights": f"{self.spec.weights}-snapshot"})


class Fused(Method):
    name = "fused"
    role: Role = "ensemble"
    description = "A network that learns, in further episodes, which action is best given what all members compute."
    learns = True
    reads_variables = True

    def fit(self, context: FitContext) -> FitResult:
        settings = fused_settings(context.settings.search.fused, context.env)
        if not (members := self._members(context, settings)):
            return FitResult()
        if obstacle := critic_obstacle(context, members):
            return FitResult(notices=[f"`{self.name}` is skipped: {obstacle}."])
        if not context.learning_steps:
            context.budget.skipped.append(self.name)
            return FitResult()
        spec = FusedSpec(
            actors=[*members, Actor(kind="critic", name=self.name)],
            epsilon=context.settings.evaluate.epsilon,
            weights=weights_name(context, self.name),
            correction=settings.correction,
            variables=context.profile.fused_inputs if self.reads_variables else None,
        )
        job = FusedJob.of(self, spec, settings, context)

        def final_or_snapshot(results: Sequence[LearntCritic]) -> FitResult:
            """Race the final critic against its snapshot, in case learning collapsed near the end."""
            if results[0].failure:  # the method plays by default, so its failure must not cost the whole study
                return FitResult(notices=[f"`{self.name}` is skipped: {results[0].failure}"])
            if not results[0].has_snapshot:
                return FitResult({self.name: spec})
            both = {f"{self.name}@final": spec, f"{self.name}@snapshot": job.snapshot}
            winner, _ = context.validation.race(both, context.budget.share(_RACE_SHARE * CHOOSING), 1)
            return FitResult({self.name: both[winner]})

        return FitResult(jobs=[job], revise=final_or_snapshot)

    def _members(self, context: FitContext, settings: CriticSettings) -> list[Actor]:
        return context.ranking[: settings.members] if len(context.ranking) > 1 else []

    def controls(self, name: str) -> list[str]:
        return list(LEARNING_CONTROLS)


class FusedSingle(Fused):
    name, role = "fused_single", "control"
    description = "The same learning as in fused, on the best member alone."
    opt_in = ("fused_single",)

    def _members(self, context: FitContext, settings: CriticSettings) -> list[Actor]:
        return context.ranking[:1]

    def controls(self, name: str) -> list[str]:
        return []


class FusedPlain(Fused):
    name, role = "fused_plain", "control"
    description = "The same learning as in fused, without the derived variables that the study's rules offer it."
    opt_in = ("fused_plain",)
    reads_variables = False

    def fit(self, context: FitContext) -> FitResult:
        if context.profile.fused_inputs is None:
            return FitResult(notices=[f"`{self.name}` is skipped: the rules offer no variables, so it is `fused`."])
        return super().fit(context)

    def controls(self, name: str) -> list[str]:
        return []
