"""Switching by table: every K steps the state is labelled, and the situation's actor takes over."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from llmens.core.settings import Count
from llmens.experience.names import shuffled_control, switching_method
from llmens.methods.method import FitContext, Method
from llmens.methods.settings import Evaluation
from llmens.policies.episode import Episode
from llmens.policies.selectors import Decision, label_rows
from llmens.policies.spec import FixedSpec, PolicySpec, Resources
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.registry import has_named_situations

_SITUATIONS_IN_WORDS = 8


class Table(NamedTuple):
    actors: tuple[int, ...]
    """The index of the actor for each situation."""
    interval: int


class TableSelector(NamedTuple):
    """Each episode's state is the table that it plays, so a search can play many tables in one batch."""

    labeller: Labeller
    table: Table

    def initial_state(self, rng: np.random.Generator) -> Table:
        return self.table

    def select(self, batch: Sequence[Episode], states: Sequence[Table]) -> dict[int, Decision[Table]]:
        due = [row for row, episode in enumerate(batch) if episode.step % states[row].interval == 0]
        decisions = {}
        for row, taken in label_rows(self.labeller, batch, due).items():
            table, situation = states[row], taken.label.situation
            decisions[row] = Decision(0 if situation is None else table.actors[situation], table, taken)
        return decisions


class AssignedSpec(PolicySpec):
    """The base of specs that assign an actor to each situation."""

    interval: Count
    table: list[int]
    """For each situation, an index into `actors`."""

    def simplest(self) -> PolicySpec:
        if not self.table or set(self.table) - set(range(len(self.actors))):
            raise ValueError("its table names an actor that it does not have")
        if not self.switches:
            return FixedSpec(actors=[self.actors[self.table[0]]], epsilon=self.epsilon)
        kept = sorted({0, *self.table})
        actors, table = [self.actors[actor] for actor in kept], [kept.index(actor) for actor in self.table]
        return self.model_copy(update={"actors": actors, "table": table})

    @property
    def switches(self) -> bool:
        return len(set(self.table)) > 1


class TableSpec(AssignedSpec):
    rule: Literal["table"] = "table"
    labeller: str

    def selector(self, resources: Resources) -> TableSelector:
        labeller = resources.labeller(self.labeller)
        if len(self.table) != (count := len(labeller.situations)) or set(self.table) - set(range(len(self.actors))):
            raise ValueError(f"its table does not name one of its actors for each of the labeller's {count} situations")
        return TableSelector(labeller, Table(tuple(self.table), self.interval))

    def describe(self, situations: Mapping[int, str]) -> str:
        opening = labelling_in_words(self.labeller, self.interval)
        if len(self.table) > _SITUATIONS_IN_WORDS:
            return (
                f"{opening}, one of {len(self.table)}, and one of {len(set(self.table))} actors takes over, "
                'as index.html shows under "Who is best in which situation".'
            )
        duties: dict[str, list[str]] = {}
        for situation, actor in enumerate(self.table):
            duties.setdefault(self.actors[actor].in_words, []).append(f'"{situations.get(situation, situation)}"')
        return f"{opening}: {'; '.join(f'{actor} acts in ' + ', '.join(own) for actor, own in duties.items())}."


class SwitchingMethod(Method):
    """The base of methods that have one policy for each labeller."""

    role = "ensemble"

    def names(self, settings: Evaluation) -> list[str]:
        return [switching_method(self.name, labeller) for labeller in settings.labellers]

    def controls(self, name: str) -> list[str]:
        on_clusters = switching_method(self.name, "cluster")
        return [on_clusters] * (name != on_clusters) + [shuffled_control(name)]

    def wanted_labellers(self, context: FitContext) -> dict[str, str]:
        """Map each wanted name to its labeller. One whose model failed the exam has no audit, and is left out."""
        labellers = {switching_method(self.name, labeller): labeller for labeller in context.profile.audits}
        return {name: labeller for name, labeller in labellers.items() if name in context.wanted}


def labelling_in_words(labeller: str, interval: int) -> str:
    every = "At every step" if interval == 1 else f"Every {interval} steps"
    return f'{every} the labeller "{labeller}" names the situation'


def best_on_named_situations(context: FitContext) -> str | None:
    """Name the ensemble that is held against the controls: the best table on named situations, if there is a table."""
    named = {  # the gate's labels only explain it, so its export has no labeller
        name: spec
        for name, spec in context.ensembles.items()
        if spec.for_export().labeller_name or isinstance(spec, TableSpec)
        if has_named_situations(str(spec.labeller_name))
    }
    candidates = {name: spec for name, spec in named.items() if isinstance(spec, TableSpec)} or named
    means = context.validation.means(candidates)
    return max(candidates, key=lambda name: (means.get(name, -np.inf), candidates[name].switches), default=None)
