"""Controls that switch without looking at the state, to show what switching alone is worth."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from llmens.core.settings import Count
from llmens.experience.names import SHUFFLED, shuffled_control
from llmens.methods.llm_ens import LlmEns
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.search import Search
from llmens.methods.settings import Evaluation
from llmens.methods.tables import AssignedSpec, TableSpec, best_on_named_situations
from llmens.policies.episode import Episode
from llmens.policies.selectors import Decision, due_rows
from llmens.policies.spec import PolicySpec, Resources


class ChanceSelector(NamedTuple):
    """Every K steps, draw one of `actors` with the given weights."""

    actors: Sequence[int]
    weights: Sequence[float]
    interval: int

    def initial_state(self, rng: Generator) -> Generator:
        return rng

    def select(self, batch: Sequence[Episode], states: Sequence[Generator]) -> dict[int, Decision[Generator]]:
        shares = np.array(self.weights) / sum(self.weights)
        return {
            row: Decision(self.actors[states[row].choice(len(shares), p=shares)], states[row])
            for row in due_rows(batch, self.interval)
        }


class RandomSwitchSpec(PolicySpec):
    rule: Literal["random_switch"] = "random_switch"
    interval: Count

    deployable = False

    def selector(self, resources: Resources) -> ChanceSelector:
        return ChanceSelector(range(len(self.actors)), [1] * len(self.actors), self.interval)


class ShuffledSpec(AssignedSpec):
    rule: Literal["shuffled"] = "shuffled"
    shares: list[float]
    """How often each situation is drawn."""

    deployable = False

    def selector(self, resources: Resources) -> ChanceSelector:
        return ChanceSelector(self.table, self.shares, self.interval)


class RandomSwitch(Method):
    name, role = "random_switch", "control"
    description = "A member drawn at random every K steps."

    def fit(self, context: FitContext) -> FitResult:
        epsilon, interval = context.settings.evaluate.epsilon, context.settings.interval
        return FitResult({self.name: RandomSwitchSpec(actors=context.ranking, epsilon=epsilon, interval=interval)})


class ShuffledLabels(Method):
    name, role = SHUFFLED, "control"
    description = "The same switching, with situations drawn at random instead of read from the state."

    def fit(self, context: FitContext) -> FitResult:
        """Every table gets its own control. The bare name stands for that of the best table on named situations."""
        specs = {
            shuffled_control(name): ShuffledSpec(
                actors=spec.actors,
                epsilon=spec.epsilon,
                interval=spec.interval,
                table=spec.table,
                shares=context.profile.audits[spec.labeller].shares,
            )
            for name, spec in context.ensembles.items()
            if isinstance(spec, TableSpec)
        }
        if best := specs.get(shuffled_control(str(best_on_named_situations(context)))):
            specs[SHUFFLED] = best
        return FitResult(specs)

    def names(self, settings: Evaluation) -> list[str]:
        tables = [name for method in (LlmEns(), Search()) for name in method.names(settings)]
        return [SHUFFLED, *map(shuffled_control, tables)]
