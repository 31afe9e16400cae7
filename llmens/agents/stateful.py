"""Agents that run on one observation at a time, and may carry a recurrent state through each episode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from llmens.agents.agent import AgentSpec, Preferences
from llmens.envs.actions import Mask
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.state import EnvState


class Output(NamedTuple):
    preferences: Preferences
    """[actions]."""
    state: Any
    """The recurrent state for the next step, or None for an agent that has none."""


@dataclass
class Step:
    """One step of one episode, as an agent sees it. Episodes that branch share it, so its fields never change."""

    agent: "StatefulAgent"
    observation: Any
    mask: Mask | None
    state: Any
    """The recurrent state before this step."""
    is_first: bool

    @cached_property
    def output(self) -> Output:
        return self.agent.act(self)

    def __deepcopy__(self, memo: object) -> "Step":
        """A user's copy of the state that `predict` returns must not copy the model."""
        return self


class StepPreprocessor(Preprocessor):
    """Makes an agent's `Step`. As a preprocessor, it is advanced at every step of an episode, whoever acts."""

    inner: Preprocessor
    step: Callable[[Any, EnvState], Any]

    def shape(self, env: EnvInfo) -> list[int]:
        return self.inner.shape(env)

    def advance(self, previous: Any, env_state: EnvState) -> Any:
        return self.step(previous, env_state)


class StatefulAgent(ABC):
    """An agent whose state is kept in each episode's `Step`. It gets no batches, so no episode affects another."""

    def __init__(self, spec: AgentSpec) -> None:
        inner = spec.preprocessor
        preprocessor = StepPreprocessor(kind="raw", wrapping=inner.wrapping, inner=inner, step=self._advance)
        self.spec = spec.model_copy(update={"preprocessor": preprocessor})

    @abstractmethod
    def observe(self, previous: Any, env_state: EnvState) -> Any:
        """Return the agent's new observation. `previous` is its last one, or None at the start, and is not changed."""

    @abstractmethod
    def act(self, step: Step) -> Output:
        """Run the agent, and change nothing in `step`."""

    def preferences(self, observations: Sequence[Step]) -> Preferences:
        return np.array([step.output.preferences for step in observations])

    def _advance(self, previous: Step | None, env_state: EnvState) -> Step:
        """Run a recurrent agent at every step. One whose first step gave no state runs only when it is consulted."""
        is_recurrent = previous is not None and (previous.is_first or previous.state is not None)
        state = previous.output.state if previous and is_recurrent else None
        observation = self.observe(previous.observation if previous else None, env_state)
        step = Step(self, observation, env_state.action_mask, state, is_first=previous is None)
        if step.is_first or state is not None:
            _ = step.output
        return step
