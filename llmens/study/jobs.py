"""Pieces of a stage that can run in any order, in any process."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from llmens.core.progress import OnProgress

Result_co = TypeVar("Result_co", covariant=True)
_Result = TypeVar("_Result")


class Job(Protocol[Result_co]):
    @property
    def name(self) -> str: ...

    @property
    def calls_llm(self) -> bool:
        """Such jobs run one at a time beside the stage, so that a local model is loaded once."""

    def run(self, device: str, on_progress: OnProgress) -> Result_co: ...


class RunJobs(Protocol):
    def __call__(self, jobs: Sequence[Job[_Result]]) -> list[_Result]:
        """Results come in the order of the jobs."""
