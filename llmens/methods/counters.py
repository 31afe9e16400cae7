"""How far a learner has got, which it saves so that a killed job or a larger budget goes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from llmens.core.files import files_below
from llmens.experience.parquet import read_part
from llmens.policies.episode import Episode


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

    def check_logs(self, output: Path) -> None:
        """Raise `DamagedFileError` unless all the logs of the last save can be read."""
        for name in self.logs:
            read_part(output / name)

    def delete_later_logs(self, output: Path) -> None:
        for name in set(files_below(output)) - set(self.logs):
            (output / name).unlink()
