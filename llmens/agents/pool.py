"""Named agents that play in one environment, each seeing what it was trained on."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import Agent, Perception, Preferences
from llmens.agents.fit import check_fit
from llmens.agents.network_agent import NetworkAgent
from llmens.agents.stacking import Stack, stack_alike
from llmens.envs.spec import EnvInfo
from llmens.envs.views import View
from llmens.episode import Episode


class Pool:
    def __init__(
        self, agents: Mapping[str, Agent], env: EnvInfo, own_temperatures: Mapping[str, float] | None = None
    ) -> None:
        for name, agent in agents.items():
            check_fit(name, agent.traits, env)
        self.agents = dict(agents)
        self.env = env
        self.own_temperatures = dict(own_temperatures or {})
        views = list(dict.fromkeys(agent.traits.view for agent in agents.values()))
        self._view_keys = {name: views.index(agent.traits.view) for name, agent in agents.items()}
        self._needing_fire = {
            name for name, agent in agents.items() if agent.traits.fire_on_new_life and env.fire_action is not None
        }

    def only(self, names: Iterable[str]) -> "Pool":
        return Pool({name: self.agents[name] for name in names}, self.env, self.own_temperatures)

    def views(self, names: Iterable[str]) -> dict[int, View]:
        """What `Episode.look` must keep up for these members. Members with equal views share one."""
        return {self._view_keys[name]: self.agents[name].traits.view for name in names}

    def watches_lives(self, names: Iterable[str]) -> bool:
        return not self._needing_fire.isdisjoint(names)

    def temperatures(self, for_values: float) -> NDArray[np.float64]:
        by_kind = {"values": for_values, "logits": 1.0}
        return np.array(
            [self.own_temperatures.get(name, by_kind[agent.traits.kind]) for name, agent in self.agents.items()]
        )

    def preferences(self, name: str, episodes: Sequence[Episode]) -> Preferences:
        """[batch, actions]."""
        key = self._view_keys[name]
        return self._serving(name, episodes, self.agents[name].preferences([episode.seen[key] for episode in episodes]))

    def perceive(self, name: str, episodes: Sequence[Episode]) -> Perception:
        """Only a network has features."""
        if not isinstance(agent := self.agents[name], NetworkAgent):
            return [], self.preferences(name, episodes)
        features, preferences = agent.perceive([episode.seen[self._view_keys[name]] for episode in episodes])
        return features, self._serving(name, episodes, preferences)

    def _serving(self, name: str, episodes: Sequence[Episode], preferences: Preferences) -> Preferences:
        if name in self._needing_fire:
            serving = [episode.new_life for episode in episodes]
            preferences[serving, self.env.fire_action] = preferences[serving].max(axis=-1) + 100
        return preferences

    def all_preferences(self, episodes: Sequence[Episode]) -> Preferences:
        """[members, batch, actions]."""
        names = list(self.agents)
        preferences = np.empty((len(names), len(episodes), self.env.actions))
        batches = {}
        for rows, stack in self._stacks:
            if stack is None:
                preferences[rows] = self.preferences(names[rows[0]], episodes)
            else:
                key = self._view_keys[names[rows[0]]]
                if key not in batches:
                    batches[key] = np.array([episode.seen[key] for episode in episodes])
                preferences[rows] = stack.preferences(batches[key])
        return preferences

    @cached_property
    def _stacks(self) -> list[tuple[list[int], Stack | None]]:
        return stack_alike(list(self.agents.values()))
