"""Whether a Stable-Baselines3 agent needs VecNormalize statistics, and which file is its own."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import FileMember
from llmens.agents.vec_normalize import Statistics, read_statistics, shows_normalising
from llmens.core.errors import UserError
from llmens.importers.foreign_files import how_to_set
from llmens.importers.nearby_statistics import label, statistics_around, statistics_beside
from llmens.importers.runs import positions_of
from llmens.importers.sb3_data import Data, Space, space_bounds, space_parts, space_shape, stored_array
from llmens.importers.sources import AgentFiles, PreprocessingError, is_zip, stem_of, zip_files
from llmens.importers.zoo_config import ZooConfig

_CLEARLY_NEARER = 3  # one distance must be this many times another to count as evidence


def agent_statistics(member: FileMember, files: AgentFiles, data: Data, config: ZooConfig) -> Path | None:
    """Give the statistics that the agent was trained with, if any. Refuse where the files leave that in doubt."""
    if member.statistics is not None:
        return files.statistics
    path, named, parts = files.agent, files.statistics, space_parts(data["observation_space"])
    if (normalised := _was_normalised(data, parts, config)) is False:
        return None
    doubtful = []
    if named and ((is_usual := _is_in_usual_place(files)) or normalised or _may_fit(named, parts)):
        is_likely = is_usual or normalised or _explains(named, data)
        if _saved_together(named, data) or (is_usual and (config.normalize or not read_statistics(named))):
            return named
        if is_likely and len(_runs_sharing(path, named)) <= 1:
            return named
        if is_likely or (is_likely is None and not _is_another_runs(path, named)):
            doubtful.append(named)
    doubtful += [other for other in statistics_beside(path) if other not in doubtful and _may_fit(other, parts)]
    doubtful = doubtful or [
        other for other in statistics_around(path) if _may_fit(other, parts) and (normalised or _explains(other, data))
    ]
    without = f"If its observations were not normalised, set {how_to_set('statistics', 'none')}."
    if doubtful:
        raise PreprocessingError(
            f"{path} may need VecNormalize statistics, but {' or '.join(map(str, doubtful[:3]))} may be another "
            f"agent's. Name its own with the setting `statistics`, as in {how_to_set('statistics', str(doubtful[0]))}, "
            f"or rename them {path.with_name(stem_of(path))}_vecnormalize.pkl. {without}"
        )
    if normalised:
        raise PreprocessingError(
            f"{path} was trained on normalised observations, and plays badly without their statistics. Put its "
            f"vecnormalize.pkl beside it, or name that file with the setting `statistics`. {without}"
        )
    return None


def _is_in_usual_place(files: AgentFiles) -> bool:
    """Say whether the statistics lie with the agent and have a telling name, so that they need no other evidence."""
    agent, statistics = files.agent, files.statistics
    assert statistics
    folders = agent.parent, agent.parent / stem_of(agent), files.config and files.config.parent
    return statistics.parent in folders and bool("normalize" in statistics.name or label(statistics.name))


def _runs_sharing(agent: Path, statistics: Path) -> set[str]:
    """Name the training runs of the zips for which these statistics are named, down to the agent's depth."""
    if label(statistics.name) == label(stem_of(agent)) != ():
        return set()
    own, statistics = (Path(os.path.abspath(path)) for path in (agent, statistics))  # noqa: PTH100
    top = Path(os.path.commonpath([own, statistics]))
    zips = [path for depth in range(len(own.relative_to(top).parts)) for path in _zips(top, "*/" * depth)]
    runs = set()
    for name, position in positions_of({str(path): path for path in zips if path.stem != "best_model"}).items():
        if position.run not in runs and zip_files(Path(name)).statistics == statistics:
            runs.add(position.run)
    return runs


def _is_another_runs(agent: Path, statistics: Path) -> bool:
    """Say whether the statistics lie among zips, none of which is of the agent's run."""
    neighbours = {str(path): path for path in _zips(statistics.parent)}
    positions = positions_of({str(path): path for path in (agent, *_zips(agent.parent))} | neighbours)
    return bool(neighbours) and positions[str(agent)].run not in {positions[name].run for name in neighbours}


def _zips(folder: Path, below: str = "") -> list[Path]:
    paths = [path for path in folder.glob(f"{below}*") if path.suffix == ".zip" or not path.suffix[1:].isalpha()]
    return sorted(filter(is_zip, paths))


def _was_normalised(data: Data, parts: dict[str, Space], config: ZooConfig) -> bool | None:
    """Tell whether the agent's observations were normalised, or return None if neither config nor zip shows it."""
    if config.normalize is not None:
        return config.normalize
    # PPO, A2C, TRPO and ARS keep a raw observation only when they learn behind VecNormalize.
    if "buffer_size" not in data and (data.get("_last_obs") or data.get("_last_original_obs")):
        return data.get("_last_original_obs") is not None
    if config.is_complete and not config.wrappers:
        return False
    last, raw = (partial(stored_array, data, name) for name in ("_last_obs", "_last_original_obs"))
    boxes = {key: space_bounds(space) for key, space in parts.items() if "low" in space}
    return any(shows_normalising(last(key), raw(key), *bounds) for key, bounds in boxes.items()) or None


def _saved_together(path: Path, data: Data) -> bool:
    """Say whether the statistics turn their own last observations, or the zip's raw ones, into the zip's last."""
    found = read_statistics(path)
    return bool(found) and all(
        _error(statistics, statistics.last_observations, stored_array(data, "_last_obs", key)) < 1e-5
        or _error(statistics, *(stored_array(data, name, key) for name in ("_last_original_obs", "_last_obs"))) < 1e-5
        for key, statistics in found.items()
    )


def _explains(path: Path, data: Data) -> bool | None:
    """Tell whether an off-policy zip learnt behind statistics like these, or return None if it does not show that.

    Behind VecNormalize its `_last_obs` is `_last_original_obs` normalised. Without, they are two steps in a row.
    """
    as_normalised, as_raw = 0.0, 0.0
    try:
        for key, statistics in read_statistics(path).items():
            raw, last = (stored_array(data, name, key) for name in ("_last_original_obs", "_last_obs"))
            if raw is None or last is None:
                return None
            as_normalised += _error(statistics, raw, last)
            as_raw += _error(statistics, raw, statistics.normalise(last))
    except (UserError, ValueError):
        return None
    if _CLEARLY_NEARER * as_normalised < as_raw:
        return True
    return False if _CLEARLY_NEARER * as_raw < as_normalised else None


def _error(statistics: Statistics, raw: NDArray[np.float64] | None, normalised: NDArray[np.float64] | None) -> float:
    if raw is None or normalised is None or raw.shape != normalised.shape or raw[0].size != statistics.mean.size:
        return np.inf
    return float(np.abs(statistics.normalise(raw) - normalised).mean())


def _may_fit(path: Path, parts: dict[str, Space]) -> bool:
    try:
        found = read_statistics(path)
    except UserError:
        return True
    return bool(found) and all(
        key in parts and np.prod(space_shape(parts[key])) % statistics.mean.size == 0
        for key, statistics in found.items()
    )
