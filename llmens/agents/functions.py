"""Any Python function as a member of a pool."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from llmens.agents.agent import AgentSpec, Kind, Preferences
from llmens.core.errors import UserError
from llmens.core.seeding import training_seed
from llmens.core.user_code import USER_FAILURES, describe_exception
from llmens.envs.actions import ActionSpace, MultiDiscreteActions
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.failures import PlayError, playing
from llmens.envs.preprocessing import Preprocessor

_PROBED_STEPS = 16
UNCHOSEN = -100.0  # a probability of 4e-44, yet finite, so that combiners can add and subtract it


class FunctionAgent:
    """`function` takes one Gymnasium observation, and returns an action or one number for each discrete choice.

    It is not given the action mask, which the pool applies afterwards. If it names an action that is not allowed, all
    the allowed ones tie.
    """

    def __init__(
        self, function: Callable[[Any], Any], actions: ActionSpace, kind: Kind = "values", name: str = "function"
    ) -> None:
        self.function = function
        self.actions = actions
        self.name = name
        kind = "actions" if actions.kind == "box" else kind
        self.traits = AgentSpec(kind=kind, view=Preprocessor(kind="raw"), algorithm="function", actions=actions.size)

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        return np.array([self._call(observation) for observation in observations]).reshape(-1, self.actions.size)

    def _call(self, observation: Any) -> Preferences:
        try:
            returned = self.function(copy.deepcopy(observation))  # other members see the same observation
        except USER_FAILURES as error:
            raise PlayError(f'the function "{self.name}" raised {describe_exception(error)}') from error
        if (preferences := as_preferences(returned, self.actions)) is None:
            raise PlayError(
                f'the function "{self.name}" returned {repr(returned)[:80]}. It must return {_expected(self.actions)}.'
            )
        return preferences


def as_preferences(returned: object, actions: ActionSpace) -> Preferences | None:
    """Read one action (counted from 0 if discrete), or a score for each choice. Return None if it is neither."""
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
    if len(choices) == len(actions.counts) and answer.dtype.kind != "f":
        if not all(0 <= choice < count for choice, count in zip(choices.tolist(), actions.counts, strict=True)):
            return None
        preferences = np.full(actions.size, UNCHOSEN)
        preferences[choices.astype(int) + [part.start for part in actions.parts]] = 0.0
        return preferences
    return choices.astype(np.float64) if answer.shape in ((actions.size,), (1, actions.size)) else None


def _expected(actions: ActionSpace) -> str:
    if not isinstance(actions, MultiDiscreteActions):
        return f"an action of {actions.size} finite numbers"
    action = (
        f"integers from 0, below {actions.counts}" if actions.counts[1:] else f"an integer from 0 to {actions.size - 1}"
    )
    return f"an action ({action}) or {actions.size} finite numbers, one for each action"


def check_no_memory(agents: Sequence[FunctionAgent], config: EnvConfig) -> None:
    """Refuse a function whose answers depend on its earlier calls, which come from other episodes in play.

    Each is asked about the same observations in two orders, three times over. One that answers at random does not
    repeat itself in either order. One with memory repeats itself in each, and differs between them.
    """
    observations = random_observations(config) if agents else []
    for agent in agents:
        answers = []
        for step in (1, -1):
            with playing(f"agent:{agent.name}"):
                _, second, third = (agent.preferences(observations[::step])[::step] for _ in range(3))
            if np.array_equal(second, third):
                answers.append(third)
        if len(answers) == 2 and not np.allclose(answers[0], answers[1]):
            raise UserError(
                f'the function "{agent.name}" remembers earlier calls. Episodes are played side by side, and members '
                "take turns, so its scores would be wrong. Make it a function of the observation alone: keep what it "
                "remembers in an observation wrapper, such as FrameStackObservation, given as `wrappers`."
            )


def random_observations(config: EnvConfig) -> list[Any]:
    rng, observations, done = np.random.default_rng(0), [], True
    with playing("random"), closing(checked_env(config).create_env()) as env:
        for _ in range(_PROBED_STEPS):
            if done:
                env.reset(training_seed(rng))
            observations.append(copy.deepcopy(env.observation))
            done = env.step(env.random_action(rng)).done
    return observations
