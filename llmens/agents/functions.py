"""Any Python function as a member of a pool."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from llmens.agents.agent import AgentSpec, Kind, Preferences
from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.failures import PlayError
from llmens.envs.preprocessing import Preprocessor

_UNCHOSEN = -100.0  # a probability of 4e-44, yet finite, so that combiners can add and subtract it


class FunctionAgent:
    """`function` takes one Gymnasium observation, and returns an action (from 0) or one number for each action."""

    def __init__(
        self, function: Callable[[Any], Any], actions: int, kind: Kind = "values", name: str = "function"
    ) -> None:
        self.function = function
        self.actions = actions
        self.name = name
        self.traits = AgentSpec(kind=kind, view=Preprocessor(kind="raw"), algorithm="function", actions=actions)

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        return np.array([self._call(observation) for observation in observations]).reshape(-1, self.actions)

    def _call(self, observation: Any) -> Preferences:
        try:
            returned = self.function(copy.deepcopy(observation))  # other members see the same observation
        except USER_FAILURES as error:
            raise PlayError(f'the function "{self.name}" raised {describe_exception(error)}') from error
        try:
            answer = np.asarray(returned)
        except (TypeError, ValueError, RuntimeError):
            raise self._wrong(returned) from None
        if answer.size == 1 and answer.dtype.kind in "biu" and 0 <= answer.item() < self.actions:
            return np.where(np.arange(self.actions) == answer.item(), 0.0, _UNCHOSEN)
        is_row = answer.shape in ((self.actions,), (1, self.actions))
        if is_row and answer.dtype.kind in "biuf" and np.isfinite(answer).all():
            return answer.astype(np.float64).ravel()
        raise self._wrong(returned)

    def _wrong(self, returned: object) -> PlayError:
        return PlayError(
            f'the function "{self.name}" returned {repr(returned)[:80]}. It must return an action (an integer from 0 '
            f"to {self.actions - 1}) or {self.actions} finite numbers, one for each action."
        )
