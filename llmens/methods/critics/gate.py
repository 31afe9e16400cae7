"""The method `gate`: `fused` with a critic that may only take a member's proposal, and so picks who acts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from llmens.core.settings import Settings
from llmens.methods.critics.policy import GateSpec
from llmens.methods.critics.settings import CriticSettings, unused_settings
from llmens.methods.fused import CriticJob, Fused, Learnt
from llmens.methods.method import FitContext
from llmens.policies.combiners import Array
from llmens.policies.policy import Actor

if TYPE_CHECKING:
    from llmens.methods.critics.learning import CriticLearner

_EXPLAINING_LABELLERS = ("student", "rules", "cluster")
_EXPLAINED_STEPS = 50_000


class Trust(Settings):
    """Whom the gate chooses in one situation. Both lists have an entry for each member, the best one first."""

    situation: str
    steps: int
    shares: list[float]
    """The share of these steps in which the member acts."""
    advantages: list[float]
    """In those steps, how much more the gate expects of its action than of the best member's."""


class GateAccount(Settings):
    """The report's explanation of a gate, from its last steps of learning."""

    members: list[str]
    labeller: str | None
    reward_unit: float
    """The points of a typical reward, in which advantages are counted."""
    situations: list[Trust]


def trust_by_situation(values: Array, situations: NDArray[np.int64], names: Sequence[str]) -> list[Trust]:
    """Tabulate who acts, given the proposals' values as [steps, members] and each step's index into `names`."""
    acting, advantage = values.argmax(axis=1), values.max(axis=1) - values[:, 0]
    table = []
    for situation in np.unique(situations):
        here = situations == situation
        counts = np.bincount(acting[here], minlength=values.shape[1])
        totals = np.bincount(acting[here], advantage[here], minlength=values.shape[1])
        table.append(
            Trust(
                situation=names[situation],
                steps=int(counts.sum()),
                shares=(counts / counts.sum()).tolist(),
                advantages=(totals / np.maximum(counts, 1)).tolist(),
            )
        )
    return table


class GateJob(CriticJob):
    def _result(self, learner: "CriticLearner") -> Learnt:
        import torch

        from llmens.methods.critics.discrete import GateCritic
        from llmens.methods.critics.learning import latest

        critic, labeller, counters = learner.selector.critic, learner.selector.labeller, learner.state.counters
        assert isinstance(critic, GateCritic)
        segments = latest(learner.state.replay, _EXPLAINED_STEPS)
        values = [critic.member_values(torch.from_numpy(one.features).float(), one.proposals) for one in segments]
        situations = np.concatenate([segment.situations for segment in segments])
        names = [*(situation.name for situation in labeller.situations), "(no label)"] if labeller else ["(any)"]
        account = GateAccount(
            members=self.spec.members,
            labeller=self.spec.labeller_name,
            reward_unit=counters.reward_unit,
            situations=trust_by_situation(np.concatenate(values) * counters.value_unit, situations, names),
        )
        return Learnt(details={"gate": account})


class Gate(Fused):
    name = "gate"
    description = "At every step, the member whose proposed action a learnt critic values most."
    opt_in = ("gate",)
    action_kinds = ("discrete",)

    def _settings(self, context: FitContext) -> CriticSettings:
        return context.settings.search.gate

    def _notices(self, context: FitContext) -> list[str]:
        unused = unused_settings(context.settings.search.gate, "gate")
        return [f"`search.gate.{key}` has no effect. Remove it." for key in unused]

    def _members(self, context: FitContext, settings: CriticSettings) -> list[Actor]:
        return context.ranking[: settings.members] if len(context.ranking) > 1 and context.env.actions > 1 else []

    def _job(self, context: FitContext, members: list[Actor], spec: dict[str, Any], **fields: Any) -> GateJob:
        labeller = next((name for name in _EXPLAINING_LABELLERS if name in context.profile.audits), None)
        gate = GateSpec(actors=members, interval=context.settings.interval, labeller=labeller, **spec)
        return GateJob(spec=gate, **fields)
