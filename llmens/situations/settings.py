"""The settings of the labellers and their audit."""

from typing import Annotated

from pydantic import Field

from llmens.core.settings import Count, Settings, Whole
from llmens.situations.labeller import MAX_SITUATIONS


class StudentSettings(Settings):
    teacher: str = "auto"
    frames: Count = 200

    @property
    def sheet(self) -> str | None:
        return None if self.teacher in ("auto", "llm", "shipped") else self.teacher


class ClusterSettings(Settings):
    situations: Annotated[Count, Field(ge=2, le=MAX_SITUATIONS)] = 4


class AuditSettings(Settings):
    frames: Whole = 20
    exam: bool = Field(default=True, exclude_if=lambda exam: exam)
    """Whether a model must pass the exam before it labels."""
