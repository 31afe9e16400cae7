"""Simulated scores for `selection_errors.py`. This imports nothing of llmens, so that any version can play them.

Every policy has a true mean, in standard deviations of one episode's score. That of the best member is 0.
"""

import math
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Scores = NDArray[np.float64]

MEMBERS = {"a": -0.6, "b": 0.0, "c": -1.0, "d": -0.3}
_SEEDS = 600


def normal(own: Generator, shared: Generator, is_ensemble: bool) -> Scores:
    return own.normal(0, 1, _SEEDS)


def skewed(own: Generator, shared: Generator, is_ensemble: bool) -> Scores:
    """Lognormal, with skewness 6."""
    return (own.lognormal(0, 1, _SEEDS) - math.exp(0.5)) / math.sqrt(math.e * (math.e - 1))


def hard_episodes(own: Generator, shared: Generator, is_ensemble: bool) -> Scores:
    """One seed in ten is hard for every policy, which makes three quarters of the variance."""
    return own.normal(0, 0.5, _SEEDS) - math.sqrt(0.75) * ((shared.random(_SEEDS) < 0.1) - 0.1) / 0.3


def rare_falls(own: Generator, shared: Generator, is_ensemble: bool) -> Scores:
    """One episode in 20 loses 20 times the spread of the others, as a walker's fall does."""
    return (own.normal(1, 1, _SEEDS) - 20 * (own.random(_SEEDS) < 0.05)) / math.sqrt(20)


def only_ensembles_fall(own: Generator, shared: Generator, is_ensemble: bool) -> Scores:
    """An ensemble of the same mean as a member then wins most episodes."""
    return rare_falls(own, shared, True) if is_ensemble else own.normal(0, 1, _SEEDS) / math.sqrt(20)


KINDS = {kind.__name__: kind for kind in (normal, skewed, hard_episodes, rare_falls, only_ensembles_fall)}

POOLS: dict[str, Callable[[str, Generator], float]] = {  # the true mean of an ensemble, from its name
    "no_gain": lambda name, rng: 0.0,  # here the members are equal too
    "all_worse": lambda name, rng: rng.uniform(-0.6, -0.1),
    "vote_gains": lambda name, rng: 0.3 if name == "rank_vote" else rng.uniform(-1, 0),
    "learner_gains": lambda name, rng: 0.3 if name == "fused" else rng.uniform(-1, 0),
    "mixed": lambda name, rng: rng.normal(-0.2, 0.4),
}


class World:
    """One run's scores. They depend only on the run, the policy, the phase and the index of the episode."""

    def __init__(self, kind: str, pool: str, run: int) -> None:
        self._kind, self._pool, self._run = kind, pool, run
        self._scores = cache(self._draw)

    def mean(self, spec: Any) -> float:
        """Randomness that is added to a member costs it 0.3."""
        name, actor = _name(spec), spec.actors[0]
        if actor.kind == "random":
            return -3.0
        if _is_ensemble(spec):
            return POOLS[self._pool](name, self._rng("mean", name))
        return 0.0 if self._pool == "no_gain" else MEMBERS[actor.name] - 0.3 * (name != actor.name)

    def scores(self, spec: Any, phase: str, first: int, count: int) -> list[float]:
        noise = self._scores(_name(spec), _is_ensemble(spec), phase)
        assert first + count <= _SEEDS
        return (self.mean(spec) + noise[first : first + count]).tolist()

    def _draw(self, name: str, is_ensemble: bool, phase: str) -> Scores:
        return KINDS[self._kind](self._rng(phase, name), self._rng(phase), is_ensemble)

    def _rng(self, *names: str) -> Generator:
        return np.random.default_rng([self._run, *(zlib.crc32(one.encode()) for one in (self._pool, *names))])


def _is_ensemble(spec: Any) -> bool:
    return bool(spec.rule != "fixed" or spec.actors[0].kind == "committee")


def _name(spec: Any) -> str:
    if spec.rule != "fixed":
        return str(spec.actors[-1].name if spec.rule.startswith("fused") else spec.rule)
    actor = spec.actors[0]
    return "@".join(str(one) for one in (actor.name, actor.temperature, spec.epsilon, *actor.members) if one)
