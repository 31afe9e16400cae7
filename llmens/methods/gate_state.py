"""All that changes while a gate learns, and how it is saved so that a killed job carries on.

A save adds a file for the episodes that have ended since the last, and one for their segments. It then rewrites the
small remainder in `state`, which names those files. On resuming, the logs are written again from the saved episodes.
"""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from llmens.agents.pool import Features
from llmens.core.errors import UserError
from llmens.core.files import Arrays, nest, read_arrays, unnest, write_arrays
from llmens.logs.recorder import Recorder
from llmens.methods.critic import Critic, PcaProjection, Segment
from llmens.methods.jobs import JobContext
from llmens.methods.settings import GateSettings
from llmens.policies.episode import Episode, Labelled
from llmens.situations.labeller import Label

logger = logging.getLogger(__name__)

_LOGGED_FIELDS = ("index", "seed", "actors", "actions", "rewards", "labels", "score", "truncated")


@dataclass
class Counters:
    steps: int = 0
    """The steps of the episodes that have ended."""
    episodes: int = 0
    """The episodes that have begun."""
    round: Literal["new", "open", "ending"] = "new"
    """A round that is ending begins no more episodes."""
    episode_steps: float = 0.0
    """A running mean of the episodes' lengths."""
    updated_at: int = 0
    epsilon: float = 1.0
    warm_up_rewards: list[float] = field(default_factory=list)
    warm_up_lives: int = 0
    reward_unit: float = 1.0
    life_cost: float = 0.0
    saves: list[int] = field(default_factory=list)
    """The value of `steps` at each save that added files, which are named after it."""


class GateState:
    def __init__(self, context: JobContext, settings: GateSettings) -> None:
        self._context = context
        self._settings = settings
        self.rng = context.rng()
        self.counters = Counters()
        self.running: list[Episode] = []
        self.sample: list[Sequence[Features]] = []
        """The raw features of some of the warm-up's steps."""
        self.model: tuple[PcaProjection, Critic] | None = None
        """It is None until the warm-up has ended."""
        self.replay: list[Segment] = []
        self._unsaved_segments: list[Segment] = []
        self._unsaved_episodes: list[dict[str, Any]] = []

    def add(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            self.replay.append(segment)
            self._unsaved_segments.append(segment)

    def log(self, episode: Episode) -> None:
        self._unsaved_episodes.append(_logged_fields(episode))

    def save(self) -> None:
        counters, episodes, segments = self.counters, self._unsaved_episodes, self._unsaved_segments
        self._unsaved_episodes, self._unsaved_segments = [], []
        if self._context.scratch is None:
            return
        if episodes:
            counters.saves.append(counters.steps)
            self._write(f"episodes-{counters.steps}", episodes, {})
            columns = list(zip(*segments, strict=True))[:-1]
            ends = [(len(segment.actions), bool(segment.truncated)) for segment in segments]
            self._write(f"segments-{counters.steps}", ends, _numbered(map(np.concatenate, columns)))
        running = [
            (_logged_fields(one), one.rng.bit_generator.state, one.action_rng.bit_generator.state)
            for one in self.running
        ]
        arrays = {f"extras{one.index}": _by_column(one.extras) for one in self.running}
        if self.model:
            arrays |= {"projection": self.model[0].state, "critic": self.model[1].state()}
        content = asdict(counters), self.rng.bit_generator.state, running
        self._write("state", content, nest(sample=_by_column(self.sample), **arrays))
        for steps in counters.saves:
            if not self._is_in_replay(steps):
                self._path(f"segments-{steps}").unlink(missing_ok=True)

    @classmethod
    def open(cls, context: JobContext, settings: GateSettings, recorder: Recorder) -> Self:
        """Return the saved state and log its episodes again, or else return a new state."""
        state = cls(context, settings)
        if not (context.scratch and context.output and any(context.scratch.glob("*"))):
            return state
        for part in list(context.output.rglob("*.parquet")):  # some may have been written after the last save
            part.unlink()
        try:
            episodes = state._load()
        except (UserError, OSError) as error:
            logger.warning("The gate's saved state is damaged or incomplete, so its learning starts again.")
            logger.debug("The cause: %s", error)
            for path in list(context.scratch.glob("*")):
                path.unlink()
            return cls(context, settings)
        for fields in episodes:
            recorder.add(_episode(fields))
        logger.info("The gate's learning resumes at step %d.", state.counters.steps)
        return state

    def _load(self) -> list[dict[str, Any]]:
        """Restore the state, and return the logged fields of the episodes that have ended."""
        (counters, rng, running), arrays = self._read("state")
        self.counters, self.sample = Counters(**counters), list(_by_row(unnest(arrays, "sample")))
        if projection := unnest(arrays, "projection"):
            critic = Critic(len(projection["bias"]), self._context.envs.info.actions, self._settings, self.rng)
            critic.restore(unnest(arrays, "critic"))
            self.model = PcaProjection(projection), critic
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
            self.replay += map(Segment._make, zip(*parts, (truncated for _, truncated in ends), strict=True))
        return [fields for steps in self.counters.saves for fields in self._read(f"episodes-{steps}")[0]]

    def _is_in_replay(self, saved_at: int) -> bool:
        """Whether the steps that have followed a save are too few to fill the replay by themselves."""
        return self.counters.saves[-1] - saved_at < self._settings.replay_size

    def _path(self, name: str) -> Path:
        assert self._context.scratch
        return self._context.scratch / f"{name}.safetensors"

    def _write(self, name: str, content: object, arrays: Arrays) -> None:
        """The JSON is stored as an array, since the header is limited in size and not covered by the checksum."""
        text = np.frombuffer(json.dumps(content).encode(), np.uint8)
        write_arrays(self._path(name), "gate_learning", {}, {"json": text, **arrays})

    def _read(self, name: str) -> tuple[Any, Arrays]:
        _, arrays = read_arrays(self._path(name), "gate_learning")
        return json.loads(arrays.pop("json").tobytes()), arrays


def _logged_fields(episode: Episode) -> dict[str, Any]:
    return {name: getattr(episode, name) for name in _LOGGED_FIELDS}


def _episode(fields: dict[str, Any]) -> Episode:
    episode = Episode(fields["index"], fields["seed"])
    vars(episode).update(fields)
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
