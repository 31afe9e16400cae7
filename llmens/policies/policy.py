"""The one policy, from observations to actions, for single agents, committees and switching ensembles alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from llmens.agents.pool import Pool
from llmens.core.settings import Positive, Settings
from llmens.core.user_code import import_function
from llmens.policies.combiners import Array, combine, greedy, log_boltzmann, sample, users_combiner
from llmens.policies.episode import Episode
from llmens.policies.selectors import Selector


class Actor(Settings):
    """Who can act: a member, a committee of members with a combiner, or chance."""

    kind: Literal["member", "committee", "random"]
    name: str
    """The name of the member, or of the committee's combiner."""
    temperature: Positive | None = None
    """The Boltzmann temperature. A member that has one samples its actions; without one it is greedy."""
    members: list[str] = []
    """The members of a committee that is not the whole pool."""
    function: str | None = Field(default=None, exclude_if=lambda function: function is None)
    """The `module:name` of a combiner that the user wrote."""

    @property
    def in_words(self) -> str:
        if self.kind == "random":
            return "random play"
        name = f"the pool's {self.name}" if self.kind == "committee" else self.name
        return name if self.temperature is None else f"{name} at temperature {self.temperature:g}"


def consulted(actors: Sequence[Actor], pool: Iterable[str]) -> list[str]:
    """Return the members that these actors need, in the pool's order. Committees of one policy share their members."""
    committee = next((actor for actor in actors if actor.kind == "committee"), None)
    needed = committee.members if committee else [actor.name for actor in actors if actor.kind == "member"]
    return [name for name in pool if name in needed or (committee and not needed)]


class Policy:
    def __init__(
        self,
        pool: Pool,
        actors: Sequence[Actor],
        epsilon: float,
        selector: Selector[Any] | None = None,
        find_function: Callable[[str], Any] = import_function,
        *,
        one_at_a_time: bool = False,
    ) -> None:
        members = consulted(actors, pool.agents)
        self.pool = pool = pool.only(members) if any(actor.members for actor in actors) else pool
        self.actors = actors
        self.epsilon = epsilon
        self.selector = selector
        self.one_at_a_time = one_at_a_time
        """Whether its episodes must be played in turn."""
        self._preprocessors = pool.preprocessors(members)
        self._watches_lives = pool.watches_lives(members)
        self._temperatures = [pool.temperatures(actor.temperature or 1.0) for actor in actors]
        self._functions = {actor.name: find_function(actor.function) for actor in actors if actor.function}

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = False) -> list[int]:
        """Choose and log an action in each episode. Only who acts is run, and exploration applies once, at the end."""
        for episode in episodes:
            episode.observe(self._preprocessors, watch_lives=self._watches_lives)
        known = self._select(episodes)
        rows_by_actor = defaultdict(list)
        for row, episode in enumerate(episodes):
            rows_by_actor[episode.actor].append(row)
        count = self.pool.env.actions
        probabilities = np.empty((len(episodes), count))
        voting = {actor: rows for actor, rows in rows_by_actor.items() if self.actors[actor].kind == "committee"}
        if voters := [episodes[row] for rows in voting.values() for row in rows]:
            preferences = self.pool.all_preferences(voters)  # one pass of the pool serves every committee
        for actor, rows in rows_by_actor.items():
            own = [episodes[row] for row in rows]
            if actor in voting:
                probabilities[rows] = self._combined(
                    actor, own, preferences[:, : len(rows)], deterministic=deterministic
                )
                preferences = preferences[:, len(rows) :]
            else:
                probabilities[rows] = self._alone(actor, own, [known[row] for row in rows if row in known])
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

    def _select(self, episodes: Sequence[Episode]) -> dict[int, Array]:
        """Apply the selector's decisions. Return, by row, the actors' preferences that it has already computed."""
        if self.selector is None:
            return {}
        for episode in episodes:
            if episode.step == 0 and episode.selector_state is None:
                episode.selector_state = self.selector.initial_state(episode.rng)
        decisions = self.selector.select(episodes, [episode.selector_state for episode in episodes])
        for row, decision in decisions.items():
            episode = episodes[row]
            episode.actor, episode.selector_state = decision.actor, decision.state
            episode.simulated_steps += decision.simulated_steps
            if decision.label is not None:
                episode.labels.append(decision.label)
            if decision.extras is not None:
                episode.extras.append(decision.extras)
        return {row: decision.preferences for row, decision in decisions.items() if decision.preferences is not None}

    def _alone(self, index: int, episodes: Sequence[Episode], known: Sequence[Array]) -> Array:
        actor, pool = self.actors[index], self.pool
        if actor.kind == "random":
            return greedy(np.zeros((len(episodes), pool.env.actions)))
        preferences = np.array(known) if len(known) == len(episodes) else pool.preferences(actor.name, episodes)
        if actor.temperature is None:
            return greedy(preferences)
        return np.exp(log_boltzmann(preferences, self._temperatures[index][list(pool.agents).index(actor.name)]))

    def _combined(self, index: int, episodes: Sequence[Episode], preferences: Array, *, deterministic: bool) -> Array:
        actor = self.actors[index]
        if actor.function:
            return users_combiner(actor.name, self._functions[actor.name], preferences)
        name = "majority_vote" if deterministic and actor.name == "sampled_vote" else actor.name
        sampling = episodes if name == "sampled_vote" else []
        uniforms = np.array([episode.rng.random(len(preferences)) for episode in sampling]).T
        return combine(name, preferences, self._temperatures[index], actor.temperature or 1.0, uniforms)
