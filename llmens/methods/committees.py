"""Committees: every member is asked at every step, and a combiner turns their preferences into one action."""

from collections.abc import Sequence
from dataclasses import dataclass

from llmens.envs.actions import ActionKind
from llmens.methods.method import FitContext, FitResult, Method, Role
from llmens.methods.settings import Evaluation
from llmens.policies.policy import Actor
from llmens.policies.spec import PolicySpec

SIZES = (2, 3, 5)
"""The numbers of best members that are tried beside the whole pool."""


@dataclass
class Committee(Method):
    name: str
    description: str
    has_temperature: bool = True
    combiner: str | None = None
    """The combiner's name, where the method is another name for it."""
    function: str | None = None
    """The `module:name` of a user's combiner."""
    role: Role = "ensemble"
    action_kinds: Sequence[ActionKind] = ("discrete", "multi_discrete")

    def fit(self, context: FitContext) -> FitResult:
        """Where several temperatures are given, validation episodes choose among them."""
        settings, subset = context.settings, context.subset
        members = subset.members if len(subset.members) < len(settings.members) else []
        actor = Actor(kind="committee", name=self.combiner or self.name, members=members, function=self.function)
        variants = {
            f"{self.name}@{temperature}": context.alone(actor.model_copy(update={"temperature": temperature}))
            for temperature in (settings.evaluate.temperature if self.has_temperature else [None])
        }
        ranked = context.validation.ranking(variants, 1) if len(variants) > 1 else list(variants)
        return FitResult({self.name: variants[ranked[0]]})


class TopCommittee(Method):
    name, role = "top_committee", "ensemble"
    description = "Only the best 2, 3 or 5 members vote, in the way that did best in validation."

    def fit(self, context: FitContext) -> FitResult:
        """Validation episodes choose the combiner, and then the size."""
        ranking = [member.name for member in context.ranking]
        if not (sizes := [size for size in SIZES if size < len(ranking)]):
            return FitResult()
        actor, variants = self._leading(context), {}
        for size in sizes:
            members = [name for name in context.subset.members if name in ranking[:size]]
            variants[f"{self.name}@{actor.name}-{size}"] = context.alone(actor.model_copy(update={"members": members}))
        return FitResult({self.name: variants[context.validation.ranking(variants)[0]]})

    def names(self, settings: Evaluation) -> list[str]:
        return [] if 0 < len(settings.members) <= min(SIZES) else [self.name]

    def _leading(self, context: FitContext) -> Actor:
        """Return the best of the study's built-in committees, or the simplest where it has none.

        A user's combiner is left out, since it may count on the number of members.
        """
        whole: dict[str, PolicySpec] = {
            one.name: context.ensembles[one.name] for one in COMMITTEES if one.name in context.ensembles
        }
        if not whole:
            simplest = next(one for one in COMMITTEES if one.suits(context.env))
            return Actor(kind="committee", name=simplest.name)
        return whole[context.validation.ranking(whole, 1)[0]].actors[0]


def user_committee(name: str, function: str | None = None) -> Committee:
    description = "The action of the user's own combiner."
    return Committee(name, description, has_temperature=False, function=function, action_kinds=Method.action_kinds)


PAPER_BASELINES = [
    Committee("majority_vote", "Each member votes for one action, and the most votes win.", has_temperature=False),
    Committee("rank_vote", "Each member ranks the actions, and the highest sum of ranks wins.", has_temperature=False),
    Committee("aggregation", "The action to which the members give the most probability in all."),
    Committee("boltzmann_add", "An action drawn from the mean of the members' probabilities."),
    Committee("boltzmann_multiply", "An action drawn from the product of the members' probabilities."),
]
COMMITTEES = [
    *PAPER_BASELINES,
    Committee("sampled_vote", "Each member draws an action by its own probabilities, and the commonest wins."),
    Committee("average_probability", "Another name for boltzmann_add.", combiner="boltzmann_add"),
    Committee("boltzmann_average", "An action drawn from the softmax of the members' mean probabilities."),
    # The mean of unlike gaits can be far worse than any of them, so validation may well reject these two.
    Committee("mean_action", "The mean of the members' actions.", has_temperature=False, action_kinds=["box"]),
    Committee("median_action", "The median of the members' actions.", has_temperature=False, action_kinds=["box"]),
]
