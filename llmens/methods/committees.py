"""Committees: every member is asked at every step, and a combiner turns their preferences into one action."""

from collections.abc import Sequence
from dataclasses import dataclass

from llmens.envs.actions import ActionKind
from llmens.methods.method import FitContext, FitResult, Method, Role
from llmens.policies.policy import Actor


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
        ranked = context.validation.means(variants) if len(variants) > 1 else variants
        return FitResult({self.name: variants[next(iter(ranked))]})


def user_committee(name: str, function: str | None = None) -> Committee:
    description = "The action of the user's own combiner."
    return Committee(name, description, has_temperature=False, function=function, action_kinds=Method.action_kinds)


PAPER_BASELINES = [
    Committee("majority_vote", "The commonest of the members' greedy actions.", has_temperature=False),
    Committee("rank_vote", "The action with the highest sum of ranks.", has_temperature=False),
    Committee("aggregation", "The action with the highest sum of probabilities."),
    Committee("boltzmann_add", "An action drawn from the mean of the members' probabilities."),
    Committee("boltzmann_multiply", "An action drawn from the product of the members' probabilities."),
]
COMMITTEES = [
    *PAPER_BASELINES,
    Committee("sampled_vote", "The commonest of one action drawn by each member."),
    Committee("average_probability", "Another name for boltzmann_add.", combiner="boltzmann_add"),
    Committee("boltzmann_average", "An action drawn from the softmax of the members' mean probabilities."),
    Committee("mean_action", "The mean of the members' actions.", has_temperature=False, action_kinds=["box"]),
    Committee("median_action", "The median of the members' actions.", has_temperature=False, action_kinds=["box"]),
]
