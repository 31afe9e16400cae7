"""The observation statistics in a pickled VecNormalize, read without importing or calling anything that it names."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.foreign_files import file_start
from llmens.errors import UserError

MAX_BYTES = 100_000_000


class Statistics(NamedTuple):
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    clip: float


def read_statistics(path: Path) -> Statistics | None:
    """None when only rewards were normalised."""
    file_start(path, MAX_BYTES)
    try:
        fields = _unpickle(path.read_bytes()).state
        if not fields["norm_obs"]:
            return None
        moments = fields["obs_rms"].state
        mean, variance = _array(moments["mean"]), _array(moments["var"])
        variance = variance + float(fields["epsilon"])
        if mean.shape != variance.shape or not mean.size or not (variance > 0).all():
            raise ValueError("its variances are not all positive")
        return Statistics(mean, np.sqrt(variance), min(float(fields["clip_obs"]), float(np.finfo(np.float32).max)))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} is cut off, or holds no VecNormalize statistics ({type(error).__name__}: {error}). "
            "Download it again, or save it with VecNormalize.save()."
        ) from None


class _Inert:
    """Stands in for every class and function, NumPy's included, and only keeps what it was given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Ordered dicts are filled like this. We need none of them."""

    def extend(self, values: Any) -> None:
        """Deques likewise."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        return _Inert


def _unpickle(content: bytes) -> Any:
    # The unpickler allocates whatever a length or a memo index claims; this pass allocates only what is there.
    for operation, argument, _ in pickletools.genops(content):
        if operation.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
            raise ValueError("impossible memo index")
    return _InertUnpickler(io.BytesIO(content)).load()


def _array(stored: _Inert) -> NDArray[np.float64]:
    if stored.state is None:  # pickle protocol 5
        content, dtype, *_ = stored.arguments
    else:
        _, _, dtype, _, content = stored.state
    width = {"f4": "f4", "f8": "f8"}[dtype.arguments[0]]
    return np.frombuffer(content, (">" if dtype.state[1] == ">" else "<") + width).astype(np.float64)
