"""The protocol of the labellers that a study can name, and what they are fitted on."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from llmens.envs.config import EnvInfo
from llmens.envs.state import StoredSnapshot
from llmens.llm.client import Llm
from llmens.rules.situation import Situation
from llmens.situations.audit import Agreement
from llmens.situations.labeller import Labeller
from llmens.situations.settings import ClusterSettings, StudentSettings

Need = Literal["frames", "llm", "rules", "teacher", "trials", "revision"]
"""What a labeller may need of a study:

- `frames`: an environment that renders
- `llm`: a model that gives every label
- `rules`: the study's rules
- `teacher`: the labels of `student.teacher`
- `trials`: episodes in which the members take turns at random, on a vector state
- `revision`: a model that writes the study's rules from those episodes
"""


class FrameSample(NamedTuple):
    """Snapshots of sampled episodes. `rows[i]` holds the episode and step of `snapshots[i]`."""

    rows: list[dict[str, Any]]
    snapshots: list[StoredSnapshot]

    @property
    def episodes(self) -> list[str]:
        return [f"{row['method']} r{row['repeat']} e{row['episode']}" for row in self.rows]

    def pick(self, indices: list[int]) -> "FrameSample":
        return FrameSample([self.rows[index] for index in indices], [self.snapshots[index] for index in indices])


@dataclass
class LabellerContext:
    env: EnvInfo
    description: str
    seed: int
    interval: int
    student: StudentSettings
    cluster: ClusterSettings
    root: Path
    """The workspace, against which paths in the settings are resolved."""
    inputs: Mapping[str, str]
    """The hashes of the user's files that the labellers read."""
    llm: Llm | None
    defined: Callable[[str], tuple[list[Situation], str]]
    """Give the situations that the `situations` stage defined for "llm" or "rules", and their source."""
    rules_path: Path
    llm_wrote_rules: bool
    draw: Callable[[int, np.random.Generator], FrameSample]
    """Draw snapshots from the sampled steps that are multiples of the given interval."""
    discovered: Mapping[str, "FittedLabeller"]
    """The labellers that the stage has already fitted to episodes of random switching."""

    @cached_property
    def sample(self) -> FrameSample:
        """The snapshots on which every labeller is audited."""
        return self.draw(self.interval, self.rng("draw"))

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a separate stream for each purpose, so that adding a labeller changes no other."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])


class FittedLabeller(NamedTuple):
    labeller: "FittableLabeller"
    source: str
    """Where its situations and labels came from, in words."""
    llm_requests: int = 0
    held_out: Agreement | None = None
    """Its cross-validated agreement with the labels that it was fitted to."""


class FittableLabeller(Labeller, Protocol):
    needs: ClassVar[tuple[Need, ...]] = ()
    """A study that lacks one of these skips the labeller, and says why."""
    named_situations: ClassVar[bool] = True
    """Whether a person or a model named the situations, as opposed to an algorithm that numbered them."""

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        """Build the labeller that the study calls `name`."""

    def save(self, path: Path) -> None:
        """Write one safetensors file."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file that `save` wrote."""
