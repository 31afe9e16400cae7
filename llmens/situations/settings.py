"""The settings of the labellers and their audit."""

from typing import Annotated

from pydantic import Field

from llmens.core.settings import Count, Settings, Whole, omitted
from llmens.rules.situation import MAX_SITUATIONS


class StudentSettings(Settings):
    teacher: str = "auto"
    """`auto`, `llm`, `shipped`, or the path of a sheet of labels."""
    frames: Count = 200

    @property
    def sheet(self) -> str | None:
        return None if self.teacher in ("auto", "llm", "shipped") else self.teacher


class ClusterSettings(Settings):
    situations: Annotated[Count, Field(ge=2, le=MAX_SITUATIONS)] = 4


class TreeSettings(Settings):
    situations: Annotated[Count, Field(ge=2, le=8)] = 5
    """The most leaves. Cross-validation chooses their number."""
    steps: Annotated[Count, Field(le=2_000_000)] | None = None
    """The steps of random switching. By default they follow from the size of the sample."""


class RevisionSettings(Settings):
    rounds: Annotated[Whole, Field(le=4)] = 2
    """With 0, the model writes rules before any agent has played, and no controller."""
    episodes: Annotated[Count, Field(ge=2, le=10_000)] | None = None
    """The most episodes that a controller plays in the rounds. By default they follow from the budget."""


class AuditSettings(Settings):
    frames: Whole = 20
    """The most frames that each of the audit's two checks may ask of the LLM."""
    exam: bool = omitted(True)
    """Whether a model must pass the exam before it labels."""
