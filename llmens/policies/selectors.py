"""The protocol of selectors, which decide who acts at each step."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from llmens.envs.state import frame_hash
from llmens.policies.combiners import Array
from llmens.policies.episode import Episode, Labelled
from llmens.situations.labeller import Labeller

State = TypeVar("State")


class Decision(NamedTuple, Generic[State]):
    """Who acts in one episode from this step on, and the selector's new state for that episode."""

    actor: int
    """An index into the policy's actors."""
    state: State
    label: Labelled | None = None
    """The label that the selector took at this step, for the log."""
    preferences: Array | None = None
    """The actor's preferences at this step, where the selector had to compute them anyway."""
    extras: Any = None
    """Whatever a learner wants to keep of this step. The policy appends it to `Episode.extras`."""


class Selector(Protocol[State]):
    """A selector keeps nothing between calls, so an episode's course depends on its seed and not on its batch."""

    def initial_state(self, rng: np.random.Generator) -> State:
        """Return the state for a new episode. A selector that draws at random keeps the episode's `rng` in it."""

    def select(self, batch: Sequence[Episode], states: Sequence[State]) -> Mapping[int, Decision[State]]:
        """Decide for the rows of the batch that are due, and change no episode. The other rows keep their actor."""


class CannotPlayError(Exception):
    """A selector has met an episode that it cannot finish. Its method is then withdrawn, and the message says why."""


def due_rows(batch: Sequence[Episode], interval: int) -> list[int]:
    """Return the rows whose episode is at a multiple of `interval` steps."""
    return [row for row, episode in enumerate(batch) if episode.step % interval == 0]


def label_rows(labeller: Labeller, batch: Sequence[Episode], rows: Sequence[int]) -> dict[int, Labelled]:
    """Label the present state of the episodes in these rows."""
    labels = labeller.label([batch[row].env_state for row in rows]) if rows else []
    hashes = [frame_hash(batch[row].env_state.frame) if labeller.looks_at == "frame" else None for row in rows]
    return {row: Labelled(batch[row].step, label, one) for row, label, one in zip(rows, labels, hashes, strict=True)}
