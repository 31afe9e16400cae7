"""Action spaces: sampling, exploring, masking, and an action's form in the environment.

Inside llmens a discrete action is an integer from 0, a multi-discrete one a flat array of such integers, and a
continuous one a flat array in the environment's own units.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.core.errors import UserError

Action = Any
ActionKind = Literal["discrete", "multi_discrete", "box"]
Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
"""True for each action that is allowed. The parts of a multi-discrete action are joined, as in sb3-contrib."""


def draw(probabilities: Array, uniforms: Array) -> NDArray[np.int64]:
    """Draw an action from each row of [..., actions], given one uniform number from [0, 1) for each row."""
    cumulative = probabilities.cumsum(axis=-1)
    return np.asarray((cumulative <= uniforms[..., None] * cumulative[..., -1:]).sum(axis=-1))


class ActionSpace(ABC):
    kind: ClassVar[ActionKind]
    size: int
    """The width of an agent's output: a score for each choice, or the values of a continuous action."""
    low: Array
    high: Array
    """The bounds of each value of an action."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, mask: Mask | None = None) -> Action:
        """Draw an allowed action uniformly."""

    @abstractmethod
    def to_env(self, action: Action) -> Any:
        """Return the action as Gymnasium's `step` takes it."""

    @abstractmethod
    def from_env(self, action: Any) -> Action: ...

    @abstractmethod
    def likeliest(self, outputs: Array, masks: Mask | None) -> list[Action]:
        """Return the deterministic action for each row of a policy's outputs, which are [batch, size].

        The outputs are probabilities, or the continuous actions themselves.
        """

    @abstractmethod
    def explore(
        self, outputs: Array, masks: Mask | None, epsilon: Array, noise: Array, rngs: Sequence[np.random.Generator]
    ) -> list[Action]:
        """Draw an action from each row, or with probability `epsilon` a uniform one.

        `noise` is the standard deviation that is added to a continuous action, as a share of half its range. Every
        call draws equally from each row's generator, so that paired episodes share their randomness.
        """


class MultiDiscreteActions(ActionSpace):
    kind: ClassVar[ActionKind] = "multi_discrete"

    def __init__(self, counts: Any, start: Any) -> None:
        self.counts: list[int] = np.ravel(counts).tolist()
        self.size = sum(self.counts)
        self.parts = [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(self.counts, initial=0))]
        """Where each part's choices lie among an agent's outputs."""
        self.low, self.high = np.zeros(len(self.counts)), np.array(self.counts) - 1.0
        self.start = np.asarray(start)

    def by_part(self, function: Callable[[Array], Array], scores: Array) -> Array:
        """Apply a function to the scores of each part, which lie along the last axis, and join the results."""
        if len(self.parts) == 1:
            return function(scores)
        return np.concatenate([function(scores[..., part]) for part in self.parts], axis=-1)

    def as_mask(self, given: Any) -> Mask:
        """Read one mask, flat or as a list of parts. Raise `ValueError` with the cause if it does not fit."""
        try:
            mask = given.ravel() if isinstance(given, np.ndarray) else np.concatenate([np.ravel(one) for one in given])
        except (TypeError, ValueError):
            mask = np.empty(0)
        if mask.shape != (self.size,) or not (mask.dtype == bool or ((mask == 0) | (mask == 1)).all()):
            raise ValueError(f"is not {self.size} booleans, one for each action, but {given!r:.80}")
        if not all(mask[part].any() for part in self.parts):
            raise ValueError("allows no action")
        return mask.astype(bool)

    def sample(self, rng: np.random.Generator, mask: Mask | None = None) -> Action:
        allowed = np.ones(self.size, bool) if mask is None else mask
        choices = [np.flatnonzero(allowed[part]) for part in self.parts]
        return self._actions(np.array([[one[rng.integers(len(one))] for one in choices]]))[0]

    def to_env(self, action: Action) -> Any:
        return action.reshape(self.start.shape) + self.start

    def from_env(self, action: Any) -> Action:
        return np.ravel(action - self.start).astype(np.int64)

    def likeliest(self, outputs: Array, masks: Mask | None) -> list[Action]:
        """A tie goes to the lowest action, as in Stable-Baselines3."""
        allowed = outputs if masks is None else np.where(masks, outputs, -np.inf)
        return self._actions(np.stack([allowed[:, part].argmax(axis=-1) for part in self.parts], axis=1))

    def explore(
        self, outputs: Array, masks: Mask | None, epsilon: Array, noise: Array, rngs: Sequence[np.random.Generator]
    ) -> list[Action]:
        count = len(self.parts)
        uniforms = np.array([rng.random(2 * count + 1) for rng in rngs]).T
        explores, chosen = uniforms[count] < epsilon, []
        for part, choice, chance in zip(self.parts, uniforms[:count], uniforms[count + 1 :], strict=True):
            if masks is None:
                probabilities, uniform = outputs[:, part], (chance * (part.stop - part.start)).astype(int)
            else:
                probabilities, uniform = outputs[:, part] * masks[:, part], draw(masks[:, part].astype(float), chance)
            chosen.append(np.where(explores, uniform, draw(probabilities, choice)))
        return self._actions(np.stack(chosen, axis=1))

    def _actions(self, choices: NDArray[np.int64]) -> list[Action]:
        """[batch, parts] -> one action for each row."""
        return list(choices)


class DiscreteActions(MultiDiscreteActions):
    """A single choice, whose actions are plain integers."""

    kind = "discrete"

    def __init__(self, count: int, start: int = 0) -> None:
        super().__init__(count, start)
        self._first = start

    def to_env(self, action: Action) -> Any:
        return action + self._first

    def from_env(self, action: Any) -> Action:
        return int(action) - self._first

    def _actions(self, choices: NDArray[np.int64]) -> list[Action]:
        return list(choices[:, 0].tolist())


class BoxActions(ActionSpace):
    kind = "box"

    def __init__(self, low: Any, high: Any, dtype: str) -> None:
        self.shape, self._dtype = np.shape(low), np.dtype(dtype)
        self.low = np.array(low, np.float64).ravel()
        self.high = np.array(high, np.float64).ravel()
        self.size = len(self.low)
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = np.where(bounded, self.low, 0), np.where(bounded, self.high, 0)
        self.half_range: Array = np.where(bounded, (high - low) / 2, 1)
        """It is 1 for a value without both bounds, whose random actions then lie within 1 of `centre`."""
        self.unit: Array = np.where(self.half_range > 0, self.half_range, 1)
        """What a network's actions are divided by: `half_range`, or 1 for a value whose bounds are equal."""
        self.centre: Array = np.where(bounded, (high + low) / 2, np.clip(0, self.low + 1, self.high - 1))

    def sample(self, rng: np.random.Generator, mask: Mask | None = None) -> Action:
        return self._fitted(self._uniform(rng.random(self.size)))

    def to_env(self, action: Action) -> Any:
        return action.astype(self._dtype).reshape(self.shape)

    def from_env(self, action: Any) -> Action:
        return np.array(action, np.float64).ravel()

    def likeliest(self, outputs: Array, masks: Mask | None) -> list[Action]:
        return list(self._fitted(outputs))

    def explore(
        self, outputs: Array, masks: Mask | None, epsilon: Array, noise: Array, rngs: Sequence[np.random.Generator]
    ) -> list[Action]:
        uniforms = np.array([rng.random(2 * self.size + 1) for rng in rngs])
        actions = np.where(uniforms[:, :1] < epsilon[:, None], self._uniform(uniforms[:, 1::2]), outputs)
        if noise.any():
            from scipy.special import ndtri

            actions = actions + noise[:, None] * self.half_range * ndtri(uniforms[:, 2::2].clip(1e-12))
        return list(self._fitted(actions))

    def _uniform(self, uniforms: Array) -> Array:
        return np.asarray(self.centre + (2 * uniforms - 1) * (self.half_range + 0.5 * (self._dtype.kind != "f")))

    def _fitted(self, actions: Array) -> Array:
        """Clip to the bounds, and round to what the environment gets.

        A matrix product's last digits depend on the size of the batch, and a simulator magnifies any difference.
        So even a space of doubles gets single precision.
        """
        rounded = actions.astype(np.float32) if self._dtype.kind == "f" else actions.round()
        return np.asarray(np.minimum(np.maximum(rounded, self.low), self.high))


def describe_actions(space: spaces.Space[Any]) -> dict[str, Any] | None:
    """Describe a space as JSON. A `Discrete` one needs no description beyond its size and start, and gives None."""
    match space:
        case spaces.Discrete():
            return None
        case spaces.MultiDiscrete():
            return {"type": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.Box():  # JSON has no infinity, so the bounds are text
            low, high = (bound.astype(np.float64).astype(str).tolist() for bound in (space.low, space.high))
            return {"type": "box", "low": low, "high": high, "dtype": space.dtype.name}
    raise UserError(
        f"its actions are {space!s:.80}, and llmens plays Discrete, MultiDiscrete and Box actions. "
        "Turn them into one of those with a gymnasium.ActionWrapper."
    )


def build_actions(description: dict[str, Any]) -> ActionSpace:
    if description["type"] == "box":
        return BoxActions(description["low"], description["high"], description["dtype"])
    return MultiDiscreteActions(description["n"], description["start"])
