"""Tabular Q-learning (Watkins, 1989) on binned observations."""

import numpy as np

from llmens.agents.layers import Layer, Lookup
from llmens.config.learners import QLearningSettings
from llmens.files import Arrays
from llmens.training.binning import Binning
from llmens.training.learner import Actions, Observations, Transitions
from llmens.training.schedules import epsilon_at, epsilon_greedy, learning_rate_at


class QLearning:
    def __init__(self, settings: QLearningSettings, binning: Binning, actions: int, rng: np.random.Generator) -> None:
        self._settings = settings
        self._binning = binning
        self._rng = rng
        self._table = np.zeros((binning.rows, actions), np.float32)

    def act(self, observations: Observations, step: int) -> Actions:
        values = self._table[self._binning.rows_of(observations)]
        return epsilon_greedy(values, epsilon_at(step, self._settings), self._rng)

    def learn(self, transitions: Transitions, step: int) -> None:
        rows = self._binning.rows_of(transitions.observations)
        next_rows = self._binning.rows_of(transitions.next_observations)
        rate = learning_rate_at(step, self._settings)
        for game, cell in enumerate(zip(rows, transitions.actions, strict=True)):
            following = 0.0 if transitions.terminal[game] else self._table[next_rows[game]].max()
            target = transitions.rewards[game] + self._settings.gamma * following
            self._table[cell] += rate * (target - self._table[cell])

    def start_from(self, weights: Arrays) -> None:
        self._table = weights["0.table"].copy()
        self._binning = Binning(weights["0.features"], weights["0.edges"], weights["0.strides"], len(self._table))

    def policy(self) -> tuple[list[Layer], Arrays]:
        features, edges, strides, rows = self._binning
        lookup = Lookup(cuts=len(edges), rows=rows, outputs=self._table.shape[1])
        return [lookup], {"0.features": features, "0.edges": edges, "0.strides": strides, "0.table": self._table}

    def state(self) -> Arrays:
        return {"table": self._table}

    def restore(self, state: Arrays) -> None:
        self._table = state["table"]
