"""Any Python function as a member of a pool."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from llmens.agents.agent import AgentSpec, Kind, Preferences
from llmens.agents.function_copies import copy_function
from llmens.agents.stateful import StepPreprocessor
from llmens.core.seeding import training_seed
from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.actions import ActionSpace, Mask, MultiDiscreteActions
from llmens.envs.checking import CheckedEnv, checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.failures import PlayError, playing
from llmens.envs.preprocessing import Preprocessor
from llmens.envs.state import EnvState, Frame, State

WALK_STEPS = 24
UNCHOSEN = -100.0  # a probability of 4e-44, yet finite, so that combiners can add and subtract it
_COPY_INTERVAL = 200

_Function = Callable[[Any], Any]


@dataclass
class _Turn:
    """One step of an episode of a function with state."""

    preferences: Preferences
    function: _Function | None
    """The episode's copy, until the next step takes it over. A branch from here then makes another from `saved`."""
    saved: _Function
    """A copy from some steps ago, which is never called."""
    since: tuple[Any, ...]
    """The observations since then."""

    def __deepcopy__(self, memo: object) -> "_Turn":
        return self


class FunctionAgent:
    """`function` takes one Gymnasium observation, and returns an action or one number for each discrete choice.

    It is not given the action mask, which the pool applies afterwards. If it names an action that is not allowed, all
    the allowed ones tie. If it may have state, each episode has its own copy, which is called at every step.
    """

    def __init__(
        self, function: _Function, actions: ActionSpace, kind: Kind = "values", name: str = "function"
    ) -> None:
        self.function = function
        self.actions = actions
        self.name = name
        preprocessor = Preprocessor(kind="raw")
        self.is_recurrent = copy_function(function).has_state
        if self.is_recurrent:
            preprocessor = StepPreprocessor(kind="raw", inner=preprocessor, step=self._advance)
        kind = "actions" if actions.kind == "box" else kind
        self.spec = AgentSpec(kind=kind, preprocessor=preprocessor, algorithm="function", actions=actions.size)

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        rows = [one.preferences if isinstance(one, _Turn) else self._call(self.function, one) for one in observations]
        return np.array(rows).reshape(-1, self.actions.size)

    def _advance(self, previous: _Turn | None, env_state: EnvState) -> _Turn:
        previous = previous or _Turn(np.empty(0), None, self._new_copy(), ())
        function, saved, since = previous.function, previous.saved, previous.since
        previous.function = None
        if function is None:
            function = copy_function(saved).function
            for observation in since:
                self._call(function, observation)
        if len(since) >= _COPY_INTERVAL:
            saved, since = copy_function(function).function, ()
        observation = copy.deepcopy(env_state.observation)
        return _Turn(self._call(function, observation), function, saved, (*since, observation))

    def _new_copy(self) -> _Function:
        """Copy the function, and call its object's `reset()` if it has one, as its owner's loop would."""
        function = copy_function(self.function).function
        reset = getattr(getattr(function, "__self__", function), "reset", None)
        if reset and _takes_no_arguments(reset):
            self._run(reset)
        return function

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except USER_FAILURES as error:
            raise PlayError(f'the function "{self.name}" raised {describe_exception(error)}') from error

    def _call(self, function: _Function, observation: Any) -> Preferences:
        returned = self._run(function, copy.deepcopy(observation))  # other members see the same observation
        start = self.actions.start if isinstance(self.actions, MultiDiscreteActions) else 0
        if (preferences := as_preferences(returned, self.actions, start)) is None:
            raise PlayError(
                f'the function "{self.name}" returned {repr(returned)[:80]}. It must return {_expected(self.actions)}.'
            )
        return preferences


def _takes_no_arguments(function: Any) -> bool:
    with suppress(TypeError, ValueError):
        inspect.signature(function).bind()
        return True
    return False


def as_preferences(returned: object, actions: ActionSpace, start: Any = 0) -> Preferences | None:
    """Read one action (counted from `start` if discrete), or a score for each choice. Return None if it is neither."""
    try:
        answer = np.asarray(returned)
    except (TypeError, ValueError, RuntimeError):
        return None
    if answer.dtype.kind not in "biuf" or not np.isfinite(answer).all():
        return None
    if not isinstance(actions, MultiDiscreteActions):
        fits = answer.size == actions.size
        return answer.astype(np.float64).ravel().clip(actions.low, actions.high) if fits else None
    choices = answer.ravel()
    is_whole = answer.dtype.kind != "f" or (len(choices) != actions.size and not (choices % 1).any())
    if len(choices) == len(actions.counts) and is_whole:
        choices = choices - np.ravel(start)
        if not all(0 <= choice < count for choice, count in zip(choices.tolist(), actions.counts, strict=True)):
            return None
        preferences = np.full(actions.size, UNCHOSEN)
        preferences[choices.astype(int) + [part.start for part in actions.parts]] = 0.0
        return preferences
    return choices.astype(np.float64) if answer.shape in ((actions.size,), (1, actions.size)) else None


def _expected(actions: ActionSpace) -> str:
    if not isinstance(actions, MultiDiscreteActions):
        return f"an action of {actions.size} finite numbers"
    low = np.ravel(actions.start)
    high = low + actions.counts - 1
    action = (
        f"integers from {low.tolist()} to {high.tolist()}" if low[1:].size else f"an integer from {low[0]} to {high[0]}"
    )
    return f"an action as the environment takes it ({action}) or {actions.size} finite numbers, one for each action"


class WalkedState(NamedTuple):
    """A stored `EnvState`. Its frames are empty in a `vector` environment, whose agents see none."""

    observation: Any
    state: State
    action_mask: Mask | None
    lives: int
    frame: Frame
    previous_frame: Frame


def random_walk(config: EnvConfig) -> list[WalkedState]:
    """Return the states of `WALK_STEPS` random steps. They are played once, and serve every check of an agent."""
    return _walk(checked_env(config))


@lru_cache(maxsize=8)
def _walk(checked: CheckedEnv) -> list[WalkedState]:
    rng, states, done, empty = np.random.default_rng(0), [], True, np.empty(0, np.uint8)
    with playing("random"), closing(checked.create_env()) as env:
        for _ in range(WALK_STEPS):
            if done:
                env.reset(training_seed(rng))
            frames = (empty, empty) if env.info.kind == "vector" else (env.frame, env.previous_frame)
            states.append(WalkedState(env.observation, env.state, env.action_mask, env.lives, *frames))
            done = env.step(env.random_action(rng)).done
    return states
