"""Named agents that play in one environment, each seeing what it was trained on."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import Agent, AgentSpec, Perception, Preferences, check_fit
from llmens.agents.networks import NetworkAgent, Stack, stack_alike
from llmens.envs.config import EnvInfo
from llmens.envs.failures import PlayError, refuse_nan
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import LastAxisPreprocessor, Preprocessor
from llmens.policies.episode import Episode


class Pool:
    def __init__(
        self, agents: Mapping[str, Agent], env: EnvInfo, own_temperatures: Mapping[str, float] | None = None
    ) -> None:
        self._views = {name: _fitting_view(name, agent.traits, env) for name, agent in agents.items()}
        self.agents = dict(agents)
        self.env = env
        self.own_temperatures = dict(own_temperatures or {})
        views = list(dict.fromkeys(self._views.values()))
        self._view_keys = {name: views.index(view) for name, view in self._views.items()}
        self._needing_fire = {
            name for name, agent in agents.items() if agent.traits.fire_on_new_life and env.fire_action is not None
        }

    def only(self, names: Iterable[str]) -> "Pool":
        return Pool({name: self.agents[name] for name in names}, self.env, self.own_temperatures)

    def views(self, names: Iterable[str]) -> dict[int, Preprocessor]:
        """What `Episode.look` must keep up for these members. Members with equal views share one."""
        return {self._view_keys[name]: self._views[name] for name in names}

    def watches_lives(self, names: Iterable[str]) -> bool:
        return not self._needing_fire.isdisjoint(names)

    def temperatures(self, for_values: float) -> NDArray[np.float64]:
        by_kind = {"values": for_values, "logits": 1.0}
        return np.array(
            [self.own_temperatures.get(name, by_kind[agent.traits.kind]) for name, agent in self.agents.items()]
        )

    def preferences(self, name: str, episodes: Sequence[Episode]) -> Preferences:
        """[batch, actions]."""
        return self._serving(name, episodes, self.agents[name].preferences(self._observations(name, episodes)))

    def perceive(self, name: str, episodes: Sequence[Episode]) -> Perception:
        """Only a network has features."""
        if not isinstance(agent := self.agents[name], NetworkAgent):
            return [], self.preferences(name, episodes)
        features, preferences = agent.perceive(self._observations(name, episodes))
        return features, self._serving(name, episodes, preferences)

    def _observations(self, name: str, episodes: Sequence[Episode]) -> Any:
        key = self._view_keys[name]
        observations = [episode.observations[key] for episode in episodes]
        if self._views[name].kind != "vector":
            return observations
        refuse_nan(batch := np.array(observations), self.env.name, f'the agent "{name}"')
        return batch

    def _refuse_nan_output(self, name: str, preferences: Preferences) -> None:
        if np.isnan(preferences).any():
            raise PlayError(
                f'the agent "{name}" computed NaN from an observation of "{self.env.name}". Check that the '
                "observations and the agent's weights are finite."
            )

    def _serving(self, name: str, episodes: Sequence[Episode], preferences: Preferences) -> Preferences:
        self._refuse_nan_output(name, preferences)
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
                    batches[key] = self._observations(names[rows[0]], episodes)
                preferences[rows] = stack.preferences(batches[key])
        if np.isnan(preferences).any():
            for name, own in zip(names, preferences, strict=True):
                self._refuse_nan_output(name, own)
        return preferences

    @cached_property
    def _stacks(self) -> list[tuple[list[int], Stack | None]]:
        return stack_alike(list(self.agents.values()))


def _fitting_view(name: str, traits: AgentSpec, env: EnvInfo) -> Preprocessor:
    """Refuse an agent that cannot play `env`, and give the view that shows it what it was trained on."""
    view = traits.view
    if (
        view.kind == "image"
        and env.kind == "image"
        and has_channels_first(given := cast(list[int], env.space["shape"]))
    ):
        as_channels_last = env.model_copy(update={"shape": given, "channels_first": False})
        if not env.channels_first or traits.input_shape == view.shape(as_channels_last) != view.shape(env):
            env, view = as_channels_last, LastAxisPreprocessor(**dict(view))
    check_fit(name, traits, env)
    return view
