"""Tabular Q-learning (Watkins, 1989) on binned observations."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from llmens.core.errors import UserError
from llmens.core.files import Arrays
from llmens.core.settings import Count, Share
from llmens.envs.config import EnvInfo
from llmens.training.learner import ExploringSettings, Fraction, LearnerContext, NumEnvs
from llmens.training.transitions import Actions, Observations, Transitions, epsilon_greedy

if TYPE_CHECKING:
    from llmens.agents.layers import Layer

_MAX_TABLE_VALUES = 20_000_000
_WARM_UP_STEPS = 2000  # of random play, which only places the edges of the bins


class QLearningSettings(ExploringSettings):
    learner: Literal["q_learning"] = "q_learning"
    learning_rate: Fraction = 0.3
    games: NumEnvs = 4
    epsilon_end: Share = 0.2
    epsilon_share: Fraction = 0.6
    bins: Annotated[Count, Field(ge=2, le=1000)] = 6

    def build(self, context: LearnerContext) -> "QLearning":
        binning = fit_binning(context.env.space, context.random_play(_WARM_UP_STEPS), self.bins)
        return QLearning(self, binning, context.env.actions, context.rng)

    def check(self, env: EnvInfo, at_once: int) -> None:
        if env.kind != "vector":
            raise UserError(f"q_learning keeps a table, which cannot hold the images of {env.name}. Use dqn or pqn.")
        most = 1
        while most < self.bins and most_rows(env.space, most + 1) * env.actions <= _MAX_TABLE_VALUES:
            most += 1
        if most < self.bins:
            cure = f"Lower bins to {most}, or use dqn." if most > 1 else "Use dqn or pqn."
            raise UserError(
                f"with {self.bins} bins, q_learning's table for {env.name} could hold more than "
                f"{_MAX_TABLE_VALUES:,} values. {cure}"
            )


class Binning(NamedTuple):
    """An observation's row is the sum of `strides[i]` wherever its value `features[i]` exceeds `edges[i]`."""

    features: NDArray[np.int64]
    edges: NDArray[np.float64]
    strides: NDArray[np.int64]
    rows: int

    def rows_of(self, observations: NDArray[np.float64]) -> NDArray[np.int64]:
        return (observations[:, self.features] > self.edges) @ self.strides


def most_rows(space: dict[str, Any], bins: int) -> int:
    return math.prod(bins if choices is None else choices for choices in _variables(space))


def fit_binning(space: dict[str, Any], samples: NDArray[np.float64], bins: int) -> Binning:
    """Give each value of a discrete variable its own bin, and cut the others by the range of `samples`.

    Declared bounds are often infinite, or far wider than play ever goes.
    """
    features: list[int] = []
    edges: list[float] = []
    strides: list[int] = []
    feature, rows = 0, 1
    for choices in _variables(space):
        if choices is None:
            cuts = _edges(samples[:, feature], bins)
            features += [feature] * len(cuts)
            edges += cuts
            strides += [rows] * len(cuts)
            feature, rows = feature + 1, rows * (len(cuts) + 1)
        else:
            features += range(feature, feature + choices)
            edges += [0.5] * choices
            strides += range(0, rows * choices, rows)
            feature, rows = feature + choices, rows * choices
    return Binning(np.array(features, np.int64), np.array(edges, np.float64), np.array(strides, np.int64), rows)


def _variables(space: dict[str, Any]) -> Iterator[int | None]:
    """Yield, in flattened order, the number of choices of each one-hot variable, and None for each number."""
    match space["type"]:
        case "box":
            yield from [None] * math.prod(space["shape"])
        case "discrete" | "multi_discrete":
            yield from np.ravel(space["n"]).tolist()
        case _:
            for part in space["parts"]:
                yield from _variables(part[1] if space["type"] == "dict" else part)


def _edges(values: NDArray[np.float64], bins: int) -> list[float]:
    distinct = np.unique(values)
    if len(distinct) == 1:  # perhaps a flag that random play never raised
        return [float(distinct[0])]
    if len(distinct) <= bins:
        return list((distinct[:-1] + distinct[1:]) / 2)
    low, high = np.quantile(values, [0.01, 0.99])
    return list(np.linspace(low, high, bins + 1)[1:-1])


class QLearning:
    def __init__(self, settings: QLearningSettings, binning: Binning, actions: int, rng: np.random.Generator) -> None:
        self._settings = settings
        self._binning = binning
        self._rng = rng
        self._table = np.zeros((binning.rows, actions), np.float32)

    def act(self, observations: Observations, step: int) -> Actions:
        values = self._table[self._binning.rows_of(observations)]
        return epsilon_greedy(values, self._settings.epsilon_at(step), self._rng)

    def learn(self, transitions: Transitions, step: int) -> None:
        rows = self._binning.rows_of(transitions.observations)
        next_rows = self._binning.rows_of(transitions.next_observations)
        rate = self._settings.learning_rate_at(step)
        for env, cell in enumerate(zip(rows, transitions.actions, strict=True)):
            following = 0.0 if transitions.terminal[env] else self._table[next_rows[env]].max()
            target = transitions.rewards[env] + self._settings.gamma * following
            self._table[cell] += rate * (target - self._table[cell])

    def start_from(self, weights: Arrays) -> None:
        self._table = weights["0.table"].copy()
        self._binning = Binning(weights["0.features"], weights["0.edges"], weights["0.strides"], len(self._table))

    def policy(self) -> tuple[list["Layer"], Arrays]:
        from llmens.agents.layers import Lookup

        features, edges, strides, rows = self._binning
        lookup = Lookup(cuts=len(edges), rows=rows, outputs=self._table.shape[1])
        return [lookup], {"0.features": features, "0.edges": edges, "0.strides": strides, "0.table": self._table}

    def state(self) -> Arrays:
        return {"table": self._table}

    def restore(self, state: Arrays) -> None:
        self._table = state["table"]
