"""The episodes that policies play on shared seeds, each only once, and races on them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from llmens.core.objective import RETURN, Measures, Objective
from llmens.core.seeding import HELD_OUT, Phase
from llmens.experience.budget import RACES, Bound, Budget
from llmens.experience.jobs import RolloutJob, RolloutStats
from llmens.experience.names import AGENT_PREFIX, parse_name
from llmens.policies.spec import PolicySpec, member_alone
from llmens.selection.halving import successive_halving

Specs = Mapping[str, PolicySpec]

USUAL_BLOCK = 40
"""The default of `evaluate.validate_episodes`."""
USUAL_BLOCKS = 2
"""The most blocks of episodes in which a method, or the ranking of the members, picks its best candidate."""
CHOOSING_BLOCKS = 4
_USUAL_CANDIDATES = 16  # among which the share of the races is split
_OVERRUN = 3  # episodes of a new policy may be so many times longer than those so far, or reach the time limit


def each_alone(members: Iterable[str], epsilon: float = 0.0) -> dict[str, PolicySpec]:
    """Return the policy of each member alone, by its name in the logs."""
    return {AGENT_PREFIX + name: member_alone(name, epsilon) for name in members}


class PairedEpisodes:
    """What each policy has played on the consecutive seeds of one phase. Equal specs play once.

    In the test they are logged under each of their names, and otherwise under the first.
    """

    def __init__(self, phase: Phase, time_limit: int | None = None, **job_fields: Any) -> None:
        self._phase, self._job_fields, self.time_limit = phase, job_fields, time_limit
        self._played: dict[str, RolloutStats] = defaultdict(RolloutStats)
        self._names: dict[str, str] = {}
        self.known_lengths: dict[str, float] = {}
        """The mean length of each policy's episodes, here or elsewhere, by its key."""
        self.usual_length = 0.0
        """If set, the length that is expected of a policy that has not played."""

    def of(self, spec: PolicySpec) -> RolloutStats:
        return self._played[self._key(spec)]

    def add(self, spec: PolicySpec, stats: RolloutStats) -> None:
        played = self._played[self._key(spec)] = self.of(spec).followed_by(stats)
        if played.lengths:
            self.known_lengths[spec.key] = float(np.mean(played.lengths))

    def length(self, spec: PolicySpec) -> float:
        """Estimate the steps of an episode. A policy that has not played counts as the longest that has."""
        return self.known_lengths.get(spec.key) or self.usual_length or max(self.known_lengths.values(), default=1)

    def cost(self, specs: Iterable[PolicySpec], episodes: int) -> float:
        distinct = {self._key(spec): spec for spec in specs}.values()
        return sum(max(episodes - len(self.of(spec).scores), 0) * self.length(spec) for spec in distinct)

    def play(self, specs: Specs, episodes: int | Mapping[str, int], budget: Budget, steps: float) -> None:
        """Play the episodes that are missing, within so many steps, which the policies share by their needs."""
        groups: dict[str, dict[str, int]] = defaultdict(dict)
        for name, spec in specs.items():
            groups[self._key(spec)][name] = episodes if isinstance(episodes, int) else episodes[name]
        limit, waiting = budget.spent + steps, list(groups.values())
        while waiting := [one for one in waiting if self.cost([specs[next(iter(one))]], max(one.values()))]:
            playing = [specs[next(iter(group))] for group in waiting]
            costs = np.array([self.cost([spec], max(one.values())) for spec, one in zip(playing, waiting, strict=True)])
            allowances = (limit - budget.spent) * costs / costs.sum()
            paid = [one for one in zip(playing, waiting, allowances, strict=True) if one[2] >= self.length(one[0])]
            results = budget.run([self._job(*one) for one in paid])
            for (spec, _, _), stats in zip(paid, results, strict=True):
                self.add(spec, stats)
            waiting = [group for (_, group, _), stats in zip(paid, results, strict=True) if stats.scores]

    def play_first(self, specs: Specs, budget: Budget, time_limit: int | None) -> tuple[float, Bound]:
        """Play one episode of each. Return their mean length, or a bound on it if the steps did not end them all."""
        steps = budget.left
        self.play(specs, 1, budget, steps)
        if all(lengths := [self.of(spec).lengths for spec in specs.values()]):
            return float(np.mean([own[0] for own in lengths])), "about"
        return (time_limit, "at most") if time_limit else (max(steps / len(specs), 1), "at least")

    def _job(self, spec: PolicySpec, wanted: Mapping[str, int], allowance: float) -> RolloutJob:
        first = len(self.of(spec).scores)
        (name, most), *others = sorted(wanted.items(), key=lambda item: -item[1])
        is_test = self._phase in HELD_OUT
        return RolloutJob(
            method=name if is_test else self._names.setdefault(spec.key, next(iter(wanted))),
            spec=spec if is_test and spec.calls_llm else spec.simplest(),
            allowance=None if math.isinf(allowance) else int(allowance),
            episode_steps=self.length(spec),
            phase=self._phase,
            episodes=most - first,
            first_episode=first,
            aliases={other: count - first for other, count in others if is_test and count > first},
            **self._job_fields,
        )

    def _key(self, spec: PolicySpec) -> str:
        """A table that never switches is its one actor. In the test live labels are still asked for, as its cost."""
        return spec.model_dump_json() if self._phase in HELD_OUT and spec.calls_llm else spec.key


@dataclass
class Validation:
    """Races of one pool or subset. A block is `block` episodes; if the user named it, races play whole blocks."""

    episodes: PairedEpisodes
    budget: Budget
    block: int | None = None
    subset: str = ""
    objective: Objective = RETURN
    _raced: float = field(default=0, init=False)

    def ranking(self, specs: Specs, blocks: int = USUAL_BLOCKS) -> list[str]:
        """Race the candidates, and return their names, the best first. Ties keep their order.

        The race gets a part of the races' share of the budget for each candidate that has not played yet.
        """
        new = {spec.key for spec in specs.values() if not self.episodes.of(spec).scores}
        share, before = RACES * self.budget.size, self.budget.spent
        ranking = self.race(specs, min(share * len(new) / _USUAL_CANDIDATES, max(share - self._raced, 0)), blocks)
        self._raced += self.budget.spent - before
        return ranking

    def race(self, specs: Specs, steps: float, blocks: int, survivors: int = 1) -> list[str]:
        """Race the candidates for about so many steps, and return their names, the best first."""
        names: dict[str, list[str]] = defaultdict(list)
        for name, spec in specs.items():
            names[spec.key].append(name)
        steps = self.budget.for_episodes(steps, named=self.block is not None)
        contest = _Race(self, {first: specs[first] for first, *_ in names.values()}, math.isinf(steps))
        ranking = successive_halving(
            contest, list(contest.specs), steps, blocks * (self.block or USUAL_BLOCK), survivors, self.objective
        )
        return [name for first in ranking for name in names[specs[first].key]]

    def means(self, specs: Specs) -> dict[str, float]:
        """Return the objective of each candidate that has played, the highest first. This plays nothing."""
        scores = {name: self.episodes.of(spec).scores for name, spec in specs.items()}
        means = {name: float(self.objective.terms(own).mean()) for name, own in scores.items() if own}
        return dict(sorted(means.items(), key=lambda item: -item[1]))

    def measures(self, specs: Specs) -> dict[str, Measures]:
        """Return the mean measures of each candidate that has played. One that an episode lacks counts as 0."""
        played = {name: own for name, spec in specs.items() if (own := self.episodes.of(spec).measures)}
        names = sorted({measure for own in played.values() for one in own for measure in one})
        return {
            name: {measure: float(np.mean([one.get(measure, 0.0) for one in own])) for measure in names}
            for name, own in played.items()
            if names != ["return"] or self.objective != RETURN
        }


@dataclass
class _Race:
    validation: Validation
    specs: Specs
    is_unlimited: bool

    def played(self, candidate: str) -> RolloutStats:
        return self.validation.episodes.of(self.specs[candidate])

    def cost(self, candidates: Sequence[str], episodes: int) -> float:
        return self.validation.episodes.cost([self.specs[name] for name in candidates], episodes)

    def play(self, candidates: Sequence[str], episodes: int) -> float:
        paired, budget, before = self.validation.episodes, self.validation.budget, self.validation.budget.spent
        steps = max(_OVERRUN * self.cost(candidates, episodes), len(candidates) * (paired.time_limit or 0))
        specs = {parse_name(name).in_subset(self.validation.subset): self.specs[name] for name in candidates}
        paired.play(specs, episodes, budget, budget.for_episodes(steps, named=self.is_unlimited))
        # A first episode may be longer than the policy's part of the steps. That must not rank the longest last.
        if unfinished := {name: spec for name, spec in specs.items() if not paired.of(spec).scores}:
            steps = len(unfinished) * (paired.time_limit or _OVERRUN * steps / len(candidates))
            paired.play(unfinished, 1, budget, budget.for_episodes(steps, named=self.is_unlimited))
        return budget.spent - before
