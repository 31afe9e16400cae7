"""The method `fused` and its controls. It learns a network of its own on vectors, and a critic on images."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from llmens.agents.agent import FunctionMember
from llmens.core.files import digest
from llmens.core.settings import Settings, omitted
from llmens.envs.config import EnvInfo
from llmens.experience.budget import CHOOSING
from llmens.experience.collector import Collector
from llmens.experience.jobs import Played, PoolJob
from llmens.experience.names import AGENT_PREFIX, BEST, LEARNING_CONTROLS, parse_name
from llmens.methods.controller import NAME as CONTROLLER
from llmens.methods.critics.policy import CriticSpec, FusedSpec
from llmens.methods.critics.settings import CriticSettings, fused_settings, unused_settings
from llmens.methods.method import FitContext, FitResult, Method, Role
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import AnySpec, PolicySpec
from llmens.selection.validation import USUAL_BLOCKS
from llmens.situations.variables import NetworkInputs

if TYPE_CHECKING:  # planning imports this module, and must not wait for torch
    from llmens.methods.critics.learning import CriticLearner

_RACE_SHARE = 0.6  # of the steps of the final race, which reuses these episodes
_FEW_MORE_STEPS = 1.05
_CONTROLLER = "the controller"  # its name among the teachers, which no member can have
_STATE_LABELLERS = (None, "rules", "first_rules", "tree", "cluster")  # they need no frames, which are not stored


class FusedNetworkSpec(LearntNetworkSpec):
    """Its one actor is no member of the pool, but the network in the learnt file."""

    rule: Literal["fused_network"] = "fused_network"
    teachers: list[str]
    """The members that taught it."""
    controller: str = omitted("")
    """If a controller taught it too, a digest of the study's controllers before tuning."""

    def sources(self, pool: Sequence[str]) -> list[str]:
        return self.teachers

    def describe(self, situations: Mapping[int, str]) -> str:
        teachers = ", ".join([*self.teachers, *[_CONTROLLER] * bool(self.controller)])
        return f"Every action comes from one network, which learnt from {teachers} and its own play."


class Learnt(Settings):
    has_snapshot: bool = False
    """Whether the weights were also saved as they were when they played best."""
    failure: str | None = None
    """Why there are no weights."""
    details: dict[str, Any] = {}


class LearningJob(PoolJob[Learnt]):
    """Learning from the stored experience, and then from `allowance` steps of its own play."""

    spec: CriticSpec | FusedNetworkSpec
    allowance: int
    settings: CriticSettings
    sources: list[str] | None = None
    """The methods whose stored episodes it learns from. None is all that do not learn."""

    result_type = Learnt
    learns_weights = True

    def run(self, collector: Collector) -> Learnt:
        from llmens.training.model import DivergedError

        try:
            return self._learn(collector)
        except DivergedError as error:
            return Learnt(failure=str(error))

    def _learn(self, collector: Collector) -> Learnt:
        raise NotImplementedError

    def learns_from(self, method: str) -> bool:
        """A control must not learn from the play of the method that it is held against."""
        return method in self.sources if self.sources else parse_name(method).family not in (Fused.name, "gate")

    @property
    def snapshot(self) -> CriticSpec | FusedNetworkSpec:
        return self.spec.model_copy(update={"weights": f"{self.spec.weights}-snapshot"})

    def is_answered_by(self, earlier: Self, played: Played[Learnt]) -> bool:
        """With more steps it goes on from its saved state."""
        return self.allowance <= _FEW_MORE_STEPS * earlier.allowance


class CriticJob(LearningJob):
    spec: CriticSpec

    def _learn(self, collector: Collector) -> Learnt:
        from llmens.methods.critics.learning import CriticLearner
        from llmens.training.model import training_modes

        learner = CriticLearner(self.spec, self.settings, self.allowance, collector)
        with training_modes():
            learner.learn(self.method, self.learns_from)
        return self._result(learner)

    def _result(self, learner: "CriticLearner") -> Learnt:
        return Learnt(has_snapshot=learner.save_snapshot(self.snapshot.weights))


class NetworkJob(LearningJob):
    spec: FusedNetworkSpec
    teachers: dict[str, AnySpec]
    """The network starts as a copy of the first."""
    variables: NetworkInputs | None = None
    """Formulas of the state that the critics read too."""

    def _learn(self, collector: Collector) -> Learnt:
        from llmens.methods.actor_critic.learning import Learner
        from llmens.methods.actor_critic.teaching import Taught

        policy = Taught(self.teachers, self.variables, self.settings, collector.resources, collector.max_steps)
        final, snapshot = Learner(policy, self.settings, self.allowance, collector).learn(self.method, self.learns_from)
        final.save(collector.weights_path(self.spec.weights))
        if snapshot:
            snapshot.save(collector.weights_path(self.snapshot.weights))
        return Learnt(has_snapshot=snapshot is not None)

    def members(self, pool: Sequence[str]) -> list[str]:
        return self.spec.teachers

    def identity(self) -> dict[str, Any]:
        """A larger budget may rank the same members otherwise, and its learning still goes on."""
        return {key: value for key, value in super().identity().items() if key != "teachers"}


def has_inputs(members: Sequence[object], env: EnvInfo) -> bool:
    """Say whether there is anything to learn from. On images that takes features, and a function has none."""
    return env.kind == "vector" or not all(isinstance(member, FunctionMember) for member in members)


class Fused(Method):
    name = "fused"
    role: Role = "ensemble"
    description = "A network that learns from the members, from all stored steps and from its own play."
    learns = True
    reads_variables = learns_from_controller = True

    def fit(self, context: FitContext) -> FitResult:
        """A subset, or a control on one member, learns only from what its own members played alone."""
        settings, subset = self._settings(context), context.subset.name
        if not (members := self._members(context, settings)):
            return FitResult()
        names = {actor.name for actor in members}
        if not has_inputs([one for one in context.settings.members if one.name in names], context.env):
            return self.skipped("on images it needs a member that is a network.")
        if not context.learning_steps:
            context.budget.skipped.append(self.name)
            return FitResult()
        has_others = len(context.ranking) > 1 or (CONTROLLER in context.ensembles and not self.learns_from_controller)
        is_alone = len(members) == 1 and has_others
        job = self._job(
            context,
            members,
            {"weights": f"r{context.repeat}-{self.name}-{digest(subset)[:8]}", "epsilon": context.best.epsilon},
            method=parse_name(self.name).in_subset(subset),
            allowance=context.learning_steps,
            settings=settings,
            sources=sorted(AGENT_PREFIX + one.name for one in members) if subset or is_alone else None,
        )
        notices = self._notices(context)

        def final_or_snapshot(results: Sequence[Learnt]) -> FitResult:
            """Race the final weights against their snapshot, in case learning collapsed near the end."""
            if results[0].failure:  # the method plays by default, so its failure must not cost the whole study
                return self.skipped(results[0].failure)
            if not results[0].has_snapshot:
                return FitResult({self.name: job.spec}, notices=notices, details=results[0].details)
            both = {f"{self.name}@final": job.spec, f"{self.name}@snapshot": job.snapshot}
            winner, _ = context.validation.race(both, context.budget.share(_RACE_SHARE * CHOOSING), 1)
            return FitResult({self.name: both[winner]}, notices=notices)

        return FitResult(jobs=[job], revise=final_or_snapshot)

    def _settings(self, context: FitContext) -> CriticSettings:
        return fused_settings(context.settings.search.fused, context.env)

    def _notices(self, context: FitContext) -> list[str]:
        unused = unused_settings(context.settings.search.fused, "network" if context.env.is_small_vector else "critic")
        return [f"`search.fused.{key}` has no effect on these observations. Remove it." for key in unused]

    def _members(self, context: FitContext, settings: CriticSettings) -> list[Actor]:
        return context.ranking[: settings.members]

    def _job(self, context: FitContext, members: list[Actor], spec: dict[str, Any], **fields: Any) -> LearningJob:
        """`spec` holds the fields that the learnt policy has in any case."""
        variables = context.profile.fused_inputs if self.reads_variables else None
        if not context.env.is_small_vector:
            actors, correction = [*members, Actor(kind="critic", name=self.name)], fields["settings"].correction
            return CriticJob(
                spec=FusedSpec(actors=actors, correction=correction, variables=variables, **spec), **fields
            )
        teachers: dict[str, PolicySpec] = {one.name: context.alone(one) for one in members}
        spec |= {"actors": [Actor(kind="member", name=self.name)], "teachers": sorted(teachers)}
        if CONTROLLER in context.ensembles and self.learns_from_controller:
            teachers[_CONTROLLER] = context.ensembles[CONTROLLER]
            spec["controller"] = digest([one.model_dump() for one in context.profile.controllers.values()])
        return NetworkJob(
            spec=FusedNetworkSpec(**spec),
            teachers=(_leading_ensemble(context) if len(teachers) > 1 else {}) | teachers,
            variables=variables,
            **fields,
        )

    def controls(self, name: str) -> list[str]:
        return list(LEARNING_CONTROLS) if self.role == "ensemble" else []


def _leading_ensemble(context: FitContext) -> dict[str, PolicySpec]:
    """Return the ensemble that has led the best member so far, if it can propose actions for stored steps."""
    able = {
        name: spec.simplest()
        for name, spec in context.ensembles.items()
        if spec.labeller_name in _STATE_LABELLERS and not (spec.weights_name or spec.is_one_member)
    }
    winner, *_ = context.validation.race({BEST: context.best} | able, 0, USUAL_BLOCKS)
    return {} if winner == BEST else {_CONTROLLER if winner == CONTROLLER else winner: able[winner]}


class FusedSingle(Fused):
    name, role = "fused_single", "control"
    description = "The same learning as in fused, on the best member alone."
    opt_in = ("fused_single",)
    learns_from_controller = False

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
