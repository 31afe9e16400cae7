"""A way of playing with a pool, as data. Every method is one of these."""

from typing import Literal

from llmens.config.strict import Settings


class Actor(Settings):
    """Who can be given the controls: a member, a committee of the whole pool, or chance."""

    kind: Literal["member", "committee", "random"]
    name: str
    temperature: float | None = None


class RewardMemory(Settings):
    """The profiled R with the weight behind each cell, [situation][actor]. Weight 0 marks a missing cell."""

    mean: list[list[float]]
    weight: list[list[float]]


class Recipe(Settings):
    actors: list[Actor]
    """The first acts when there is no labeller or no label."""
    epsilon: float = 0.0
    rule: Literal["fixed", "table", "online", "random_switch", "shuffled", "lookahead"] = "fixed"
    interval: int = 30
    labeller: str | None = None
    table: list[int] = []
    """For each situation, an index into `actors`."""
    memory: RewardMemory | None = None
    """For the rule `online`."""
    shares: list[float] = []
    """For the rule `shuffled`: how often each situation is drawn."""

    @property
    def switches(self) -> bool:
        return self.rule != "fixed" and (self.rule not in ("table", "shuffled") or len(set(self.table)) > 1)
