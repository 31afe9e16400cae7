"""How far a learner has got, which it saves so that a killed job or a larger budget goes on."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from llmens.core.errors import UserError
from llmens.core.files import files_below
from llmens.experience.parquet import read_part
from llmens.policies.episode import Episode

logger = logging.getLogger(__name__)

Saved = TypeVar("Saved")


@dataclass
class LearningCounters:
    steps: int = 0
    episodes: int = 0
    """The episodes that have begun."""
    recent_scores: list[float] = field(default_factory=list)
    snapshot_score: float = 0.0
    logs: list[str] = field(default_factory=list)
    """The files in the job's output at the last save."""

    def add(self, batch: Sequence[Episode]) -> None:
        """Count a step of each of these episodes."""
        self.steps += len(batch)
        self.episodes = max(self.episodes, *(episode.index + 1 for episode in batch))

    def add_scores(self, ended: Sequence[Episode], most: int) -> None:
        self.recent_scores = [*self.recent_scores, *(episode.objective_score for episode in ended)][-most:]

    def note_logs(self, output: Path) -> None:
        self.logs = [name for name in files_below(output) if name.endswith(".parquet")]

    @classmethod
    def resume(
        cls, read: Callable[[], tuple[dict[str, Any], Saved]], output: Path, most_steps: int
    ) -> tuple[Self, Saved | None]:
        """Return the counters and the rest of a save, unless it or a log is damaged or it is past `most_steps`.

        The logs in `output` that the returned counters do not name are deleted.
        """
        counters, saved = cls(), None
        try:
            fields, rest = read()
            if fields["steps"] <= most_steps:
                for name in fields["logs"]:
                    read_part(output / name)
                counters, saved = cls(**fields), rest
                logger.info("Learning resumes at step %d.", counters.steps)
        except (UserError, OSError) as error:
            logger.warning("A learnt method's saved state is damaged or incomplete, so its learning starts again.")
            logger.debug("The cause: %s", error)
        for name in set(files_below(output)) - set(counters.logs):
            (output / name).unlink()
        return counters, saved
