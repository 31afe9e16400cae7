"""Observation wrappers that one member has to itself, applied to the steps of an environment that others share.

Each is a function of an observation, the action before it, and a memory that is handed on from step to step and never
changed. So one wrapper serves many episodes at once, and an episode can be copied, branched and replayed.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from llmens.envs.pixels import resize_area

_VELOCITIES = {
    "CartPole": [1, 3],
    "MountainCar": [1],
    "MountainCarContinuous": [1],
    "Pendulum": [2],
    "LunarLander": [2, 3, 5],
    "LunarLanderContinuous": [2, 3, 5],
}


class InnerEnv(NamedTuple):
    """What a member's wrapper can know of the environment below it."""

    name: str
    space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    time_limit: int | None


class MemberWrapper(Protocol):
    space: spaces.Space[Any]
    """The space of the observations that it gives."""

    def apply(self, observation: Any, action: Any, memory: Any) -> tuple[Any, Any]:
        """Return the wrapped observation and the next memory. When an episode starts, action and memory are None."""


class _VectorWrapper:
    """A wrapper of a flat Box, which may be the entry "observation" of a goal environment's Dict."""

    space: spaces.Space[Any]

    def __init__(self, inner: InnerEnv) -> None:
        self._parts = dict(inner.space.spaces) if isinstance(inner.space, spaces.Dict) else None
        box = inner.space if self._parts is None else self._parts.get("observation")
        if not isinstance(box, spaces.Box) or len(box.shape) != 1:
            raise ValueError('it needs a flat Box, or a Dict that has one under "observation"')
        self.box = box

    def declare(self, low: NDArray[Any], high: NDArray[Any]) -> None:
        box = spaces.Box(low.astype(self.box.dtype), high.astype(self.box.dtype), dtype=self.box.dtype.type)
        self.space = box if self._parts is None else spaces.Dict(list((self._parts | {"observation": box}).items()))

    def apply(self, observation: Any, action: Any, memory: Any) -> tuple[Any, Any]:
        if self._parts is None:
            return self.transform(np.asarray(observation), action, memory)
        vector, memory = self.transform(np.asarray(observation["observation"]), action, memory)
        return {**observation, "observation": vector}, memory

    def transform(self, vector: NDArray[Any], action: Any, memory: Any) -> tuple[NDArray[Any], Any]:
        raise NotImplementedError


class _TimeFeature(_VectorWrapper):
    """Appends the share of the time limit that remains. As in sb3-contrib, `max_steps` counts where there is none."""

    def __init__(self, inner: InnerEnv, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(inner)
        if max_steps < 1:
            raise ValueError("max_steps must be 1 or more")
        self._max_steps, self._test_mode = inner.time_limit or max_steps, test_mode
        self.declare(np.append(self.box.low, 0), np.append(self.box.high, 1))

    def transform(self, vector: NDArray[Any], action: Any, memory: Any) -> tuple[NDArray[Any], Any]:
        step = memory or 0
        remaining = 1.0 if self._test_mode else 1 - step / self._max_steps
        return np.append(vector, np.array(remaining, self.box.dtype)), step + 1


class _History(_VectorWrapper):
    """Gives the last `horizon` observations and then as many actions, oldest first, with zeros before the start.

    The actions are those that were taken, whichever member chose them.
    """

    def __init__(self, inner: InnerEnv, horizon: int = 2) -> None:
        super().__init__(inner)
        actions = inner.action_space
        if not isinstance(actions, spaces.Box) or not 1 <= horizon <= 10_000:
            raise ValueError("it needs continuous actions, and a horizon from 1 to 10,000")
        self._start = np.zeros(horizon * self.box.low.size), np.zeros(horizon * actions.low.size)
        low, high = ((self.box.low, actions.low), (self.box.high, actions.high))
        self.declare(*(np.concatenate([np.tile(part.ravel(), horizon) for part in bound]) for bound in (low, high)))

    def transform(self, vector: NDArray[Any], action: Any, memory: Any) -> tuple[NDArray[Any], Any]:
        observations, actions = memory or self._start
        observations = np.append(observations[vector.size :], vector)
        if action is not None:
            actions = np.append(actions[np.size(action) :], action)
        return np.append(observations, actions), (observations, actions)


class _MaskVelocity(_VectorWrapper):
    """Sets the velocities of a classic control task to zero."""

    def __init__(self, inner: InnerEnv) -> None:
        super().__init__(inner)
        if inner.name not in _VELOCITIES:
            raise ValueError(f"it knows only the velocities of {', '.join(_VELOCITIES)}")
        self.space, self._velocities = inner.space, _VELOCITIES[inner.name]

    def transform(self, vector: NDArray[Any], action: Any, memory: Any) -> tuple[NDArray[Any], Any]:
        masked = vector.copy()
        masked[self._velocities] = 0
        return masked, None


class _SpacesOnly(gymnasium.Env[Any, Any]):
    def __init__(self, inner: InnerEnv) -> None:
        self.observation_space, self.action_space = copy.deepcopy((inner.space, inner.action_space))
        self.spec = EnvSpec("Member-v0", max_episode_steps=inner.time_limit)


class GymnasiumWrapper:
    """A `gymnasium.ObservationWrapper`, put around an environment that has nothing but its spaces."""

    def __init__(self, make: Callable[..., Any], inner: InnerEnv, /, *args: Any, **kwargs: Any) -> None:
        self._wrapper = make(env := _SpacesOnly(inner), *args, **kwargs)
        plain = gymnasium.ObservationWrapper
        if not isinstance(self._wrapper, plain) or self._wrapper.env is not env:
            raise ValueError("it is not one gymnasium.ObservationWrapper")
        if type(self._wrapper).step is not plain.step or type(self._wrapper).reset is not plain.reset:
            raise ValueError("it has a step or reset of its own, and only its method `observation` would be called")
        self.space = self._wrapper.observation_space

    def apply(self, observation: Any, action: Any, memory: Any) -> tuple[Any, Any]:
        # Other members see the same observation, and the wrapper may write every result into one buffer.
        return copy.deepcopy(self._wrapper.observation(copy.deepcopy(observation))), None


class _Resize:
    """Gymnasium's wrapper, which itself needs OpenCV. Before Gymnasium 1.0 the shape was one number."""

    def __init__(self, inner: InnerEnv, shape: int | list[int]) -> None:
        self._height, self._width = (shape, shape) if isinstance(shape, int) else shape
        if not isinstance(inner.space, spaces.Box) or inner.space.dtype != np.uint8 or len(inner.space.shape) < 2:
            raise ValueError("it needs images of bytes")
        if min(self._height, self._width) < 1:
            raise ValueError("its shape must be positive")
        self.space: spaces.Space[Any] = spaces.Box(
            0, 255, (self._height, self._width, *inner.space.shape[2:]), np.uint8
        )

    def apply(self, observation: Any, action: Any, memory: Any) -> tuple[Any, Any]:
        return resize_area(np.asarray(observation), self._height, self._width), None


BUILT_IN: dict[str, Callable[..., MemberWrapper]] = {
    "TimeFeatureWrapper": _TimeFeature,
    "HistoryWrapper": _History,
    "HistoryWrapperObsDict": _History,
    "MaskVelocityWrapper": _MaskVelocity,
    "ResizeObservation": _Resize,
    "YAMLCompatResizeObservation": _Resize,
    "FlattenObservation": partial(GymnasiumWrapper, gymnasium.wrappers.FlattenObservation),
    "FilterObservation": partial(GymnasiumWrapper, gymnasium.wrappers.FilterObservation),
    "GrayscaleObservation": partial(GymnasiumWrapper, gymnasium.wrappers.GrayscaleObservation),
}
"""The wrappers that the RL Zoo's configs use, by their class names. Each takes an `InnerEnv` and its own arguments."""
