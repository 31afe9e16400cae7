"""All that changes while a critic learns, and how it is saved so that a killed job or a larger budget goes on.

A save adds a file for the new segments, and then rewrites the small remainder in `state`, which names those files and
the logs so far. The episodes that were under way are not taken up again.
"""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from llmens.core.errors import UserError
from llmens.core.files import Arrays, files_below, nest, read_arrays, unnest, write_arrays
from llmens.experience.collector import Collector
from llmens.methods.critics.critic import Critic, CriticTrainer, Segment
from llmens.methods.critics.projection import PcaProjection
from llmens.methods.critics.settings import CriticSettings

logger = logging.getLogger(__name__)


@dataclass
class Counters:
    steps: int = 0
    episodes: int = 0
    """The episodes that have begun."""
    updated_at: int = 0
    pull: float = 0.0
    reward_unit: float = 1.0
    value_unit: float = 1.0
    life_cost: float = 0.0
    recent_scores: list[float] = field(default_factory=list)
    snapshot_score: float = 0.0
    snapshot_pull: float = 0.0
    stored: int = 0
    """The steps that have been added to the replay."""
    saves: list[int] = field(default_factory=list)
    """The value of `stored` at each save that added files, which are named after it."""
    logs: list[str] = field(default_factory=list)
    """The files in the job's output at the last save."""


class CriticState:
    def __init__(self, collector: Collector, critic: Critic, settings: CriticSettings) -> None:
        self._collector = collector
        self._critic = critic
        self._settings = settings
        self.rng = collector.rng()
        self.counters = Counters()
        self.snapshot: Arrays = {}
        """The weights with which the recent episodes scored best."""
        self.model: tuple[PcaProjection, CriticTrainer] | None = None
        """It is None until the warm-up has ended."""
        self.replay: list[Segment] = []
        self._unsaved: list[Segment] = []

    def add(self, segment: Segment) -> None:
        self.replay.append(segment)
        self._unsaved.append(segment)
        self.counters.stored += len(segment.actions)

    def save(self) -> None:
        counters, segments, self._unsaved = self.counters, self._unsaved, []
        if not (self._collector.scratch and self._collector.output and self.model):
            return
        if segments:
            counters.saves.append(counters.stored)
            columns = list(zip(*segments, strict=True))[:-1]
            ends = [(len(segment.actions), segment.end) for segment in segments]
            arrays = {str(place): np.concatenate(column) for place, column in enumerate(columns)}
            self._write(f"segments-{counters.stored}", ends, arrays)
        counters.logs = [name for name in files_below(self._collector.output) if name.endswith(".parquet")]
        arrays = nest(snapshot=self.snapshot, projection=self.model[0].state, critic=self.model[1].state())
        self._write("state", [asdict(counters), self.rng.bit_generator.state], arrays)
        for steps in counters.saves:
            if not self._is_in_replay(steps):
                self._path(f"segments-{steps}").unlink(missing_ok=True)

    @classmethod
    def open(cls, collector: Collector, critic: Critic, settings: CriticSettings, most_steps: int) -> Self:
        """Return the saved state, unless it has played more than `most_steps`. Delete the logs that came after it."""
        state = cls(collector, critic, settings)
        if not (collector.scratch and collector.output and any(collector.scratch.glob("*"))):
            return state
        try:
            state._load()
        except (UserError, OSError) as error:
            logger.warning("The critic's saved state is damaged or incomplete, so its learning starts again.")
            logger.debug("The cause: %s", error)
            state = cls(collector, critic, settings)
        if state.counters.steps > most_steps:
            state = cls(collector, critic, settings)
        elif state.model:
            logger.info("The critic's learning resumes at step %d.", state.counters.steps)
        for name in set(files_below(collector.output)) - set(state.counters.logs):
            (collector.output / name).unlink()
        return state

    def _load(self) -> None:
        (counters, rng), arrays = self._read("state")
        self.counters, self.snapshot = Counters(**counters), unnest(arrays, "snapshot")
        projection = PcaProjection(unnest(arrays, "projection"))
        self.model = projection, CriticTrainer(self._critic, projection.size, self._settings, self.rng)
        self.model[1].restore(unnest(arrays, "critic"))
        self._critic.pull = self.counters.pull
        self.rng.bit_generator.state = rng
        for steps in filter(self._is_in_replay, self.counters.saves):
            ends, columns = self._read(f"segments-{steps}")
            starts = np.cumsum([length for length, _ in ends[:-1]], dtype=int)
            parts = [np.split(columns[str(place)], starts) for place in range(len(columns))]
            self.replay += map(Segment._make, zip(*parts, (end for _, end in ends), strict=True))

    def _is_in_replay(self, saved_at: int) -> bool:
        """Whether the steps that have followed a save are too few to fill the replay by themselves."""
        return self.counters.saves[-1] - saved_at < self._settings.replay_size

    def _path(self, name: str) -> Path:
        assert self._collector.scratch
        return self._collector.scratch / f"{name}.safetensors"

    def _write(self, name: str, content: object, arrays: Arrays) -> None:
        """The JSON is stored as an array, since the header is limited in size and not covered by the checksum."""
        text = np.frombuffer(json.dumps(content, default=np.ndarray.tolist).encode(), np.uint8)
        write_arrays(self._path(name), "critic_learning", {}, {"json": text, **arrays})

    def _read(self, name: str) -> tuple[Any, Arrays]:
        _, arrays = read_arrays(self._path(name), "critic_learning")
        return json.loads(arrays.pop("json").tobytes()), arrays
