"""Situations, and what every labeller is."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import StringConstraints

from llmens.core.settings import Settings
from llmens.envs.state import Snapshot

MAX_SITUATIONS = 26

Status = Literal["ok", "no_match", "unreadable", "refused", "cut_off"]


class Situation(Settings):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] = ""


class Label(NamedTuple):
    situation: int | None
    """An index into the labeller's situations. None unless the status is `ok`."""
    confidence: float | None = None
    reason: str | None = None
    status: Status = "ok"


class Labeller(Protocol):
    @property
    def situations(self) -> list[Situation]: ...

    @property
    def looks_at(self) -> Literal["frame", "state"]:
        """The only part of a moment that it reads."""

    def label(self, moments: Sequence[Snapshot]) -> list[Label]:
        """A moment's label does not depend on the rest of the batch."""
