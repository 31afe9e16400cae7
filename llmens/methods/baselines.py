"""The baselines that every ensemble is held against: random play, each member alone, and the best member."""

from llmens.agents.agent import FileMember
from llmens.experience.names import AGENT_PREFIX, LAST, LEARNING_CONTROLS
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.settings import Evaluation
from llmens.policies.policy import Actor

_SAMPLED_MEMBERS = 7


class Random(Method):
    name, role = "random", "baseline"
    description = "Uniform random actions."

    def fit(self, context: FitContext) -> FitResult:
        return FitResult({} if context.subset.name else {self.name: context.alone(Actor(kind="random", name="random"))})


class Agents(Method):
    name, role = "agent", "baseline"
    description = "One of your agents alone, always taking the action that it prefers."

    def fit(self, context: FitContext) -> FitResult:
        members = [] if context.subset.name else context.ranking
        return FitResult({AGENT_PREFIX + member.name: context.alone(member) for member in members})

    def names(self, settings: Evaluation) -> list[str]:
        return [AGENT_PREFIX + member.name for member in settings.members]


class BestSingle(Method):
    name, role = "best_single", "baseline"
    description = "The agent that scored best in validation, before the test."

    def fit(self, context: FitContext) -> FitResult:
        return FitResult({self.name: context.best})


class BestSingleTuned(Method):
    name, role = "best_single_tuned", "baseline"
    description = "The member that does best with added randomness, or with actions drawn from its own policy."

    def fit(self, context: FitContext) -> FitResult:
        """Try each kind of randomness that an ensemble might bring, never less than `evaluate.epsilon`."""
        settings, best = context.settings.evaluate, context.best
        variants = {"best_single": best}
        for epsilon in settings.tuned_epsilons:
            if epsilon > settings.epsilon:
                variants[f"{self.name}@epsilon={epsilon}"] = best.model_copy(update={"epsilon": epsilon})
        others = [one for one in context.ranking[1:] if one.name in context.profile.stochastic][:_SAMPLED_MEMBERS]
        for temperature in settings.temperature:
            sampling = best.actors[0].model_copy(update={"temperature": temperature})
            variants[f"{self.name}@temperature={temperature}"] = context.alone(sampling)
        for other in others:  # a policy that was trained to be sampled may be good only so
            sampling = other.model_copy(update={"temperature": 1.0})
            variants[f"{self.name}@sampled={other.name}"] = context.alone(sampling)
        return FitResult({self.name: variants[context.validation.ranking(variants)[0]]})


class LastCheckpoint(Method):
    name, role = LAST, "baseline"
    description = "The last checkpoint of training. Of several runs, it is the last one that validated best."

    def fit(self, context: FitContext) -> FitResult:
        lasts = [one for one in context.ranking if one.name in context.profile.last and not context.subset.name]
        return FitResult({self.name: context.alone(lasts[0])} if lasts else {})

    def names(self, settings: Evaluation) -> list[str]:
        return [self.name] if sum(isinstance(member, FileMember) for member in settings.members) > 1 else []


class Selected(Method):
    name, role = "selected", "ensemble"
    description = (
        "The policy that validation episodes recommend: the winner of their race, which may be the best member."
    )

    def fit(self, context: FitContext) -> FitResult:
        """Return nothing: the selection gives this name to one of the other methods' policies."""
        return FitResult()

    def controls(self, name: str) -> list[str]:
        return list(LEARNING_CONTROLS)
