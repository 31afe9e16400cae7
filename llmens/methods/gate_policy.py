"""How a gate plays: at every step each member proposes an action, and a critic says whose proposal is best."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from llmens.agents.pool import MemberOutputs, Pool
from llmens.core.settings import Count, Name
from llmens.policies.episode import Episode
from llmens.policies.selectors import Decision, State, due_rows, label_rows
from llmens.policies.spec import PolicySpec, Resources
from llmens.situations.labeller import Labeller


class GateMembers(NamedTuple):
    """The members among which a gate chooses, and the labeller whose labels explain its choices."""

    pool: Pool
    names: list[str]
    labeller: Labeller | None
    interval: int

    def forward(self, batch: Sequence[Episode]) -> MemberOutputs:
        return self.pool.forward(self.names, batch)

    def decisions(
        self,
        batch: Sequence[Episode],
        states: Sequence[State],
        outputs: MemberOutputs,
        chosen: Sequence[int],
        extras: Sequence[Any] = (),
    ) -> dict[int, Decision[State]]:
        """Let the chosen member act in each row, and label the rows that are due."""
        labels = label_rows(self.labeller, batch, due_rows(batch, self.interval)) if self.labeller else {}
        return {
            row: Decision(member, states[row], labels.get(row), outputs.preferences[row, member], extra)
            for row, (member, extra) in enumerate(zip_longest(chosen, extras))
        }


class GateSelector(NamedTuple):
    members: GateMembers
    choose: Callable[[MemberOutputs], list[int]]

    def initial_state(self, rng: np.random.Generator) -> None:
        return None

    def select(self, batch: Sequence[Episode], states: Sequence[None]) -> dict[int, Decision[None]]:
        outputs = self.members.forward(batch)
        return self.members.decisions(batch, states, outputs, self.choose(outputs))


class GateSpec(PolicySpec):
    rule: Literal["gate"] = "gate"
    interval: Count
    labeller: str | None = None
    """The gate does not read its labels. They are logged, and explain the gate in the report."""
    weights: Name

    def members(self, resources: Resources) -> GateMembers:
        labeller = resources.labeller(self.labeller) if self.labeller else None
        return GateMembers(resources.pool, [actor.name for actor in self.actors], labeller, self.interval)

    def selector(self, resources: Resources) -> GateSelector:
        from llmens.methods.critic import GateNetwork

        network, members = GateNetwork.load(resources.weights(self.weights)), self.members(resources)
        network.check_fits(members.pool, members.names)
        return GateSelector(members, network.choose)

    def for_export(self) -> PolicySpec:
        """Drop the labeller, which might need RAM or rendering."""
        return self.model_copy(update={"labeller": None})

    def describe(self, situations: Mapping[int, str]) -> str:
        return (
            f"At every step each of {len(self.actors)} members proposes an action, and a gate that "
            'reads their features picks one, as index.html shows under "Whom the gate trusts, and why".'
        )
