"""A member's own observation wrappers as data, which its checkpoint holds, and their state in an episode."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, PrivateAttr

from llmens.core.errors import UserError, did_you_mean
from llmens.core.settings import Settings
from llmens.core.user_code import USER_FAILURES, describe_exception, import_function, reference_to
from llmens.envs.actions import Mask
from llmens.envs.config import EnvInfo, describe, observation_fields, rebuild
from llmens.envs.failures import PlayError
from llmens.envs.images import has_channels_first, image_as_frame
from llmens.envs.member_wrappers import BUILT_IN, GymnasiumWrapper, InnerEnv, MemberWrapper
from llmens.envs.state import EnvState, Frame, State
from llmens.envs.user_env import UserEnvState
from llmens.envs.wrappers import parse_wrapper

FindCode = Callable[[str], Any]
WHOLE_ENV_CURE = "Give it to the environment instead, as `wrappers` (--wrapper module:Class) or in a factory"


@dataclass(frozen=True)
class WrappedState:
    """The `EnvState` that a member meets behind its wrappers."""

    observation: Any
    space: spaces.Space[Any]
    memories: tuple[Any, ...]
    step: int
    action_mask: Mask | None = None
    lives = 0

    @property
    def state(self) -> State:
        return np.array(spaces.flatten(self.space, self.observation), np.float64)

    @property
    def frame(self) -> Frame:
        return image_as_frame(self.observation, channels_first=has_channels_first(self.observation.shape))

    @property
    def previous_frame(self) -> Frame:
        return self.frame


class Wrapping(Settings):
    """The wrappers of one member, and what they were put around. Spaces are JSON text, with their bounds and type."""

    wrappers: Annotated[tuple[str, ...], Field(strict=False)]
    """From the inside out, as `parse_wrapper` reads them: a name in `BUILT_IN`, or the user's `module:Class`."""
    env: str
    time_limit: int | None
    space: str
    action_space: str
    wrapped_space: str
    _code: dict[str, Any] = PrivateAttr(default_factory=dict)
    """The user's classes. A file only names them, so whoever loads it decides whether they are imported."""

    @classmethod
    def of(cls, wrappers: Sequence[str], inner: InnerEnv) -> Self:
        code = {reference: import_function(reference) for reference in user_references(wrappers)}
        return cls(
            wrappers=tuple(wrappers),
            env=inner.name,
            time_limit=inner.time_limit,
            space=_as_text(inner.space),
            action_space=_as_text(inner.action_space),
            wrapped_space=_as_text(_build(wrappers, inner, code)[-1].space),
        ).with_code(code.__getitem__)

    def with_code(self, find_code: FindCode) -> Self:
        """Return a copy that can play, with the user's classes as `find_code` gives them."""
        bound = type(self)(**self.model_dump())
        bound._code.update({reference: find_code(reference) for reference in user_references(self.wrappers)})
        if describe(space := bound.chain[-1].space) != describe(self.observation_space):
            raise UserError(
                f"the wrappers {', '.join(self.wrappers)} give {space!s:.100}, but their member takes "
                f"{self.observation_space!s:.100}. Use the code that it was trained with."
            )
        return bound

    def in_scope(self) -> list[str]:
        """List the wrappers with the references that the user's classes have in the present `object_scope`."""
        parts = [wrapper.partition("(") for wrapper in self.wrappers]
        named = {reference: reference_to(code) for reference, code in self._code.items()}
        return [named.get(name.strip(), name) + bracket + rest for name, bracket, rest in parts]

    @cached_property
    def chain(self) -> list[MemberWrapper]:
        inner = InnerEnv(self.env, _from_text(self.space), _from_text(self.action_space), self.time_limit)
        return _build(self.wrappers, inner, self._code)

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:
        return _from_text(self.wrapped_space)

    def fits(self, env: EnvInfo) -> bool:
        return describe(_from_text(self.space)) == describe(rebuild(env.space))

    def info(self, env: EnvInfo) -> EnvInfo:
        """Describe the environment as the member meets it."""
        return env.model_copy(update=observation_fields(self.observation_space))

    def advance(self, previous: WrappedState | None, env_state: EnvState, action: Any) -> WrappedState:
        """Wrap the observation that followed `action`. At the start of an episode, `previous` and `action` are None."""
        step = previous.step + 1 if previous else 0
        if isinstance(env_state, UserEnvState) and step > (self.time_limit or step) and self._reads_time():
            raise UserError(
                f"a member reads the time that remains, and this episode has passed the limit of {self.time_limit} "
                "steps. When an episode starts, call the ensemble's reset(), or pass episode_start= to predict."
            )
        observation, memories = env_state.observation, list(previous.memories if previous else [None] * len(self.chain))
        for index, wrapper in enumerate(self.chain):
            try:
                observation, memories[index] = wrapper.apply(observation, action, memories[index])
            except USER_FAILURES as error:
                raise PlayError(
                    f"the wrapper {self.wrappers[index]} raised {describe_exception(error)}\nA member's own wrapper "
                    f"has only the observation and the spaces. If it needs more: {WHOLE_ENV_CURE}."
                ) from error
        return WrappedState(observation, self.observation_space, tuple(memories), step, env_state.action_mask)

    def _reads_time(self) -> bool:
        return any(wrapper.startswith("TimeFeatureWrapper") for wrapper in self.wrappers)


def user_references(wrappers: Sequence[str]) -> list[str]:
    """List the `module:Class` of each wrapper that is not built in."""
    return [reference for wrapper in wrappers if ":" in (reference := parse_wrapper(wrapper).reference)]


def _build(wrappers: Sequence[str], inner: InnerEnv, code: dict[str, Any]) -> list[MemberWrapper]:
    chain: list[MemberWrapper] = []
    for wrapper in wrappers:
        name, args, kwargs = parse_wrapper(wrapper)
        if name not in code and name not in BUILT_IN:
            raise UserError(
                f'there is no built-in observation wrapper "{name}". {did_you_mean(name, BUILT_IN)} '
                "Name one of your own as module:Class."
            )
        try:
            if name in code:
                chain.append(GymnasiumWrapper(code[name], inner, *args, **kwargs))
            else:
                chain.append(BUILT_IN[name](inner, *args, **kwargs))
        except USER_FAILURES as error:
            raise UserError(
                f"{wrapper} cannot wrap one member's observations of {inner.name}: {describe_exception(error)}\n"
                f"Check its arguments. If it needs more than the observation and the spaces: {WHOLE_ENV_CURE}."
            ) from error
        inner = inner._replace(space=chain[-1].space)
    return chain


def _as_text(space: spaces.Space[Any]) -> str:
    return json.dumps(describe(space, with_bounds=True))


def _from_text(text: str) -> spaces.Space[Any]:
    return rebuild(json.loads(text), with_bounds=True)
