"""Writing finished episodes to Parquet, in parts of bounded size."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from llmens.core.files import digest
from llmens.envs.state import encode_png, frame_hash
from llmens.logs.parquet import SCHEMAS, write_table
from llmens.policies.episode import Episode

_ROWS_A_PART = 250_000
_FRAMES_A_PART = 2_000


class LogKey(NamedTuple):
    """The columns that all rows of one recorder share."""

    study: str
    repeat: int
    phase: str
    method: str


def episode_row(key: LogKey, episode: Episode) -> dict[str, Any]:
    """Return the row of the table `episodes`."""
    outcome = {"seed": episode.seed, "score": episode.score, "steps": episode.step, "truncated": episode.truncated}
    return {**key._asdict(), "episode": episode.index, **outcome, "cut": episode.cut, "success": episode.success}


class Recorder:
    """It logs episodes, unless it has no folder.

    `method` and `subset` are the parts of `key.method` before and after its `/`, from which the files are named.
    """

    def __init__(
        self, folder: Path | None, key: LogKey, method: str, subset: str, agents: Sequence[str], labeller: str | None
    ) -> None:
        self._folder = folder
        name = method.replace(":", "-") + (f"-{digest(subset)}" if subset else "")  # a pair's names may be too long
        self._prefix = f"r{key.repeat}-{key.phase}-{name}"
        self._key = key
        self._agents = pa.array(agents)
        self._labeller = labeller
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._episodes: list[Episode] = []
        self._snapshots: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._steps = self._frames = 0

    def keep_snapshot(self, episode: Episode, *, with_frame: bool) -> None:
        snapshot: dict[str, Any] = {"step": episode.step, "state": episode.env_state.state}
        if with_frame:
            snapshot |= {"frame": frame_hash(episode.env_state.frame), "png": encode_png(episode.env_state.frame)}
            self._frames += 1
        self._snapshots[episode.index].append(snapshot)

    def add(self, episode: Episode) -> None:
        episode_key = {**self._key._asdict(), "episode": episode.index}
        self._rows["episodes"].append(episode_row(self._key, episode))
        self._rows["moments"] += [episode_key | snapshot for snapshot in self._snapshots.pop(episode.index, [])]
        self._rows["labels"] += [
            {**episode_key, "step": step, "labeller": self._labeller, "frame": frame, **label._asdict()}
            for step, label, frame in episode.labels
        ]
        self._episodes.append(episode)
        self._steps += episode.step
        if self._steps >= _ROWS_A_PART or self._frames >= _FRAMES_A_PART:
            self.flush()

    def flush(self) -> None:
        if not self._episodes:
            return
        part = f"{self._prefix}-{min(episode.index for episode in self._episodes):06}"
        for table, rows in {"steps": self._step_table(), **self._rows}.items():
            if self._folder and len(rows):
                write_table(self._folder, table, rows, part)
        self._rows.clear()
        self._episodes.clear()
        self._steps = self._frames = 0

    def _step_table(self) -> pa.Table:
        episodes = self._episodes
        columns = {name: pa.repeat(value, self._steps) for name, value in self._key._asdict().items()} | {
            "episode": np.repeat([episode.index for episode in episodes], [episode.step for episode in episodes]),
            "step": np.concatenate([np.arange(episode.step) for episode in episodes]),
            "agent": self._agents.take(np.concatenate([episode.actors for episode in episodes])),
            "reward": np.concatenate([episode.rewards for episode in episodes]),
        }
        actions, missing = np.concatenate([episode.actions for episode in episodes]), pa.nulls(self._steps)
        if actions.ndim == 1:
            columns |= {"action": actions, "action_vector": missing}
        else:
            vectors = pa.FixedSizeListArray.from_arrays(actions.astype(np.float64).ravel(), actions.shape[1])
            columns |= {"action": missing, "action_vector": vectors}
        return pa.table(columns, schema=SCHEMAS["steps"])
