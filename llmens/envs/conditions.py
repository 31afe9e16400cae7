"""An environment that plays each episode under the condition that its seed picks."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from llmens.envs.config import condition_index
from llmens.envs.env import Env


def with_conditions(factories: Sequence[Callable[[], Env]], *, side_by_side: bool) -> Env:
    """There is a factory for each condition. Unless `side_by_side`, only one instance is open at a time.

    Each change of condition then makes a new instance, so any running statistics of its observations start again.
    """
    return cast(Env, _Proxy(factories, side_by_side))


class _Proxy:
    """It stands for the instance of the present condition. An unseeded reset stays in that condition."""

    replay = Env.replay

    def __init__(self, factories: Sequence[Callable[[], Env]], side_by_side: bool) -> None:
        self._factories = factories
        self._side_by_side = side_by_side
        self._present = factories[0]()
        self._instances = {0: self._present}
        self._condition = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._present, name)

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self._enter(condition_index(seed, len(self._factories)))
        self._present.reset(seed, options)

    def close(self) -> None:
        while self._instances:
            self._instances.popitem()[1].close()

    def branch_from(self, other: "_Proxy", rng: np.random.Generator) -> None:
        self._enter(other._condition)
        self._present.branch_from(other._present, rng)

    def _enter(self, condition: int) -> None:
        if condition not in self._instances:
            if not self._side_by_side:
                self.close()
            self._instances[condition] = self._factories[condition]()
        self._condition, self._present = condition, self._instances[condition]
