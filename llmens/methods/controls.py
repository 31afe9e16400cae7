"""Switching that ignores the screen, to show what switching alone is worth."""

from collections.abc import Sequence

import numpy as np

from llmens.policies.episode import Episode


class ChanceChooser:
    """Every K steps draws one of `actors` with the given weights.

    With every member at equal weight it is `random_switch`. With a table's actors, weighted by how often each
    situation occurs, it is that table played on `shuffled_labels`.
    """

    def __init__(self, actors: Sequence[int], weights: Sequence[float], interval: int) -> None:
        self.actors = actors
        self.shares = np.array(weights) / sum(weights)
        self.interval = interval

    def choose(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if episode.step % self.interval == 0:
                episode.actor = self.actors[episode.rng.choice(len(self.actors), p=self.shares)]
