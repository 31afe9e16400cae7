"""Successive halving (Karnin, Koren and Somekh, 2013), by which checkpoints, tables and policies all race."""

import bisect
import math
from collections.abc import Hashable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from llmens.core.objective import RETURN, Objective
from llmens.core.statistics import lead_z_score
from llmens.experience.jobs import RolloutStats

Candidate = TypeVar("Candidate", bound=Hashable, contravariant=True)
Entrant = TypeVar("Entrant", bound=Hashable)

_FIRST_ROUND = 10
_HOPELESS = 2.33  # standard errors, which is 1% one-sided
_ROUNDING = 1e-9  # scores that differ by less than this share of their size are equal


class Contest(Protocol[Candidate]):
    """Candidates that play the same consecutive seeds."""

    def played(self, candidate: Candidate) -> RolloutStats: ...

    def cost(self, candidates: Sequence[Candidate], episodes: int) -> float:
        """Estimate the steps that `play` would take."""

    def play(self, candidates: Sequence[Candidate], episodes: int) -> float:
        """Bring each to so many episodes, as far as steps are left, and return the steps that it took."""


def successive_halving(
    contest: Contest[Entrant],
    candidates: Sequence[Entrant],
    steps: float,
    most: int,
    survivors: int = 1,
    objective: Objective = RETURN,
) -> list[Entrant]:
    """Race for about so many steps and at most `most` episodes each. Return the candidates, the best first.

    The rounds share the steps equally, and each drops the worse half. Within a round the episodes double, and a
    candidate that is far behind the leader stops at once. Ties keep their order. If the steps cannot pay for one
    episode each, the last candidates play none. Those that break a limit come after those that keep it.
    """
    first = max(_FIRST_ROUND, objective.fewest_episodes)
    most = most if objective.share == 1 else max(most, 2 * first)
    new = [one for one in candidates if not contest.played(one).scores]
    dropped = new[bisect.bisect(range(1, len(new) + 1), steps, key=lambda size: contest.cost(new[:size], 1)) :]
    alive, episodes = [one for one in candidates if one not in dropped], 0
    while len(alive) > survivors or (alive and not episodes):
        rounds = max(math.ceil(math.log2(len(alive) / survivors)), 1)
        quota = range(1, max(most >> (rounds - 1), min(first, most)) + 1)
        goal = max(bisect.bisect(quota, steps / rounds, key=lambda count: contest.cost(alive, count)), episodes, 1)
        kept = max(math.ceil(len(alive) / 2), survivors)
        while True:
            episodes = min(max(2 * episodes, first), goal)
            steps -= contest.play(alive, episodes)
            played = {one: contest.played(one) for one in candidates}
            scores = {one: objective.terms(stats.scores).tolist() for one, stats in played.items()}
            order = [one for one in _best_first(scores) if one in alive]
            order.sort(key=lambda one: objective.excess(played[one].measures) if scores[one] else math.inf)
            safe = survivors + (episodes < goal and episodes < 2 * _FIRST_ROUND)  # the leader may have rare falls
            exposed = [] if objective.limits else order[safe:]  # the leader may yet turn out to break one
            hopeless = [one for one in exposed if _is_hopeless(scores[one], scores[order[0]], objective)]
            alive, dropped = [one for one in order if one not in hopeless], hopeless + dropped
            if episodes == goal or len(alive) <= kept:
                break
        alive, dropped = alive[:kept], alive[kept:] + dropped
    return alive + dropped


def _best_first(scores: dict[Entrant, list[float]]) -> list[Entrant]:
    """Order by the mean score less each seed's effect, fitted by least squares. So every episode counts, and fairly."""
    if not (played := [one for one in scores if scores[one]]):
        return list(scores)
    table = np.full((len(played), max(map(len, scores.values()))), np.nan)
    for row, one in zip(table, played, strict=True):
        row[: len(scores[one])] = scores[one]
    has_played = ~np.isnan(table)
    equations = np.diag(has_played.sum(axis=0)) - (has_played.T / has_played.sum(axis=1)) @ has_played
    residuals = np.nansum(table.T - np.nanmean(table, axis=1), axis=1)
    means = np.nanmean(table - np.linalg.lstsq(equations, residuals, rcond=_ROUNDING)[0], axis=1)
    unit = _ROUNDING * np.nanmax(np.abs(table)) or 1.0
    order = np.argsort(np.round((means.max() - means) / unit), kind="stable")
    return [*(played[row] for row in order), *(one for one in scores if not scores[one])]


def _is_hopeless(ours: Sequence[float], leaders: Sequence[float], objective: Objective) -> bool:
    shared = min(len(ours), len(leaders))
    is_telling = shared >= max(objective.fewest_episodes, 3)
    return is_telling and lead_z_score(np.subtract(leaders[:shared], ours[:shared])) > _HOPELESS
