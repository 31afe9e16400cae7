"""The method `gate`: a critic on the members' features, learnt in play, picks who acts at every step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llmens.core.settings import Settings
from llmens.experience.collector import Collector
from llmens.experience.names import LEARNING_CONTROLS
from llmens.methods.critics.policy import CriticJob, GateSpec, critic_obstacle, weights_name
from llmens.methods.method import FitContext, FitResult, Method
from llmens.policies.combiners import Array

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


class LearntGate(Settings):
    gate: GateAccount


class GateJob(CriticJob[LearntGate]):
    spec: GateSpec

    result_type = LearntGate

    def run(self, collector: Collector) -> LearntGate:
        import torch

        from llmens.methods.critics.discrete import GateCritic
        from llmens.methods.critics.learning import CriticLearner, latest

        spec, learner = self.spec, CriticLearner(self, collector)
        learner.learn()

        critic, labeller, counters = learner.selector.critic, learner.selector.labeller, learner.state.counters
        assert isinstance(critic, GateCritic)
        segments = latest(learner.state.replay, _EXPLAINED_STEPS)
        values = [critic.member_values(torch.from_numpy(one.features).float(), one.proposals) for one in segments]
        situations = np.concatenate([segment.situations for segment in segments])
        names = [*(situation.name for situation in labeller.situations), "(no label)"] if labeller else ["(any)"]
        account = GateAccount(
            members=spec.members,
            labeller=spec.labeller,
            reward_unit=counters.reward_unit,
            situations=trust_by_situation(np.concatenate(values) * counters.value_unit, situations, names),
        )
        return LearntGate(gate=account)


class Gate(Method):
    name, role = "gate", "ensemble"
    description = "At every step, the member whose proposed action a learnt critic values most."
    opt_in = ("gate",)
    action_kinds = ("discrete",)
    learns = True

    def fit(self, context: FitContext) -> FitResult:
        settings, env = context.settings, context.env
        actors = context.ranking[: settings.search.gate.members]
        if len(actors) < 2 or env.actions < 2:  # there is nothing to choose
            return FitResult()
        if obstacle := critic_obstacle(context, actors):
            return FitResult(notices=[f"`gate` is skipped: {obstacle}."])
        if not context.learning_steps:
            context.budget.skipped.append(self.name)
            return FitResult()
        spec = GateSpec(
            actors=actors,
            epsilon=settings.evaluate.epsilon,
            interval=settings.interval,
            labeller=next((name for name in _EXPLAINING_LABELLERS if name in context.profile.audits), None),
            weights=weights_name(context, self.name),
        )
        return FitResult({self.name: spec}, [GateJob.of(self, spec, settings.search.gate, context)])

    def controls(self, name: str) -> list[str]:
        return list(LEARNING_CONTROLS)
