"""Named agents that play in one environment, each seeing what it was trained on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import (
    MASKED,
    Agent,
    AgentSpec,
    FeaturesAndPreferences,
    FunctionMember,
    Kind,
    Preferences,
    check_compatible,
)
from llmens.agents.functions import FunctionAgent
from llmens.core.user_code import import_function, is_live_model
from llmens.envs.actions import Mask
from llmens.envs.config import EnvInfo
from llmens.envs.failures import PlayError, refuse_nan
from llmens.envs.images import has_channels_first
from llmens.envs.preprocessing import LastAxisPreprocessor, Preprocessor, finite
from llmens.envs.state import EnvState

if TYPE_CHECKING:  # planning imports this module, and must not wait for torch
    from llmens.agents.live_agent import LiveAgent
    from llmens.agents.networks import NetworkGroup

Features = NDArray[np.float32]


class RunningEpisode(Protocol):
    """What the members need of an episode under way."""

    env_state: EnvState
    observations: dict[int, Any]
    new_life: bool


class MemberOutputs(NamedTuple):
    features: list[Features]
    """Up to three arrays [batch, features]: a vector observation, the members' last hidden layers, their others."""
    preferences: Preferences
    """[batch, members, actions]."""


def action_masks(episodes: Sequence[RunningEpisode]) -> Mask | None:
    """Return the allowed actions as [batch, actions], or None if no episode has a mask."""
    masks = [episode.env_state.action_mask for episode in episodes]
    if (given := next((mask for mask in masks if mask is not None), None)) is None:
        return None
    return np.array([np.ones_like(given) if mask is None else mask for mask in masks])


def masked(preferences: Preferences, episodes: Sequence[RunningEpisode]) -> Preferences:
    masks = action_masks(episodes)
    return preferences if masks is None else np.where(masks, preferences.clip(MASKED), MASKED)


class Pool:
    """The members by name. `own_temperatures` holds the Boltzmann temperature of those that have one of their own."""

    def __init__(
        self, agents: Mapping[str, Agent], env: EnvInfo, own_temperatures: Mapping[str, float] | None = None
    ) -> None:
        self._preprocessors = {name: _fitting_preprocessor(name, agent.spec, env) for name, agent in agents.items()}
        self.agents = dict(agents)
        self.env = env
        self.own_temperatures = dict(own_temperatures or {})
        distinct = list(dict.fromkeys(self._preprocessors.values()))
        self._keys = {name: distinct.index(one) for name, one in self._preprocessors.items()}
        self._needing_fire = {
            name for name, agent in agents.items() if agent.spec.fire_on_new_life and env.fire_action is not None
        }

    def only(self, names: Iterable[str]) -> "Pool":
        return Pool({name: self.agents[name] for name in names}, self.env, self.own_temperatures)

    def preprocessors(self, names: Iterable[str]) -> dict[int, Preprocessor]:
        """Return what `Episode.observe` must keep up for these members. Equal preprocessors share a key."""
        return {self._keys[name]: self._preprocessors[name] for name in names}

    def watches_lives(self, names: Iterable[str]) -> bool:
        """Tell whether any of these members needs FIRE pressed for it at each new life."""
        return not self._needing_fire.isdisjoint(names)

    def temperatures(self, for_values: float) -> NDArray[np.float64]:
        """Return each member's temperature: its own, or else 1 for logits and `for_values` for the other kinds."""
        by_kind = {"values": for_values, "logits": 1.0, "actions": for_values}
        return np.array(
            [self.own_temperatures.get(name, by_kind[agent.spec.kind]) for name, agent in self.agents.items()]
        )

    def preferences(self, name: str, episodes: Sequence[RunningEpisode]) -> Preferences:
        """Return one member's preferences, as [batch, actions]."""
        return self._as_played(name, episodes, self.agents[name].preferences(self.observations(name, episodes)))

    def forward(self, names: Sequence[str], episodes: Sequence[RunningEpisode]) -> MemberOutputs:
        """Run these members, and return their features beside their preferences. Only a network has features."""
        outputs = [self._forward_member(name, episodes) for name in names]
        states = [finite(np.array([one.env_state.state for one in episodes]))] if self.env.kind == "vector" else []
        last = [layer for layers, _ in outputs for layer in layers[-1:]]
        earlier = [layer for layers, _ in outputs for layer in layers[:-1]]
        features = [np.concatenate(kind, axis=1, dtype=np.float32) for kind in (states, last, earlier) if kind]
        return MemberOutputs(features, np.stack([preferences for _, preferences in outputs], axis=1))

    def _forward_member(self, name: str, episodes: Sequence[RunningEpisode]) -> FeaturesAndPreferences:
        if (forward := getattr(self.agents[name], "forward", None)) is None:
            return [], self.preferences(name, episodes)
        features, preferences = forward(self.observations(name, episodes))
        return features, self._as_played(name, episodes, preferences)

    def observations(self, name: str, episodes: Sequence[RunningEpisode]) -> Any:
        """Return what one member sees in each episode."""
        key = self._keys[name]
        observations = [episode.observations[key] for episode in episodes]
        if self._preprocessors[name].kind != "vector":
            return observations
        refuse_nan(batch := np.array(observations), self.env.name, f'the agent "{name}"')
        return batch

    def _refuse_nan_output(self, name: str, preferences: Preferences) -> None:
        if np.isnan(preferences).any():
            raise PlayError(
                f'the agent "{name}" computed NaN from an observation of "{self.env.name}". Check that the '
                "observations and the agent's weights are finite."
            )

    def _as_played(self, name: str, episodes: Sequence[RunningEpisode], preferences: Preferences) -> Preferences:
        """Apply the masks, and press FIRE at each new life for a member whose training wrapper did so for it."""
        self._refuse_nan_output(name, preferences)
        if name in self._needing_fire:
            new_lives = [episode.new_life for episode in episodes]
            preferences[new_lives, self.env.fire_action] = preferences[new_lives].max(axis=-1) + 100
        return masked(preferences, episodes)

    def all_preferences(self, episodes: Sequence[RunningEpisode]) -> Preferences:
        """Return every member's preferences, as [members, batch, actions]."""
        names = list(self.agents)
        preferences = np.empty((len(names), len(episodes), self.env.actions))
        batches = {}
        for rows, group in self._groups:
            if group is None:
                preferences[rows] = self.preferences(names[rows[0]], episodes)
            else:
                key = self._keys[names[rows[0]]]
                if key not in batches:
                    batches[key] = self.observations(names[rows[0]], episodes)
                preferences[rows] = group.preferences(batches[key])
        if np.isnan(preferences).any():
            for name, own in zip(names, preferences, strict=True):
                self._refuse_nan_output(name, own)
        return masked(preferences, episodes)

    @cached_property
    def _groups(self) -> list[tuple[list[int], "NetworkGroup | None"]]:
        from llmens.agents.networks import group_networks

        return group_networks(list(self.agents.values()))


def load_pool(
    members: Mapping[str, Path | FunctionMember],
    env: EnvInfo,
    temperatures: Mapping[str, float],
    device: str,
    find_function: Callable[[str], Any] = import_function,
) -> Pool:
    """Load each member, of a workspace or an export, from its checkpoint or from the user's code."""
    agents: dict[str, Agent] = {}
    for name, member in members.items():
        if isinstance(member, FunctionMember):
            agents[name] = code_agent(find_function(member.function), env, member.kind, name)
        else:
            from llmens.agents.checkpoint import Checkpoint
            from llmens.agents.networks import build_agent

            agents[name] = build_agent(Checkpoint.load(member).with_code(find_function), env, device)
    return Pool(agents, env, temperatures)


def code_agent(code: Any, env: EnvInfo, kind: Kind, name: str) -> "FunctionAgent | LiveAgent":
    """Make an agent of a function, or of a live model, which shows its own kind."""
    if not is_live_model(code):
        return FunctionAgent(code, env.action_space, kind, name)
    from llmens.agents.live_agent import LiveAgent

    return LiveAgent(code, env, name)


def _fitting_preprocessor(name: str, spec: AgentSpec, env: EnvInfo) -> Preprocessor:
    """Refuse an agent that cannot play `env`, and return the preprocessor that shows it what it was trained on.

    Early releases took an image's last axis for its channels even where they came first. An agent stored by one is
    recognised by its input shape or by its stored `EnvInfo`, and still gets that layout.
    """
    preprocessor = spec.preprocessor
    is_plain_image = preprocessor.kind == env.kind == "image" and not preprocessor.wrapping
    if is_plain_image and has_channels_first(given := cast(list[int], env.space["shape"])):
        channels_last = env.model_copy(update={"shape": given, "channels_first": False})
        if not env.channels_first or spec.input_shape == preprocessor.shape(channels_last) != preprocessor.shape(env):
            env, preprocessor = channels_last, LastAxisPreprocessor(**dict(preprocessor))
    check_compatible(name, spec, env)
    return preprocessor
