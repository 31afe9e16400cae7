"""Writing finished episodes to Parquet, in parts of bounded size."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from llmens.core.files import digest
from llmens.core.seeding import HELD_OUT
from llmens.envs.config import EnvInfo
from llmens.envs.env import Env
from llmens.envs.state import encode_png, frame_hash
from llmens.experience.names import parse_name
from llmens.experience.parquet import SCHEMAS, write_table
from llmens.experience.store import observation_bytes, observation_row
from llmens.policies.episode import Episode

OBSERVATION_BYTES = 256 * 2**20
"""The most that one job keeps of observations. Once it has so many, it drops those of the episodes under way."""
_ROWS_A_PART = 100_000
_FRAMES_A_PART = 2_000


class LogKey(NamedTuple):
    """The columns that all rows of one recorder share."""

    study: str
    repeat: int
    phase: str
    method: str


class Recorder:
    """It logs the episodes of one method, unless it has no folder."""

    def __init__(
        self, folder: Path | None, key: LogKey, env: EnvInfo, agents: Sequence[str], labeller: str | None
    ) -> None:
        self._folder, self._key, self._env = folder, key, env
        name = parse_name(key.method)
        subset = f"-{digest(name.subset)}" if name.subset else ""  # a pair's names may be too long
        self._prefix = f"r{key.repeat}-{key.phase}-{name.without_subset.replace(':', '-')}{subset}"
        self._agents = pa.array(agents)
        self._labeller = labeller
        self._is_small = env.is_small_vector
        can_restore = not env.space.get("unread")  # text and sequences have no fixed layout
        self._room = OBSERVATION_BYTES if folder and can_restore and (self._is_small or key.phase == "sample") else 0
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._episodes: list[Episode] = []
        self._snapshots: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._steps = self._frames = 0
        self.keeps_frames_every: int | None = None
        """How often it keeps a snapshot for the labellers."""

    def before_step(self, episode: Episode) -> None:
        env = cast(Env, episode.env_state)
        if episode.step == 0:
            episode.first_lives = env.lives
        if self._room > 0 or self._key.phase in HELD_OUT:
            content, dtype = observation_bytes(env)
            episode.checksum = zlib.crc32(content, episode.checksum)
            if self._room > 0:
                episode.seen.append(row := observation_row(env, content, dtype))
                self._room -= sum(len(value) for value in row if isinstance(value, bytes))
        if self.keeps_frames_every:
            is_due = episode.step % self.keeps_frames_every == 0
            if is_due or self._is_small:  # `cluster` needs more than every K-th
                self._keep_snapshot(episode, with_frame=is_due and self._env.renders)

    def _keep_snapshot(self, episode: Episode, *, with_frame: bool) -> None:
        snapshot: dict[str, Any] = {"step": episode.step, "state": episode.env_state.state}
        if with_frame:
            snapshot |= {"frame": frame_hash(episode.env_state.frame), "png": encode_png(episode.env_state.frame)}
            self._frames += 1
        self._snapshots[episode.index].append(snapshot)

    def add(self, episode: Episode) -> None:
        episode_key = {**self._key._asdict(), "episode": episode.index}
        outcome = {name: getattr(episode, name) for name in ("seed", "score", "truncated", "cut", "success")}
        self._rows["episodes"].append(episode_key | outcome | {"steps": episode.step, "observed": _is_seen(episode)})
        self._rows["episode_info"] += [
            episode_key | {"key": key, "total": total, "last": episode.info.last[key]}
            for key, total in episode.info.totals.items()
        ]
        self._rows["moments"] += [episode_key | snapshot for snapshot in self._snapshots.pop(episode.index, [])]
        self._rows["labels"] += [
            {**episode_key, "step": step, "labeller": self._labeller, "frame": frame, **label._asdict()}
            for step, label, frame in (episode.labels if self._labeller else [])
        ]
        self._episodes.append(episode)
        self._steps += episode.step
        if self._steps >= _ROWS_A_PART or self._frames >= _FRAMES_A_PART:
            self.flush()

    def flush(self) -> None:
        if self._episodes and self._folder:
            part = f"{self._prefix}-{min(episode.index for episode in self._episodes):06}"
            for table, rows in {"steps": self._step_table(), "observations": self._seen(), **self._rows}.items():
                if len(rows):
                    write_table(self._folder, table, rows, part)
        self._rows.clear()
        self._episodes.clear()
        self._steps = self._frames = 0

    def _seen(self) -> dict[str, Sequence[Any]]:
        rows = [(episode.index, *row) for episode in self._episodes if _is_seen(episode) for row in episode.seen]
        return dict(zip(SCHEMAS["observations"].names, zip(*rows, strict=True), strict=False))

    def _step_table(self) -> pa.Table:
        episodes = self._episodes
        columns = {name: pa.repeat(value, self._steps) for name, value in self._key._asdict().items()} | {
            "episode": np.repeat([episode.index for episode in episodes], [episode.step for episode in episodes]),
            "step": np.concatenate([np.arange(episode.step) for episode in episodes]),
            "agent": self._agents.take(np.concatenate([episode.actors for episode in episodes])),
            "reward": np.concatenate([episode.rewards for episode in episodes]),
        }
        actions, missing = np.concatenate([episode.actions for episode in episodes]), pa.nulls(self._steps)
        columns["objective_reward"] = missing
        if episodes[0].objective.measure != "return":
            columns["objective_reward"] = np.concatenate([episode.objective_rewards for episode in episodes])
        if actions.ndim == 1:
            columns |= {"action": actions, "action_vector": missing}
        else:
            vectors = pa.FixedSizeListArray.from_arrays(actions.astype(np.float64).ravel(), actions.shape[1])
            columns |= {"action": missing, "action_vector": vectors}
        return pa.table(columns, schema=SCHEMAS["steps"])


def _is_seen(episode: Episode) -> bool:
    return len(episode.seen) == episode.step
