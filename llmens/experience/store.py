"""Stored experience: the episodes in a run's logs, with their observations, and playing them back to a policy.

Playing back takes no step of the environment. It lets a learner, a teacher or an exported file see stored episodes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces
from numpy.typing import NDArray

from llmens.core.objective import SUCCESS_KEY
from llmens.core.seeding import HELD_OUT
from llmens.envs.actions import Action, Mask
from llmens.envs.config import EnvInfo
from llmens.envs.env import Env
from llmens.envs.images import image_as_frame, picture_as_frame
from llmens.envs.info import InfoTotals
from llmens.envs.state import Frame, State
from llmens.experience.parquet import SCHEMAS, read_part, table_parts
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy

_PLAYED_BACK_AT_ONCE = 64
OBSERVATION_COLUMNS = SCHEMAS["observations"].names[1:]
_TOLERANCE = 1e-6
_CODEC = pa.Codec("zstd")


def observation_bytes(env: Env) -> tuple[bytes, str]:
    """Return the present observation as bytes, with their type."""
    observation, space = env.observation, env.gym_env.observation_space
    if env.info.space.get("unread"):
        return env.state.tobytes(), env.state.dtype.str
    array = np.asarray(observation if isinstance(space, spaces.Box) else spaces.flatten(space, observation))
    return array.tobytes(), array.dtype.str


def observation_row(env: Env, content: bytes, dtype: str) -> tuple[Any, ...]:
    """Return the values of a step's row of the table `observations`. Images are compressed at once, to save memory."""
    mask = None if env.action_mask is None else env.action_mask.tobytes()
    if env.info.kind == "vector":
        return content, dtype, mask, None, None, 0
    previous = _CODEC.compress(env.previous_frame.data, asbytes=True) if env.info.kind == "atari" else None
    return _CODEC.compress(content, asbytes=True), dtype, mask, previous, env.state.tobytes(), env.lives


@dataclass
class StoredState:
    """The `EnvState` of a stored step. A frame that the environment would have to render is not stored."""

    row: dict[str, Any]
    info: EnvInfo
    space: spaces.Space[Any]

    @cached_property
    def observation(self) -> Any:
        if self.info.kind != "vector":
            return self._image(self.row["observation"])
        flat = np.frombuffer(self.row["observation"], self.row["dtype"]).copy()
        return (
            flat.reshape(self.space.shape) if isinstance(self.space, spaces.Box) else spaces.unflatten(self.space, flat)
        )

    @property
    def state(self) -> State:
        if self.info.kind != "vector":
            return np.frombuffer(self.row["state"])
        return np.frombuffer(self.row["observation"], self.row["dtype"]).astype(np.float64)

    @property
    def frame(self) -> Frame:
        if self.info.kind == "vector":
            return picture_as_frame(np.asarray(self.observation))
        return image_as_frame(self.observation, channels_first=self.info.channels_first)

    @property
    def previous_frame(self) -> Frame:
        return self._image(self.row["previous"]) if self.row["previous"] else self.frame

    @property
    def lives(self) -> int:
        return int(self.row["lives"])

    @property
    def action_mask(self) -> Mask | None:
        return self.row["mask"] and np.frombuffer(self.row["mask"], bool)

    def _image(self, compressed: bytes) -> Any:
        shape, dtype = self.space.shape or (), np.dtype(self.row["dtype"])
        content = _CODEC.decompress(compressed, int(np.prod(shape)) * dtype.itemsize, asbytes=True)
        return np.frombuffer(content, dtype).reshape(shape).copy()


@dataclass(frozen=True)
class StoredEpisode:
    row: dict[str, Any]
    """Its row of the table `episodes`."""
    actions: list[Action]
    rewards: list[float]
    observations: list[dict[str, Any]]
    """The row of `observations` before each action. It is empty where they were not kept."""
    objective_rewards: list[float]


@dataclass(frozen=True)
class Experience:
    """The episodes of one repeat in the logs of these folders."""

    folders: Sequence[Path]
    repeat: int = 0

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `episodes`, each with the file that holds it as `part`."""
        parts = [part for folder in self.folders for part in table_parts(folder, "episodes", self.repeat)]
        return [row | {"part": part} for part in parts for row in read_part(part).to_pylist()]

    def to_learn_from(
        self, steps: int, wanted: Callable[[str], bool], rng: np.random.Generator
    ) -> list[dict[str, Any]]:
        """Draw episodes of the `wanted` methods that have observations, up to so many steps. None is of the test."""
        rows = [
            row for row in self.rows() if row["phase"] not in HELD_OUT and row["observed"] and wanted(row["method"])
        ]
        # The order ignores how episodes were split among files, which reuse changes. Each file is still read once.
        groups = sorted({(row["phase"], row["method"]) for row in rows})
        places = dict(zip(groups, rng.permutation(len(groups)), strict=True))
        drawn = sorted(rows, key=lambda row: (places[row["phase"], row["method"]], row["episode"]))
        return drawn[: int(np.searchsorted(np.cumsum([row["steps"] for row in drawn]), steps, "right"))]


def read_episodes(rows: Iterable[dict[str, Any]]) -> Iterator[StoredEpisode]:
    """Read the episodes of these rows of `Experience.rows`, one at a time."""

    @lru_cache(maxsize=2)
    def read(path: Path) -> tuple[pa.Table, NDArray[np.int64]]:
        return (table := read_part(path)), table["episode"].to_numpy()

    def own(table: str, row: dict[str, Any]) -> pa.Table:
        whole, episodes = read(row["part"].parents[1] / table / row["part"].name)
        return whole.slice(int(np.argmax(episodes == row["episode"])), row["steps"])

    for row in rows:
        steps = own("steps", row)
        is_discrete = steps["action_vector"].null_count
        actions = steps["action"].to_pylist() if is_discrete else list(np.array(steps["action_vector"].to_pylist()))
        observations = own("observations", row).to_pylist() if row["observed"] else []
        pursued = steps["reward" if steps["objective_reward"].null_count else "objective_reward"]
        yield StoredEpisode(row, actions, steps["reward"].to_pylist(), observations, pursued.to_pylist())


def play_back(
    policy: Policy, stored: Iterable[StoredEpisode], space: spaces.Space[Any]
) -> Iterator[tuple[list[Episode], list[Action]]]:
    """Show stored episodes to a policy. After each step, yield those that took it and what the policy would have done.

    The episodes themselves go on with their stored actions and rewards.
    """
    info, waiting, running = policy.pool.env, enumerate(stored), list[tuple[Episode, StoredEpisode]]()
    while True:
        for index, one in islice(waiting, _PLAYED_BACK_AT_ONCE - len(running)):
            running.append((episode := Episode(index, one.row["seed"]), one))
            episode.env_state = StoredState(one.observations[0], info, space)
        if not (batch := [episode for episode, _ in running]):
            return
        chosen = policy.act(batch)
        for episode, one in running:
            step = episode.step - 1
            episode.actions[step] = as_taken(one.actions[step], info)
            episode.add_rewards(one.rewards[step], one.objective_rewards[step])
            if episode.step == len(one.actions):
                episode.done, episode.truncated, episode.cut = True, one.row["truncated"], bool(one.row["cut"])
            else:
                episode.env_state = StoredState(one.observations[episode.step], info, space)
        yield batch, chosen
        running = [pair for pair in running if not pair[0].done]


def repeats(env: Env, stored: StoredEpisode, seed: int, keys: Sequence[str] = ()) -> bool:
    """Say whether an episode's actions, from this seed, give its observations, rewards, end, and totals of `keys`."""
    env.reset(seed)
    info = InfoTotals(keys)
    for step, (action, reward) in enumerate(zip(stored.actions, stored.rewards, strict=True)):
        if stored.observations:
            now = dict(zip(OBSERVATION_COLUMNS, observation_row(env, *observation_bytes(env)), strict=True))
            if now != (then := {name: stored.observations[step][name] for name in now}) and not _is_close(
                now, then, env
            ):
                return False
        result = env.step(as_taken(action, env.info))
        if not math.isclose(result.reward, reward, rel_tol=_TOLERANCE, abs_tol=1e-12):
            return False
        info.add(env.last_info)
        if result.done:
            is_same_end = step == len(stored.actions) - 1 and result.terminated != stored.row["truncated"]
            return is_same_end and _has_totals(stored, info, keys)
    return bool(stored.row["truncated"]) and stored.row["cut"] is not False and _has_totals(stored, info, keys)


def _has_totals(stored: StoredEpisode, info: InfoTotals, keys: Sequence[str]) -> bool:
    """Other keys are not compared, since they may hold the time of day. Success is, where it was stored."""
    path = stored.row["part"].parents[1] / "episode_info" / stored.row["part"].name
    rows = read_part(path).to_pylist() if path.exists() else []
    then = {row["key"]: row["total"] for row in rows if row["episode"] == stored.row["episode"]}
    compared = {*keys, *then.keys() & {SUCCESS_KEY}}
    return all(math.isclose(then.get(key, 0), info.totals.get(key, 0), rel_tol=_TOLERANCE) for key in compared)


def _is_close(now: dict[str, Any], then: dict[str, Any], env: Env) -> bool:
    """Another machine may round differently."""
    ours, theirs = (StoredState(row, env.info, env.gym_env.observation_space) for row in (now, then))
    first, second = (one.state if env.info.kind == "vector" else one.observation for one in (ours, theirs))
    return now["mask"] == then["mask"] and bool(np.allclose(first, second, rtol=_TOLERANCE, equal_nan=True))


def as_taken(action: Action, env: EnvInfo) -> Action:
    """The logs hold the parts of a `MultiDiscrete` action as floating-point numbers."""
    return np.asarray(action, np.int64) if env.action_space.kind == "multi_discrete" else action
