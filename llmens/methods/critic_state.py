"""All that changes while a critic learns, and how it is saved so that a killed job carries on.

A save adds a file for the episodes that have ended since the last, and one for the new segments. It then rewrites the
small remainder in `state`, which names those files. On resuming, the logs are written again from the saved episodes.
On a CPU, in an environment that repeats from its seed, a resumed job gives the same weights as an unbroken one.
"""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from llmens.core.errors import UserError
from llmens.core.files import Arrays, nest, read_arrays, unnest, write_arrays
from llmens.logs.recorder import Recorder
from llmens.methods.critic import Critic, CriticTrainer, Segment
from llmens.methods.critic_settings import CriticSettings
from llmens.methods.jobs import JobContext
from llmens.methods.projection import PcaProjection
from llmens.policies.episode import Episode, Labelled
from llmens.situations.labeller import Label

logger = logging.getLogger(__name__)

_LOGGED_FIELDS = ("index", "seed", "actors", "actions", "rewards", "labels", "score", "truncated")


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


class CriticState:
    def __init__(self, context: JobContext, critic: Critic, settings: CriticSettings) -> None:
        self._context = context
        self._critic = critic
        self._settings = settings
        self.rng = context.rng()
        self.counters = Counters()
        self.running: list[Episode] = []
        self.snapshot: Arrays = {}
        """The weights with which the recent episodes scored best."""
        self.model: tuple[PcaProjection, CriticTrainer] | None = None
        """It is None until the warm-up has ended."""
        self.replay: list[Segment] = []
        self._unsaved_segments: list[Segment] = []
        self._unsaved_episodes: list[dict[str, Any]] = []

    def add(self, segment: Segment) -> None:
        self.replay.append(segment)
        self._unsaved_segments.append(segment)
        self.counters.stored += len(segment.actions)

    def log(self, episode: Episode) -> None:
        self._unsaved_episodes.append(_logged_fields(episode))

    def save(self) -> None:
        counters, episodes, segments = self.counters, self._unsaved_episodes, self._unsaved_segments
        self._unsaved_episodes, self._unsaved_segments = [], []
        if self._context.scratch is None:
            return
        if segments:
            counters.saves.append(counters.stored)
            self._write(f"episodes-{counters.stored}", episodes, {})
            columns = list(zip(*segments, strict=True))[:-1]
            ends = [(len(segment.actions), segment.end) for segment in segments]
            self._write(f"segments-{counters.stored}", ends, _numbered(map(np.concatenate, columns)))
        running = [
            (_logged_fields(one), one.rng.bit_generator.state, one.action_rng.bit_generator.state)
            for one in self.running
        ]
        arrays = {f"extras{one.index}": _by_column(one.extras) for one in self.running}
        assert self.model
        arrays |= {"projection": self.model[0].state, "critic": self.model[1].state()}
        content = asdict(counters), self.rng.bit_generator.state, running
        self._write("state", content, nest(snapshot=self.snapshot, **arrays))
        for steps in counters.saves:
            if not self._is_in_replay(steps):
                self._path(f"segments-{steps}").unlink(missing_ok=True)

    @classmethod
    def open(cls, context: JobContext, critic: Critic, settings: CriticSettings, recorder: Recorder) -> Self:
        """Return the saved state and log its episodes again, or else return a new state."""
        state = cls(context, critic, settings)
        if not (context.scratch and context.output and any(context.scratch.glob("*"))):
            return state
        for part in list(context.output.rglob("*.parquet")):  # some may have been written after the last save
            part.unlink()
        try:
            episodes = state._load()
        except (UserError, OSError) as error:
            logger.warning("The critic's saved state is damaged or incomplete, so its learning starts again.")
            logger.debug("The cause: %s", error)
            for path in list(context.scratch.glob("*")):
                path.unlink()
            return cls(context, critic, settings)
        for fields in episodes:
            recorder.add(_episode(fields))
        logger.info("The critic's learning resumes at step %d.", state.counters.steps)
        return state

    def _load(self) -> list[dict[str, Any]]:
        """Restore the state, and return the logged fields of the episodes that have ended."""
        (counters, rng, running), arrays = self._read("state")
        self.counters, self.snapshot = Counters(**counters), unnest(arrays, "snapshot")
        projection = PcaProjection(unnest(arrays, "projection"))
        self.model = projection, CriticTrainer(self._critic, projection.size, self._settings, self.rng)
        self.model[1].restore(unnest(arrays, "critic"))
        self._critic.pull = self.counters.pull
        self.rng.bit_generator.state = rng
        for fields, own_rng, action_rng in running:
            episode = _episode(fields)
            episode.rng.bit_generator.state, episode.action_rng.bit_generator.state = own_rng, action_rng
            episode.selector_state, episode.extras = episode.rng, _by_row(unnest(arrays, f"extras{episode.index}"))
            self.running.append(episode)
        for steps in filter(self._is_in_replay, self.counters.saves):
            ends, columns = self._read(f"segments-{steps}")
            starts = np.cumsum([length for length, _ in ends[:-1]], dtype=int)
            parts = [np.split(column, starts) for column in _in_order(columns)]
            self.replay += map(Segment._make, zip(*parts, (end for _, end in ends), strict=True))
        return [fields for steps in self.counters.saves for fields in self._read(f"episodes-{steps}")[0]]

    def _is_in_replay(self, saved_at: int) -> bool:
        """Whether the steps that have followed a save are too few to fill the replay by themselves."""
        return self.counters.saves[-1] - saved_at < self._settings.replay_size

    def _path(self, name: str) -> Path:
        assert self._context.scratch
        return self._context.scratch / f"{name}.safetensors"

    def _write(self, name: str, content: object, arrays: Arrays) -> None:
        """The JSON is stored as an array, since the header is limited in size and not covered by the checksum."""
        text = np.frombuffer(json.dumps(content, default=np.ndarray.tolist).encode(), np.uint8)
        write_arrays(self._path(name), "critic_learning", {}, {"json": text, **arrays})

    def _read(self, name: str) -> tuple[Any, Arrays]:
        _, arrays = read_arrays(self._path(name), "critic_learning")
        return json.loads(arrays.pop("json").tobytes()), arrays


def _logged_fields(episode: Episode) -> dict[str, Any]:
    return {name: getattr(episode, name) for name in _LOGGED_FIELDS}


def _episode(fields: dict[str, Any]) -> Episode:
    episode = Episode(fields["index"], fields["seed"])
    vars(episode).update(fields)
    episode.actions = [np.array(action) if isinstance(action, list) else action for action in episode.actions]
    episode.labels = [Labelled(step, Label(*label), frame) for step, label, frame in fields["labels"]]
    return episode


def _numbered(columns: Iterable[Any]) -> Arrays:
    return {str(place): np.asarray(column) for place, column in enumerate(columns)}


def _in_order(columns: Arrays) -> list[Any]:
    return [columns[str(place)] for place in range(len(columns))]


def _by_column(rows: Sequence[Sequence[Any]]) -> Arrays:
    return _numbered(zip(*rows, strict=True))


def _by_row(columns: Arrays) -> list[Any]:
    return list(zip(*_in_order(columns), strict=True))
