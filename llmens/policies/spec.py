"""A way of playing with a pool, as data. Every method is one of these."""

from collections.abc import Iterable, Sequence
from typing import Literal

from llmens.core.settings import Count, Name, Positive, Settings, Share


class Actor(Settings):
    """Who can be given the controls: a member, a committee, or chance."""

    kind: Literal["member", "committee", "random"]
    name: str
    temperature: Positive | None = None
    """The Boltzmann temperature. A member that has one samples its actions; without one it is greedy."""
    members: list[str] = []
    """Of a committee that is not the whole pool."""


def consulted(actors: Sequence[Actor], pool: Iterable[str]) -> list[str]:
    """The members that these actors need, in the pool's order. Committees that act together have the same members."""
    committee = next((actor for actor in actors if actor.kind == "committee"), None)
    needed = committee.members if committee else [actor.name for actor in actors if actor.kind == "member"]
    return [name for name in pool if name in needed or (committee and not needed)]


class RewardMemory(Settings):
    """The profiled R with the weight behind each cell, [situation][actor]. Weight 0 marks a missing cell."""

    mean: list[list[float]]
    weight: list[list[float]]


class PolicySpec(Settings):
    actors: list[Actor]
    """The first acts when there is no labeller or no label."""
    epsilon: Share = 0.0
    rule: Literal["fixed", "table", "online", "gate", "random_switch", "shuffled", "lookahead", "trained_longer"] = (
        "fixed"
    )
    interval: Count = 30
    labeller: str | None = None
    """Under the rule `gate` its labels are only logged."""
    table: list[int] = []
    """For each situation, an index into `actors`."""
    memory: RewardMemory | None = None
    """For the rule `online`."""
    shares: list[float] = []
    """For the rule `shuffled`: how often each situation is drawn."""
    life_cost: float = 0.0
    """For the rule `lookahead`: the points that a lost life takes off a trial."""
    weights: Name | None = None
    """For the rules `gate` and `trained_longer`: what they learnt, among the files of `evaluate`."""

    @property
    def key(self) -> str:
        """Equal for recipes that play alike."""
        return self.simplest().model_dump_json()

    @property
    def switches(self) -> bool:
        if self.rule in ("table", "shuffled"):
            return len(set(self.table)) > 1
        return self.rule not in ("fixed", "trained_longer")

    def simplest(self) -> "PolicySpec":
        """The same play with nothing that it does not need: no idle actor, and no labeller if it never switches."""
        if self.rule not in ("table", "shuffled"):
            return self
        if not self.switches:
            return PolicySpec(actors=[self.actors[self.table[0]]], epsilon=self.epsilon)
        kept = sorted({0, *self.table})
        changes = {
            "actors": [self.actors[actor] for actor in kept],
            "table": [kept.index(actor) for actor in self.table],
        }
        return self.model_copy(update=changes)
