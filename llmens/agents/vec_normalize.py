"""The statistics of a saved VecNormalize, read without running its pickle."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.inert import Inert, as_array, as_dict, unpickle
from llmens.core.errors import UserError

_MAX_BYTES = 100_000_000


class Statistics(NamedTuple):
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    clip: float
    last_observations: NDArray[np.float64] | None
    """The raw observations of the step at which the statistics were saved."""

    def normalise(self, batch: NDArray[Any]) -> NDArray[np.float64]:
        """[batch, *shape] -> [batch, *shape]."""
        rows = (batch.reshape(len(batch), self.mean.size) - self.mean) / self.std
        return np.asarray(rows.clip(-self.clip, self.clip).reshape(batch.shape))


def read_statistics(path: Path) -> dict[str, Statistics]:
    """Read a saved VecNormalize, by the keys of a Dict that it normalised, or under "" for a Box.

    There are none if it normalised only rewards.
    """
    try:
        with path.open("rb") as file:
            fields = unpickle(file.read(_MAX_BYTES)).state
        if not fields["norm_obs"]:
            return {}
        if not isinstance(running := fields["obs_rms"], dict):
            return {"": _statistics(fields, running, fields.get("old_obs"))}
        keys = running if fields.get("norm_obs_keys") is None else fields["norm_obs_keys"]
        last = as_dict(fields.get("old_obs") or {})
        return {key: _statistics(fields, running[key], last.get(key)) for key in keys}
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} is cut off, or holds no VecNormalize statistics ({type(error).__name__}: {error}). "
            "Download it again (from Git, with `git lfs pull`), or save it with VecNormalize.save()."
        ) from None


def shows_normalising(last: Any, raw: Any, low: NDArray[Any], high: NDArray[Any]) -> bool:
    """Tell from an off-policy model's `_last_obs` and `_last_original_obs` that it learnt behind VecNormalize.

    It always keeps both, but only normalising takes the first out of these bounds or gives it another size.
    """
    if last is None or raw is None or last[0].size != low.size:
        return False
    rows = [one.reshape(len(one), -1) for one in (last, raw)]
    return last.size != raw.size or [((one < low - 1e-2) | (one > high + 1e-2)).any() for one in rows] == [True, False]


def _statistics(fields: dict[str, Any], running: Inert, last: Any) -> Statistics:
    mean, variance = as_array(running.state["mean"]), as_array(running.state["var"]) + as_array(fields["epsilon"])
    if mean.shape != variance.shape or not mean.size or not (variance > 0).all():
        raise ValueError("its variances are not all positive")
    clip = min(as_array(fields["clip_obs"]).item(), float(np.finfo(np.float32).max))
    return Statistics(
        mean.ravel(), np.sqrt(variance).ravel(), clip, as_array(last) if isinstance(last, Inert) else None
    )
