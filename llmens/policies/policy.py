"""Observations to actions. Single agents, committees and switching ensembles are all this one policy."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from llmens.agents.pool import Pool
from llmens.policies.combiners import Array, combine, greedy, log_boltzmann, sample
from llmens.policies.episode import Episode
from llmens.policies.spec import Actor, consulted


class Selector(Protocol):
    def choose(self, episodes: Sequence[Episode]) -> None:
        """Called before every step. Sets `actor` in the episodes that are due for a decision."""


class Policy:
    def __init__(self, pool: Pool, actors: Sequence[Actor], epsilon: float, selector: Selector | None = None) -> None:
        members = consulted(actors, pool.agents)
        self.pool = pool = pool.only(members) if any(actor.members for actor in actors) else pool
        self.actors = actors
        self.epsilon = epsilon
        self.selector = selector
        self.views = pool.views(members)
        self.watches_lives = pool.watches_lives(members)
        self._temperatures = [pool.temperatures(actor.temperature or 1.0) for actor in actors]

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = False) -> list[int]:
        """Only the actor that has the controls is run. Exploration applies once, to the final action."""
        for episode in episodes:
            episode.observe(self.views, watch_lives=self.watches_lives)
        if self.selector:
            self.selector.choose(episodes)
        rows_by_actor = defaultdict(list)
        for row, episode in enumerate(episodes):
            rows_by_actor[episode.actor].append(row)
        count = self.pool.env.actions
        probabilities = np.empty((len(episodes), count))
        voting = {actor: rows for actor, rows in rows_by_actor.items() if self.actors[actor].kind == "committee"}
        if voters := [episodes[row] for rows in voting.values() for row in rows]:
            opinions = self.pool.all_preferences(voters)  # one pass of the pool serves every committee
        for actor, rows in rows_by_actor.items():
            own = [episodes[row] for row in rows]
            if actor in voting:
                probabilities[rows] = self._combined(actor, own, opinions[:, : len(rows)], deterministic=deterministic)
                opinions = opinions[:, len(rows) :]
            else:
                probabilities[rows] = self._alone(actor, own)
        if deterministic:
            chosen = probabilities.argmax(axis=-1)  # a tie goes to the lowest action, as in Stable-Baselines3
        else:
            choice, explore, chance = np.array([episode.action_rng.random(3) for episode in episodes]).T
            chosen = np.where(explore < self.epsilon, (chance * count).astype(int), sample(probabilities, choice))
        actions: list[int] = chosen.tolist()
        for episode, action in zip(episodes, actions, strict=True):
            episode.actions.append(action)
            episode.actors.append(episode.actor)
        return actions

    def _alone(self, index: int, episodes: Sequence[Episode]) -> Array:
        actor, pool = self.actors[index], self.pool
        if actor.kind == "random":
            return greedy(np.zeros((len(episodes), pool.env.actions)))
        known = [episode.preferences for episode in episodes if episode.preferences is not None]
        preferences = np.array(known) if known else pool.preferences(actor.name, episodes)
        if actor.temperature is None:
            return greedy(preferences)
        return np.exp(log_boltzmann(preferences, self._temperatures[index][list(pool.agents).index(actor.name)]))

    def _combined(self, index: int, episodes: Sequence[Episode], preferences: Array, *, deterministic: bool) -> Array:
        actor = self.actors[index]
        name = "majority_vote" if deterministic and actor.name == "sampled_vote" else actor.name
        sampling = episodes if name == "sampled_vote" else []
        uniforms = np.array([episode.rng.random(len(preferences)) for episode in sampling]).T
        return combine(name, preferences, self._temperatures[index], actor.temperature or 1.0, uniforms)
