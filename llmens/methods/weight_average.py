"""One network whose weights are the mean of several checkpoints of one run (Izmailov and others, 2018)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from llmens.agents.agent import FileMember
from llmens.agents.pool import Pool
from llmens.methods.committees import SIZES
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.settings import Evaluation
from llmens.policies.policy import Actor, Policy
from llmens.policies.spec import FixedSpec, PolicySpec, Resources

if TYPE_CHECKING:  # planning imports this module, and must not wait for torch
    from llmens.agents.checkpoint import Checkpoint

NAME = "weight_average"


def average(checkpoints: Sequence["Checkpoint"]) -> "Checkpoint":
    """Average checkpoints that have the same layers, and take all else from the first.

    A layer that normalises observations gets the mean of their means and of their standard deviations, to go with the
    mean of the weights that were trained behind them. Whole numbers are indices, and are not averaged.
    """
    first, weights = checkpoints[0], {}
    for name, array in first.weights.items():
        arrays = [one.weights[name] for one in checkpoints]
        weights[name] = np.mean(arrays, 0, np.float64).astype(array.dtype) if array.dtype.kind == "f" else array
    return replace(first, weights=weights, record=None)


class WeightAverageSpec(PolicySpec):
    """Its one actor is no member of the pool, but is made from `members` when the policy is built."""

    rule: Literal["weight_average"] = "weight_average"
    members: Annotated[list[str], Field(min_length=2)]

    def build(self, resources: Resources) -> Policy:
        from llmens.agents.networks import NetworkAgent

        agents = [resources.pool.agents[name] for name in self.members]
        checkpoint = average([agent.checkpoint for agent in agents if isinstance(agent, NetworkAgent)])
        pool = Pool({NAME: NetworkAgent(checkpoint, resources.device)}, resources.pool.env)
        return Policy(pool, self.actors, self.epsilon)

    def describe(self, situations: Mapping[int, str]) -> str:
        return f"Every action comes from one network, whose weights are the mean of those of {', '.join(self.members)}."

    def needs(self, pool: Sequence[str]) -> list[str]:
        return [name for name in pool if name in self.members]

    def for_export(self) -> PolicySpec:
        """An export holds the averaged network as its only member."""
        return FixedSpec(actors=self.actors, epsilon=self.epsilon)

    @property
    def switches(self) -> bool:
        return False


class WeightAverage(Method):
    name, role = NAME, "ensemble"
    description = "One network with the mean weights of the best few checkpoints of one run."

    def fit(self, context: FitContext) -> FitResult:
        """Take the run whose best checkpoint ranks highest. Validation episodes choose how many are averaged."""
        ranking = [member.name for member in context.ranking]
        runs = [[name for name in ranking if name in run] for run in context.profile.runs]
        run = min((run for run in runs if len(run) > 1), key=lambda run: ranking.index(run[0]), default=None)
        if run is None:
            return FitResult()
        actors, epsilon = [Actor(kind="member", name=NAME)], context.settings.evaluate.epsilon
        variants = {
            f"{NAME}@{len(run[:size])}": WeightAverageSpec(actors=actors, epsilon=epsilon, members=run[:size])
            for size in (*SIZES, len(run))
        }
        return FitResult({NAME: variants[context.validation.ranking(variants)[0]]})

    def names(self, settings: Evaluation) -> list[str]:
        files = sum(isinstance(member, FileMember) for member in settings.members)
        return [NAME] if files > 1 or not settings.members else []
