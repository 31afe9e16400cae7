"""All that changes while a critic learns, and how it is saved so that a killed job or a larger budget goes on.

A save adds a file for the new segments, and then rewrites the small remainder in `state`, which names those files and
the logs so far. The episodes that were under way are not taken up again.
"""

import json
from dataclasses import asdict, dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import numpy as np

from llmens.core.files import Arrays, nest, read_arrays, unnest, write_arrays
from llmens.experience.collector import Collector
from llmens.methods.counters import LearningCounters
from llmens.methods.critics.critic import Critic, CriticTrainer, Segment
from llmens.methods.critics.encoder import Encoder, EncoderTrainer
from llmens.methods.critics.projection import PcaProjection
from llmens.methods.critics.settings import CriticSettings


@dataclass
class Counters(LearningCounters):
    updated_at: int = 0
    pull: float = 0.0
    reward_unit: float = 1.0
    value_unit: float = 1.0
    life_cost: float = 0.0
    snapshot_pull: float = 0.0
    has_new_scores: bool = False
    """Whether an episode has ended since the last update."""
    replay_size: int = 0
    """In steps. It is below the setting where so many images would take too much memory."""
    stored: int = 0
    """The steps that have been added to the replay."""
    saves: list[int] = field(default_factory=list)
    """The value of `stored` at each save that added files, which are named after it."""


class CriticState:
    def __init__(self, collector: Collector, critic: Critic, encoder: Encoder | None, settings: CriticSettings) -> None:
        self._collector = collector
        self._critic = critic
        self.encoder = encoder
        self._settings = settings
        self.rng = collector.rng()
        self.counters = Counters()
        self.snapshot: Arrays = {}
        """The weights with which the recent episodes scored best."""
        self.trainer: CriticTrainer | None = None
        """It is None until the warm-up has ended."""
        self.replay: list[Segment] = []
        self._unsaved: list[Segment] = []

    def start_training(self, projection: PcaProjection) -> CriticTrainer:
        encoder = self.encoder and EncoderTrainer(self.encoder, self._collector.resources, self._settings, self.rng)
        self.trainer = CriticTrainer(self._critic, projection, encoder, self._settings, self.rng)
        return self.trainer

    def add(self, segment: Segment) -> None:
        self.replay.append(segment)
        self._unsaved.append(segment)
        self.counters.stored += len(segment.actions)

    def save(self) -> None:
        counters, segments, self._unsaved = self.counters, self._unsaved, []
        if not (self._collector.scratch and self._collector.output and self.trainer):
            return
        if segments:
            counters.saves.append(counters.stored)
            *columns, _, images = zip(*segments, strict=True)
            ends = [(len(one.actions), one.end, list(map(len, one.images))) for one in segments]
            arrays = {str(place): np.concatenate(column) for place, column in enumerate(columns)}
            arrays["images"] = np.frombuffer(b"".join(map(b"".join, images)), np.uint8)
            self._write(f"segments-{counters.stored}", ends, arrays)
        counters.note_logs(self._collector.output)
        arrays = nest(snapshot=self.snapshot, projection=self.trainer.projection.state, critic=self.trainer.state())
        self._write("state", [asdict(counters), self.rng.bit_generator.state], arrays)
        for steps in counters.saves:
            if not self._is_in_replay(steps):
                self._path(f"segments-{steps}").unlink(missing_ok=True)

    @classmethod
    def open(
        cls, collector: Collector, critic: Critic, encoder: Encoder | None, settings: CriticSettings, most_steps: int
    ) -> Self:
        """Return the saved state, unless it has played more than `most_steps`. Delete the logs that came after it."""
        state = cls(collector, critic, encoder, settings)
        if not (collector.scratch and collector.output and any(collector.scratch.glob("*"))):
            return state
        _, loaded = Counters.resume(state._load, collector.output, most_steps)
        return loaded or cls(collector, critic, encoder, settings)

    def _load(self) -> tuple[dict[str, Any], Self]:
        (counters, rng), arrays = self._read("state")
        self.counters, self.snapshot = Counters(**counters), unnest(arrays, "snapshot")
        self.start_training(PcaProjection(unnest(arrays, "projection"))).restore(unnest(arrays, "critic"))
        self._critic.pull = self.counters.pull
        self.rng.bit_generator.state = rng
        for steps in filter(self._is_in_replay, self.counters.saves):
            ends, columns = self._read(f"segments-{steps}")
            lengths, kinds, sizes = zip(*ends, strict=True)
            content = BytesIO(columns.pop("images").tobytes())
            images = [list(map(content.read, own)) for own in sizes]
            parts = [np.split(columns[str(place)], np.cumsum(lengths[:-1], dtype=int)) for place in range(len(columns))]
            self.replay += map(Segment._make, zip(*parts, kinds, images, strict=True))
        return counters, self

    def _is_in_replay(self, saved_at: int) -> bool:
        """Whether the steps that have followed a save are too few to fill the replay by themselves."""
        return self.counters.saves[-1] - saved_at < self.counters.replay_size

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
