"""The policy that plays while `fused` learns on vectors. It asks every teacher at every step, and fills the replay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from llmens.agents.agent import Agent
from llmens.agents.functions import FunctionAgent
from llmens.agents.pool import action_masks
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor, finite
from llmens.methods.actor_critic.replay import Replay, Steps
from llmens.methods.critics.settings import CriticSettings
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.spec import PolicySpec, Resources
from llmens.situations.variables import NetworkInputs

_RECURRENT_HISTORY = 8


@dataclass
class _Memory:
    """What is kept of an episode under way."""

    copies: list[Episode]
    """The episode as each teacher has seen it, with that teacher's own state."""
    observation: Any = None
    last_step: int = -1
    """Its number in the replay."""


class Taught(Policy):
    """Its actors are the teachers, and last the learner. Until `explorer` is set, it takes the first one's proposal."""

    def __init__(
        self,
        teachers: Mapping[str, PolicySpec],
        variables: NetworkInputs | None,
        settings: CriticSettings,
        resources: Resources,
    ) -> None:
        self._teachers = [teacher.build(resources) for teacher in teachers.values()]
        actors = [Actor(kind="critic", name=name) for name in (*teachers, "fused")]
        super().__init__(resources.pool, actors, 0, one_at_a_time=any(one.one_at_a_time for one in self._teachers))
        env, agents = self.pool.env, self.pool.agents
        members = [agents[name] for teacher in teachers.values() for name in teacher.needs(list(agents))]
        self.preprocessor = Preprocessor(
            kind="vector",
            stack=settings.history or max(_history(member, env) for member in members),
            finite=all(isinstance(member, FunctionAgent) for member in members),
        )
        self._derived = variables.function(env.shape[0]) if variables else None
        self._size = settings.replay_size
        self.replay: Replay
        self.explorer: Any = None

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = False) -> list[Any]:
        self._latest = steps = self._observe(episodes)
        if not hasattr(self, "replay"):
            self.replay = Replay(steps, self._size)
        actors, actions = (
            self.explorer(episodes, steps) if self.explorer else ([0] * len(episodes), steps.proposals[:, 0])
        )
        for episode, actor, action in zip(episodes, actors, actions, strict=True):
            episode.actors.append(int(actor))
            episode.actions.append(action)
        return list(actions)

    def _observe(self, episodes: Sequence[Episode]) -> Steps:
        memories = [self._memory(episode) for episode in episodes]
        inputs = np.array([memory.observation for memory in memories])
        if self._derived:
            inputs = np.hstack([inputs, self._derived(np.array([one.env_state.state for one in episodes]))])
        by_teacher = zip(self._teachers, zip(*(memory.copies for memory in memories), strict=True), strict=True)
        proposals = np.array([teacher.act(copies, deterministic=True) for teacher, copies in by_teacher], np.float32)
        masks = np.ones((len(episodes), self.pool.env.actions * self.pool.env.masked), bool)
        if masks.size and (given := action_masks(episodes)) is not None:
            masks = given
        proposals = proposals.reshape(len(self._teachers), len(episodes), -1).swapaxes(0, 1)
        return Steps(finite(inputs).astype(np.float32), masks, proposals)

    def _memory(self, episode: Episode) -> _Memory:
        if not isinstance(memory := episode.selector_state, _Memory):
            memory = episode.selector_state = _Memory([Episode(episode.index, episode.seed) for _ in self._teachers])
        memory.observation = self.preprocessor.advance(memory.observation, episode.env_state)
        for copy in memory.copies:
            copy.env_state, copy.rewards, copy.score = episode.env_state, episode.rewards, episode.score
            copy.actions[-1:] = episode.actions[-1:]
        return memory

    def store(self, episodes: Sequence[Episode]) -> None:
        """Add the step that these episodes have just taken to the replay."""
        memories: list[Any] = [episode.selector_state for episode in episodes]
        columns = zip(
            *((one.actions[-1], one.objective_rewards[-1], one.done and not one.truncated) for one in episodes),
            strict=True,
        )
        actions, rewards, terminated = columns
        numbers = self.replay.add(self._latest, actions, rewards, terminated, [one.last_step for one in memories])
        for memory, number in zip(memories, numbers, strict=True):
            memory.last_step = number


def _history(member: Agent, env: EnvInfo) -> int:
    """Return how many observations a network needs in order to see what a member sees."""
    if getattr(member, "is_recurrent", False):
        return _RECURRENT_HISTORY
    return max((member.spec.input_shape or env.shape)[0] // env.shape[0], getattr(member, "frame_stack", 1))
