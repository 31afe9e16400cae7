"""Situations, labels, and what a policy needs of a labeller."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import StringConstraints

from llmens.core.settings import Settings
from llmens.envs.state import Snapshot

MAX_SITUATIONS = 26

Status = Literal["ok", "no_match", "unreadable", "refused", "cut_off"]
LooksAt = Literal["frame", "state"]


class Situation(Settings):  # a docstring here would enter the LLM's schema, and so the keys of stored replies
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] = ""


class Label(NamedTuple):
    situation: int | None
    """An index into the labeller's situations. It is None unless the status is `ok`."""
    confidence: float | None = None
    reason: str | None = None
    status: Status = "ok"


class Labeller(Protocol):
    situations: list[Situation]
    looks_at: LooksAt
    """The only part of a snapshot that the labeller reads."""

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        """Label each snapshot. No label may depend on the rest of the batch."""
