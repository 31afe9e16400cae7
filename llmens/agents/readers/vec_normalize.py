"""The VecNormalize statistics of an agent: whether it needs any, which file is its own, and reading it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import FileMember
from llmens.agents.readers.foreign_files import check_file, how_to_set
from llmens.agents.readers.inert import Inert, as_array, as_dict, unpickle
from llmens.agents.readers.sb3_data import Data, Space, space_bounds, space_parts, space_shape, stored_array
from llmens.agents.readers.sources import AgentFiles, PreprocessingError, is_shared, other_statistics
from llmens.agents.readers.zoo_config import ZooConfig
from llmens.core.errors import UserError

MAX_BYTES = 100_000_000


class Statistics(NamedTuple):
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    clip: float
    last_observations: NDArray[np.float64] | None
    """The raw observations of the step at which the statistics were saved."""


def read_statistics(path: Path) -> dict[str, Statistics]:
    """Read a saved VecNormalize, by the keys of a Dict that it normalised, or under "" for a Box.

    There are none if it normalised only rewards.
    """
    check_file(path, MAX_BYTES)
    try:
        fields = unpickle(path.read_bytes()).state
        if not fields["norm_obs"]:
            return {}
        if not isinstance(running := fields["obs_rms"], dict):
            return {"": _statistics(fields, running, fields.get("old_obs"))}
        keys = running if fields.get("norm_obs_keys") is None else fields["norm_obs_keys"]
        last = as_dict(fields.get("old_obs") or {})
        return {key: _statistics(fields, running[key], last.get(key)) for key in keys}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} is cut off, or holds no VecNormalize statistics ({type(error).__name__}: {error}). "
            "Download it again, or save it with VecNormalize.save()."
        ) from None


def _statistics(fields: dict[str, Any], running: Inert, last: Any) -> Statistics:
    mean, variance = as_array(running.state["mean"]), as_array(running.state["var"]) + as_array(fields["epsilon"])
    if mean.shape != variance.shape or not mean.size or not (variance > 0).all():
        raise ValueError("its variances are not all positive")
    clip = min(as_array(fields["clip_obs"]).item(), float(np.finfo(np.float32).max))
    return Statistics(
        mean.ravel(), np.sqrt(variance).ravel(), clip, as_array(last) if isinstance(last, Inert) else None
    )


def agent_statistics(member: FileMember, files: AgentFiles, data: Data, config: ZooConfig) -> dict[str, Statistics]:
    """Give the statistics that the agent was trained with, if any. Refuse where the files leave that in doubt."""
    if member.statistics is not None:
        return read_statistics(files.statistics) if files.statistics else {}
    path, parts = files.agent, space_parts(data["observation_space"])
    normalised = _was_normalised(data, parts, config)
    if normalised is False:
        return {}
    without = f"If its observations were not normalised, set {how_to_set('statistics', 'none')}."
    if files.statistics:
        found = read_statistics(files.statistics)
        is_its_own = all(_saved_together(statistics, data, key) for key, statistics in found.items())
        if config.normalize is None and not is_its_own and is_shared(files):
            raise PreprocessingError(
                f"{path} lies among several agents or statistics, so {files.statistics} may be another agent's. "
                f"Name its own, as in {how_to_set('statistics', str(files.statistics))}. {without}"
            )
        return found
    if others := [other for other in other_statistics(path) if _may_fit(other, parts)]:
        raise PreprocessingError(
            f"{path} plays badly without its statistics, which may be {' or '.join(map(str, others[:3]))}. "
            f"Name its own, as in {how_to_set('statistics', str(others[0]))}. {without}"
        )
    if normalised:
        raise PreprocessingError(
            f"{path} was trained on normalised observations, and plays badly without their statistics. Put its "
            f"vecnormalize.pkl beside it, or name that file with the setting `statistics`. {without}"
        )
    return {}


def _was_normalised(data: Data, parts: dict[str, Space], config: ZooConfig) -> bool | None:
    """Tell whether the agent's observations were normalised, or return None if neither config nor zip shows it."""
    if config.normalize is not None:
        return config.normalize
    # PPO, A2C, TRPO and ARS keep a raw observation only when they learn behind VecNormalize.
    if "buffer_size" not in data and (data.get("_last_obs") or data.get("_last_original_obs")):
        return data.get("_last_original_obs") is not None
    if config.is_complete and not config.wrappers:
        return False
    # DQN, SAC and TD3 always keep a raw observation, but only normalising takes `_last_obs` out of the space's bounds.
    return any(_left_its_bounds(data, key, space) for key, space in parts.items()) or None


def _left_its_bounds(data: Data, key: str, space: Space) -> bool:
    last, raw = stored_array(data, "_last_obs", key), stored_array(data, "_last_original_obs", key)
    low, high = space_bounds(space)
    if last is None or raw is None or "low" not in space or last[0].size != low.size:
        return False

    def is_outside(observations: NDArray[np.float64]) -> bool:
        rows = observations.reshape(len(observations), -1)
        return bool(((rows < low - 1e-2) | (rows > high + 1e-2)).any())

    return last.shape != raw.shape or (is_outside(last) and not is_outside(raw))


def _saved_together(statistics: Statistics, data: Data, key: str) -> bool:
    """Say whether the statistics turn their own last observations into the agent's, and so belong to it."""
    raw, last = statistics.last_observations, stored_array(data, "_last_obs", key)
    if raw is None or last is None or raw.shape != last.shape or raw.size != len(raw) * statistics.mean.size:
        return False
    normalised = (raw.reshape(len(raw), -1) - statistics.mean) / statistics.std
    return np.allclose(normalised.clip(-statistics.clip, statistics.clip).ravel(), last.ravel(), atol=1e-5)


def _may_fit(path: Path, parts: dict[str, Space]) -> bool:
    try:
        found = read_statistics(path)
    except UserError:
        return True
    return bool(found) and all(
        key in parts and np.prod(space_shape(parts[key])) % statistics.mean.size == 0
        for key, statistics in found.items()
    )
