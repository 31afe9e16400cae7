"""A user's own class as a labeller. The numbers that it fits are stored, and its code never is."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from llmens.core.errors import UserError
from llmens.core.files import Arrays, read_arrays, write_arrays
from llmens.core.user_code import USER_FAILURES, describe_exception, import_function
from llmens.envs.config import EnvInfo
from llmens.envs.state import Snapshot
from llmens.situations.labeller import Label, LooksAt
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext
from llmens.situations.situation_file import parse_situations

MAX_FITTED_FRAMES = 500
_MAX_NAME_BYTES = 100  # the name becomes part of file names


def is_reference(name: str) -> bool:
    """Whether the name has the form `module:name`, and holds nothing else that a file system would refuse."""
    module, _, attribute = name.partition(":")
    return len(name.encode()) <= _MAX_NAME_BYTES and all(map(str.isidentifier, f"{module}.{attribute}".split(".")))


def check_user_labeller(name: str, env: EnvInfo) -> None:
    """Refuse a class that cannot label `env`, as far as that shows before any agent is trained."""
    looks_at = _looks_at(name, code := import_function(name))
    if looks_at == "frame" and not env.renders:
        raise UserError(f'{name} looks at frames, and {env.name} renders none. Set its looks_at = "state".')
    if looks_at == "state" and env.kind == "image":
        raise UserError(f'{name} looks at the state, and {env.name} shows only images. Set its looks_at = "frame".')
    if not hasattr(code, "fit"):
        UserLabeller(name, code, {})


class UserLabeller(FittableLabeller):
    def __init__(self, name: str, code: Any, parameters: Arrays, code_hashes: Sequence[str] = ()) -> None:
        """`code_hashes` go into the saved file, so that work which is keyed by it is redone after an edit."""
        self.looks_at = _looks_at(name, code)
        self._name, self._parameters, self._code_hashes = name, parameters, sorted(code_hashes)
        self._instance = _call(name, lambda: code(**{key: array.copy()[()] for key, array in parameters.items()}))
        given = _call(name, lambda: self._instance.situations)
        if not isinstance(given, list | tuple | dict):
            raise UserError(f"{name}.situations is {given!r:.80}. Make it a list of names, or a dict of descriptions.")
        self.situations = parse_situations(given if isinstance(given, dict) else list(given), f"{name}.situations")
        self._indices = {situation.name: index for index, situation in enumerate(self.situations)}

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        code: Any = import_function(name)
        parameters, snapshots, looks_at = {}, context.sample.snapshots, _looks_at(name, code)
        if hasattr(code, "fit"):
            stride = math.ceil(len(snapshots) / MAX_FITTED_FRAMES) if looks_at == "frame" else 1
            inputs = np.stack([getattr(snapshot, looks_at) for snapshot in snapshots[::stride]])
            parameters = _as_arrays(name, _call(name, lambda: code.fit(inputs, context.rng(name))))
        return FittedLabeller(cls(name, code, parameters, list(context.inputs.values())), f"the class {name}")

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        return [self._label(np.array(getattr(snapshot, self.looks_at))) for snapshot in snapshots]

    def save(self, path: Path) -> None:
        write_arrays(path, "user_labeller", {**self._interface(), "code": self._code_hashes}, self._parameters)

    @classmethod
    def load(cls, path: Path, name: str = "", code: Any = None) -> Self:
        """The caller supplies the class, since a stored file must not decide what is imported."""
        stored, parameters = read_arrays(path, "user_labeller")
        labeller = cls(name, code, parameters, stored["code"])
        for key, value in labeller._interface().items():
            if stored[key] != value:
                raise UserError(
                    f"{name}.{key} is {value!r:.200}, but {path} was fitted with {stored[key]!r:.200}. "
                    "Restore the class, or run the study again."
                )
        return labeller

    def _interface(self) -> dict[str, object]:
        return {"situations": list(self._indices), "looks_at": self.looks_at}

    def _label(self, given: Any) -> Label:
        answer = _call(self._name, lambda: self._instance.label(given))
        if answer is None:
            return Label(None, status="no_match")
        index = self._indices.get(answer) if isinstance(answer, str) else answer
        if isinstance(index, int | np.integer) and not isinstance(index, bool) and 0 <= index < len(self._indices):
            return Label(int(index))
        raise UserError(
            f"{self._name}.label returned {answer!r:.80}. It must return a situation's name "
            f"({', '.join(self._indices):.200}), its index from 0 to {len(self._indices) - 1}, or None."
        )


def _looks_at(name: str, code: Any) -> LooksAt:
    if not (isinstance(code, type) and callable(getattr(code, "label", None))):
        raise UserError(f"{name} is not a labeller. Give a class that has `situations` and a method `label`.")
    looks_at: LooksAt = getattr(code, "looks_at", "state")
    if looks_at not in ("state", "frame"):
        raise UserError(f'{name}.looks_at is {looks_at!r:.80}. Set it to "state" or "frame" in the class body.')
    return looks_at


def _call(name: str, function: Callable[[], Any]) -> Any:
    try:
        return function()
    except USER_FAILURES as error:
        raise UserError(f"the labeller {name} raised {describe_exception(error)}") from error


def _as_arrays(name: str, fitted: object) -> Arrays:
    if isinstance(fitted, Mapping) and all(isinstance(key, str) for key in fitted):
        arrays: Arrays = _call(name, lambda: {key: np.array(value) for key, value in fitted.items()})
        if all(array.dtype.kind in "biuf" and array.itemsize <= 8 for array in arrays.values()):
            return arrays
    raise UserError(
        f"{name}.fit returned {fitted!r:.80}. It must return the constructor's arguments as a dict of numbers or "
        "numeric arrays, since nothing else can be stored without its code."
    )
