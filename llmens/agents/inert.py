"""Numbers read out of a pickle without importing or calling anything that the pickle names."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Inert:
    """Stands in for every class and function, NumPy's included, and only keeps what it was given."""

    name = ""
    """The module and name of what it stands in for."""
    arguments: tuple[Any, ...] = ()
    state: Any = None
    items: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Ordered dicts are filled like this."""
        self.__dict__.setdefault("entries", {})[key] = value

    def extend(self, items: Any) -> None:
        """Deques are filled like this."""
        self.items += tuple(items)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Inert]:
        return type("Inert", (Inert,), {"name": f"{module}.{name}"})


def unpickle(content: bytes, persistent_load: Callable[[Any], Any] = Inert) -> Any:
    """Build plain containers, numbers and text as they are, and an `Inert` for every other object."""
    # The unpickler allocates whatever a length or a memo index claims; this pass allocates only what is there.
    for operation, argument, _ in pickletools.genops(content):
        if operation.name.endswith("PUT") and isinstance(argument, int) and argument > len(content):
            raise ValueError("impossible memo index")
    unpickler = _InertUnpickler(io.BytesIO(content))
    unpickler.persistent_load = persistent_load  # type: ignore[method-assign]
    return unpickler.load()


def as_dict(stored: Any) -> dict[Any, Any]:
    """Convert a dict, or the stand-in for an ordered one."""
    return dict(stored.__dict__["entries"] if isinstance(stored, Inert) else stored)


def as_array(stored: Any) -> NDArray[np.float64]:
    """Convert a number, or the stand-in for a NumPy array or scalar of numbers."""
    if not isinstance(stored, Inert):
        return np.array(float(stored))
    if stored.state is not None:
        _, shape, dtype, fortran, content = stored.state
    elif isinstance(stored.arguments[0], Inert):  # a scalar
        (dtype, content), shape, fortran = stored.arguments, (), False
    else:  # pickle protocol 5
        content, dtype, shape, order = stored.arguments[:4]
        fortran = order == "F"
    if not re.fullmatch(r"[fiub][1248]", code := dtype.arguments[0]):
        raise ValueError("an array holds something other than numbers")
    values = np.frombuffer(content, (">" if dtype.state[1] == ">" else "<") + code)
    return values.astype(np.float64).reshape(shape, order="F" if fortran else "C")
