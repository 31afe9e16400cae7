"""The one policy, from observations to actions, for single agents, committees and switching ensembles alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from llmens.agents.agent import MASKED
from llmens.agents.pool import Pool, action_masks, masked
from llmens.core.settings import Positive, Settings, omitted
from llmens.core.user_code import import_function
from llmens.envs.actions import Action, MultiDiscreteActions
from llmens.policies.combiners import Array, combine, combine_actions, greedy, log_boltzmann, users_combiner
from llmens.policies.episode import Episode
from llmens.policies.selectors import Selector
from llmens.rules.controller import Controller
from llmens.rules.rule_set import RuleSet


class Actor(Settings):
    """Who can act: a member, a committee of members with a combiner, a controller, chance, or a critic."""

    kind: Literal["member", "committee", "controller", "random", "critic"]
    name: str
    """The name of the member, or of the committee's combiner."""
    temperature: Positive | None = None
    """The Boltzmann temperature. A member that has one samples its actions; without one it is greedy.

    For a member's continuous actions it is the standard deviation of Gaussian noise, as a share of half their range.
    """
    members: list[str] = []
    """The members of a committee that is not the whole pool, or those that a controller lets act."""
    function: str | None = omitted(None)
    """The `module:name` of a combiner that the user wrote."""
    weights: list[float] = omitted([])
    """The share of each of `members` in a blend of continuous actions."""
    controller: RuleSet | None = omitted(None)

    @property
    def in_words(self) -> str:
        if self.kind == "random":
            return "random play"
        if self.controller:
            return "the controller"
        if self.weights:
            return " + ".join(f"{share:.0%} {name}" for share, name in zip(self.weights, self.members, strict=True))
        name = f"the pool's {self.name}" if self.kind == "committee" else self.name
        if self.members:
            name = f"the {self.name} of {', '.join(self.members)}"
        return name if self.temperature is None else f"{name} at temperature {self.temperature:g}"


def consulted(actors: Sequence[Actor], pool: Iterable[str]) -> list[str]:
    """Return the members that these actors need, in the pool's order."""
    needs_all = any(actor.kind == "committee" and not actor.members for actor in actors)
    needed = {name for actor in actors for name in ([actor.name] if actor.kind == "member" else actor.members)}
    return [name for name in pool if needs_all or name in needed]


class Policy:
    """At each step the selector picks an actor for each episode, the actor acts, and exploration may override it.

    Each part of a `MultiDiscrete` action has a vote of its own. Action masks bind members, combiners and exploration.
    """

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
        self._space = pool.env.action_space
        self._member_rows = [[list(pool.agents).index(name) for name in actor.members] for actor in actors]
        is_box = self._space.kind == "box"
        self._epsilons = np.array([1.0 if is_box and actor.kind == "random" else epsilon for actor in actors])
        self._noise = np.array([(actor.kind == "member" and actor.temperature) or 0.0 for actor in actors])
        self._functions = {actor.name: find_function(actor.function) for actor in actors if actor.function}
        self._controllers = [actor.controller and Controller(actor.controller, self._space) for actor in actors]

    def constants(self, episodes: Sequence[Episode]) -> Array | None:
        """Return [batch, constants] to play in place of a controller's own."""
        return None

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = False) -> list[Action]:
        """Choose and log an action in each episode. Only who acts is run, and exploration applies once, at the end."""
        for episode in episodes:
            episode.observe(self._preprocessors, watch_lives=self._watches_lives)
        known = self._select(episodes)
        rows_by_actor = defaultdict(list)
        for row, episode in enumerate(episodes):
            rows_by_actor[episode.actor].append(row)
        outputs = np.empty((len(episodes), self._space.size))
        voting = {actor: rows for actor, rows in rows_by_actor.items() if self.actors[actor].kind == "committee"}
        if voters := [episodes[row] for rows in voting.values() for row in rows]:
            preferences = self.pool.all_preferences(voters)  # one pass of the pool serves every committee
        for actor, rows in rows_by_actor.items():
            own = [episodes[row] for row in rows]
            if actor in voting:
                outputs[rows] = self._combined(actor, own, preferences[:, : len(rows)], deterministic=deterministic)
                preferences = preferences[:, len(rows) :]
            else:
                outputs[rows] = self._alone(actor, own, [known[row] for row in rows if row in known])
        if deterministic:
            actions = self._space.likeliest(outputs, action_masks(episodes))
        else:
            acting, rngs = [episode.actor for episode in episodes], [episode.action_rng for episode in episodes]
            masks = action_masks(episodes)
            actions = self._space.explore(outputs, masks, self._epsilons[acting], self._noise[acting], rngs)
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
            if decision.label is not None:
                episode.labels.append(decision.label)
            if decision.extras is not None:
                episode.extras.append(decision.extras)
        return {row: decision.preferences for row, decision in decisions.items() if decision.preferences is not None}

    def _alone(self, index: int, episodes: Sequence[Episode], known: Sequence[Array]) -> Array:
        actor, pool, space = self.actors[index], self.pool, self._space
        if actor.kind == "random":
            preferences = np.zeros((len(episodes), space.size))
        elif controller := self._controllers[index]:
            preferences = self._controlled(controller, episodes)
        else:
            preferences = np.array(known) if len(known) == len(episodes) else pool.preferences(actor.name, episodes)
        if not isinstance(space, MultiDiscreteActions):
            return preferences
        if actor.temperature is None:
            return space.by_part(greedy, preferences)
        temperature = self._temperatures[index][list(pool.agents).index(actor.name)]
        return space.by_part(lambda part: np.exp(log_boltzmann(part, temperature)), preferences)

    def _controlled(self, controller: Controller, episodes: Sequence[Episode]) -> Array:
        states = np.array([episode.env_state.state for episode in episodes])
        situations, preferences = controller.decide(states, self.constants(episodes))
        for situation, rule in enumerate(controller.rule_set.rules):
            if rule.member and (rows := np.flatnonzero(situations == situation).tolist()):
                preferences[rows] = self.pool.preferences(rule.member, [episodes[row] for row in rows])
        return masked(preferences, episodes)

    def _combined(self, index: int, episodes: Sequence[Episode], preferences: Array, *, deterministic: bool) -> Array:
        actor, space, rows = self.actors[index], self._space, self._member_rows[index] or slice(None)
        preferences, temperatures = preferences[rows], self._temperatures[index][rows]
        if actor.function:
            scores = users_combiner(actor.name, self._functions[actor.name], preferences)
            if not isinstance(space, MultiDiscreteActions):
                return scores
            masks = action_masks(episodes)
            return space.by_part(greedy, scores if masks is None else np.where(masks, scores.clip(MASKED), -np.inf))
        if not isinstance(space, MultiDiscreteActions):
            return combine_actions(actor.name, preferences, actor.weights)
        name = "majority_vote" if deterministic and actor.name == "sampled_vote" else actor.name

        def combine_part(part: Array) -> Array:
            sampling = episodes if name == "sampled_vote" else []
            uniforms = np.array([episode.rng.random(len(part)) for episode in sampling]).T
            return combine(name, part, temperatures, actor.temperature or 1.0, uniforms)

        return space.by_part(combine_part, preferences)
