"""What every member of a pool is."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from llmens.config.strict import Settings
from llmens.envs.views import View

Preferences = NDArray[np.float64]
Perception = tuple[list[NDArray[Any]], Preferences]
"""Features, as arrays of [batch, values], and the preferences that follow from them."""
Kind = Literal["values", "logits"]


class Traits(Settings):
    """What an agent's numbers mean, and what it was trained on. None stands for unknown."""

    kind: Kind
    view: View
    algorithm: str
    input_shape: list[int] | None = None
    """After the view."""
    actions: int | None = None
    sticky: float | None = None
    frame_skip: int | None = None
    fire_on_new_life: bool = False
    """Trained behind a wrapper that pressed FIRE at the start of each life, so it never learnt to serve."""


class Agent(Protocol):
    @property
    def traits(self) -> Traits: ...

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        """A batch of observations, as `traits.view` gives them, to [batch, actions]."""
