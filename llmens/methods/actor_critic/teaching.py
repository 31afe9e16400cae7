"""The policy that plays while `fused` learns on vectors. It asks every teacher at every step, and fills the replay."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import Agent
from llmens.agents.pool import action_masks
from llmens.envs.actions import MultiDiscreteActions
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
    """Its actors are the teachers, and last the learner. `explorer` decides who acts, and how."""

    def __init__(
        self,
        teachers: Mapping[str, PolicySpec],
        variables: NetworkInputs | None,
        settings: CriticSettings,
        resources: Resources,
        max_steps: int,
    ) -> None:
        self._max_steps = max_steps
        self._teachers = [teacher.build(resources) for teacher in teachers.values()]
        actors = [Actor(kind="critic", name=name) for name in (*teachers, "fused")]
        super().__init__(resources.pool, actors, 0, one_at_a_time=any(one.one_at_a_time for one in self._teachers))
        env, agents = self.pool.env, self.pool.agents
        members = [agents[name] for teacher in teachers.values() for name in teacher.needs(list(agents))]
        history = settings.history or max(map(_history, members))
        self.preprocessor = Preprocessor(kind="vector", stack=history, finite=True)
        self._derived = variables.function(env.shape[0]) if variables else None
        derived = self._derived(np.zeros((1, *env.shape))).size if self._derived else 0
        inputs, space = self.preprocessor.shape(env)[0] + derived + 1, env.action_space
        parts = len(space.parts) if isinstance(space, MultiDiscreteActions) else 0
        self._choices = space.size if parts else 0
        widths = inputs, self._choices, len(teachers), parts or space.size
        self.replay = Replay(*widths, settings.replay_size, settings.gamma)
        self.explorer: Callable[[Sequence[Episode], Steps], tuple[Any, Any]] = _first_teacher

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = False) -> list[Any]:
        self._latest = steps = self._observe(episodes)
        actors, actions = self.explorer(episodes, steps)
        for episode, actor, action in zip(episodes, actors, actions, strict=True):
            episode.actors.append(int(actor))
            episode.actions.append(action)
        return list(actions)

    def _observe(self, episodes: Sequence[Episode]) -> Steps:
        memories = [self._memory(episode) for episode in episodes]
        derived = [self._derived(np.array([one.env_state.state for one in episodes]))] if self._derived else []
        inputs = np.column_stack([[one.observation for one in memories], *derived, [one.step for one in episodes]])
        by_teacher = zip(self._teachers, zip(*(memory.copies for memory in memories), strict=True), strict=True)
        proposals = np.array([teacher.act(copies, deterministic=True) for teacher, copies in by_teacher], np.float32)
        if not self._choices or (masks := action_masks(episodes)) is None:
            masks = np.ones((len(episodes), self._choices), bool)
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

    @property
    def proposals(self) -> NDArray[np.float32]:
        """Those so far, as [steps, teachers, values of an action]."""
        return np.concatenate([self.replay.proposals, self._latest.proposals])

    def store(self, episodes: Sequence[Episode]) -> None:
        """Add the step that these episodes have just taken to the replay. One that a job cut short has not ended."""
        memories: list[Any] = [episode.selector_state for episode in episodes]
        actions, rewards = [one.actions[-1] for one in episodes], [one.objective_rewards[-1] for one in episodes]
        ended = [one.done and (not one.cut or one.step >= self._max_steps) for one in episodes]
        numbers = self.replay.add(self._latest, actions, rewards, ended, [one.last_step for one in memories])
        for episode, memory, number, has_ended in zip(episodes, memories, numbers, ended, strict=True):
            memory.last_step = number
            if has_ended and episode.truncated:
                self.replay.time_limit = max(self.replay.time_limit, episode.step)


def _first_teacher(episodes: Sequence[Episode], steps: Steps) -> tuple[Any, Any]:
    return [0] * len(episodes), steps.proposals[:, 0]


def _history(member: Agent) -> int:
    """Return how many observations a network needs in order to see what a member sees."""
    preprocessor: Preprocessor = getattr(member.spec.preprocessor, "inner", member.spec.preprocessor)
    wrappers = " ".join(preprocessor.wrapping.wrappers) if preprocessor.wrapping else ""
    has_memory = getattr(member, "is_recurrent", False) or "History" in wrappers or "Stack" in wrappers
    return max(preprocessor.stack * getattr(member, "frame_stack", 1), _RECURRENT_HISTORY * has_memory)
