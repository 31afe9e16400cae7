"""Labels, and what a policy needs of a labeller."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from llmens.envs.state import Snapshot
from llmens.rules.situation import Situation

Status = Literal["ok", "no_match", "unreadable", "refused", "cut_off"]
LooksAt = Literal["frame", "state"]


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
