"""Search for a situation-to-actor table by whole-episode score: the cross-entropy method, then a race."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from llmens.policies.selectors import Table

PlayTables = Callable[[Iterable[tuple[Table, int]]], Iterator[tuple[int, float, int]]]
"""Plays (table, trial) pairs, where equal trials share a seed. Yields (position, score, steps) in any order."""

_GENERATIONS = 8
_GROUP = 6  # tables that play one seed, and are judged against each other
_MAX_GROUPS = 40
_ELITE_SHARE = 0.25
_LEARNING_RATE = 0.6
_RACE_SHARE = 0.35
_FINALISTS = 8
_MAX_RACE_TRIALS = 60
MIN_EPISODES = _GROUP + 2
"""One generation and a race of two, which are played however small the budget is."""


class TableSearch:
    """Actors come best first, and the search starts from actor 0 everywhere.

    The generations stop early enough to leave the race its episodes. Once the budget is spent, no episode starts but
    those of the first generation's first seed, and of one seed in each round of the race.
    """

    def __init__(self, play: PlayTables, budget_steps: int, episode_steps: float, rng: np.random.Generator) -> None:
        self._play = play
        self._budget = budget_steps
        self._episode_steps = episode_steps
        self._rng = rng
        self._trials = itertools.count()
        self.steps = 0

    def run(self, situations: int, actors: int, intervals: Sequence[int]) -> Table:
        prior = 1 / np.arange(1, actors + 1)
        shares = [prior / prior.sum()] * situations + [np.full(len(intervals), 1 / len(intervals))]
        candidates = [Table((0,) * situations, intervals[0])]
        for generation in range(_GENERATIONS):
            limit = self._budget - min(_RACE_SHARE * self._budget, self._race_steps(_FINALISTS))
            if generation and self.steps + _GROUP * self._episode_steps > limit:
                break
            allowance = (self._budget * (1 - _RACE_SHARE) - self.steps) / (_GENERATIONS - generation)
            groups = int(np.clip(allowance / self._episode_steps / _GROUP, 1, _MAX_GROUPS))
            genes = np.array([self._rng.choice(len(share), groups * _GROUP, p=share) for share in shares]).T
            tables = [_table(row, intervals) for row in genes]
            scores = self._scores([tables[start : start + _GROUP] for start in range(0, len(tables), _GROUP)], limit)
            merit = (scores - scores.mean(axis=1, keepdims=True)).ravel()
            elite = np.argsort(-merit, kind="stable")[: max(2, int(len(merit) * _ELITE_SHARE))]
            for gene, share in enumerate(shares):
                observed = np.bincount(genes[elite, gene], minlength=len(share)) / len(elite)
                shares[gene] = share + _LEARNING_RATE * (observed - share)
            commonest = [table for table, _ in Counter(tables[row] for row in elite).most_common(3)]
            candidates = [_table([share.argmax() for share in shares], intervals), *commonest, *candidates]
        left = max(self._budget - self.steps, _RACE_SHARE * self._budget)  # episodes may have run longer than expected
        finalists = max((count for count in range(2, _FINALISTS + 1) if self._race_steps(count) <= left), default=2)
        return self._race(list(dict.fromkeys(candidates))[:finalists])

    def _race_steps(self, finalists: int) -> float:
        """Estimate the steps of a race that plays one seed in each round."""
        return finalists * self._episode_steps + self._race_steps((finalists + 1) // 2) if finalists > 1 else 0.0

    def _race(self, tables: list[Table]) -> Table:
        """Successive halving on shared seeds."""
        totals = dict.fromkeys(tables, 0.0)
        while len(tables) > 1:
            allowance = (self._budget - self.steps) / np.ceil(np.log2(len(tables)))
            trials = int(np.clip(allowance / self._episode_steps / len(tables), 1, _MAX_RACE_TRIALS))
            for table, total in zip(tables, self._scores([tables] * trials, self._budget).sum(axis=0), strict=True):
                totals[table] += total
            tables = sorted(tables, key=lambda table: -totals[table])[: (len(tables) + 1) // 2]
        return tables[0]

    def _scores(self, groups: Sequence[Sequence[Table]], limit: float) -> NDArray[np.float64]:
        """Return scores as [groups, tables]. The first group always plays, the others until `limit` steps are spent."""
        pairs = ((table, trial) for group, trial in zip(groups, self._trials, strict=False) for table in group)
        first = itertools.islice(pairs, len(groups[0]))
        others = itertools.takewhile(lambda _: self.steps < limit, pairs)
        scores = np.full((len(groups), len(groups[0])), np.nan)
        lengths = []
        for position, score, steps in self._play(itertools.chain(first, others)):
            scores.flat[position] = score
            self.steps += steps
            lengths.append(steps)
        if lengths:
            self._episode_steps = float(np.mean(lengths))
        return np.asarray(scores[~np.isnan(scores).any(axis=1)])


def _table(genes: Iterable[int | np.integer], intervals: Sequence[int]) -> Table:
    *actors, interval = map(int, genes)
    return Table(tuple(actors), intervals[interval if len(set(actors)) > 1 else 0])
