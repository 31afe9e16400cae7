"""Finding the code that a user names as `module:name` or passes as an object, and describing its failures."""

import importlib
import inspect
import os
import re
import site
import sys
import sysconfig
import textwrap
import traceback
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import distributions
from itertools import count
from pathlib import Path
from typing import Any, cast

from llmens.core.errors import UserError, did_you_mean

IN_PROCESS = "in_process"
"""Stands for the module in the reference of an object that no import gives, such as a lambda or a live model."""

_objects: ContextVar[dict[str, Any] | None] = ContextVar("objects", default=None)


@contextmanager
def object_scope() -> Iterator[None]:
    """Let `reference_to` name objects for the length of a block, or of a call of the function that this decorates."""
    token = _objects.set({})
    try:
        yield
    finally:
        _objects.reset(token)


def scope_objects() -> dict[str, Any]:
    """Return the objects of the present scope by their references. They are found before any import is tried."""
    objects = _objects.get()
    return {} if objects is None else objects


def set_scope_objects(objects: dict[str, Any]) -> None:
    """Give a worker, for as long as it lives, the objects of the process that started it."""
    _objects.set(objects)


def variables() -> MutableMapping[str, Any]:
    """Return the environment variables. What is added within a scope stays in it, and so never reaches the host's."""
    objects = _objects.get()
    return os.environ if objects is None else ChainMap(objects, os.environ)


def reference_to(given: Any, name: str = "") -> str:
    """Add an object to the present scope, and return the `module:name` by which `import_function` finds it.

    A function or class that can be imported keeps its own reference. Any other object is called `name`.
    """
    objects = _objects.get()
    assert objects is not None
    module, own_name = str(getattr(given, "__module__", "")), str(getattr(given, "__name__", type(given).__name__))
    if module != "__main__" and getattr(sys.modules.get(module), own_name, None) is given:
        reference = f"{module}:{own_name}"
    else:
        stem = (
            re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", name or own_name, flags=re.ASCII).strip("_")[:60]) or "object"
        )
        numbered = (f"{IN_PROCESS}:{stem}{f'_{number}' * (number > 1)}" for number in count(1))
        reference = next(one for one in numbered if objects.get(one, given) is given)
    objects[reference] = given
    return reference


def import_function(reference: str) -> Callable[..., Any]:
    """Return the object of the present scope with this reference, or import it. The name may be dotted."""
    function: Callable[..., Any] | None = scope_objects().get(reference)
    if function is not None:
        return function
    module, _, name = (part.strip() for part in reference.partition(":"))
    if module == IN_PROCESS:
        raise UserError(
            f'"{name}" was an object in the Python process that called llmens.fit, and is not stored. Call llmens.fit '
            "again, or put it in a module and name it as module:name."
        )
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")) or module.endswith(".py"):
        raise UserError(f'"{reference}" is not of the form module:name. For act() in mine.py, write "mine:act".')
    try:
        found: Any = importlib.import_module(module)
    except USER_FAILURES as error:
        cure = "Install what is missing, or put it in the workspace." if isinstance(error, ImportError) else "Mend it."
        raise UserError(f'{reference}: cannot import "{module}": {describe_exception(error)}\n{cure}') from error
    for part in name.split("."):
        if not hasattr(found, part):
            public = [other for other in dir(found) if not other.startswith("_")]
            raise UserError(f'{reference}: "{module}" has no "{name}". {did_you_mean(part, public)}')
        found = getattr(found, part)
    if not (callable(found) or is_live_model(found)):
        raise UserError(f"{reference} is a {type(found).__name__}, not a function. Name a function or a class.")
    return cast(Callable[..., Any], found)


def is_live_model(obj: object) -> bool:
    """Say whether this is an object with the `predict` of Stable-Baselines3, or a pair of one and its statistics.

    Something that can be called counts as a function, unless its `predict` takes `deterministic`.
    """
    model = obj[0] if isinstance(obj, tuple) and len(obj) == 2 else obj
    predict = getattr(model, "predict", None)
    if isinstance(model, type) or not callable(predict):
        return False
    try:
        return not callable(obj) or "deterministic" in inspect.signature(predict).parameters
    except (TypeError, ValueError):  # compiled code may have no signature
        return False


@cache
def is_users(path: Path | str) -> bool:
    """Whether the file is the user's own, and no part of an installed library."""
    path = Path(path).resolve()
    is_in_site = any(part in ("site-packages", "dist-packages") for part in path.parts)  # also of another Python
    return not is_in_site and library_paths().isdisjoint([path, *path.parents])


def library_paths() -> frozenset[Path]:
    """Return Python's own folders, and the packages that were installed in any other, as by `pip install --target`."""
    return _library_paths(tuple(sys.path))


@cache
def _library_paths(search_path: tuple[str, ...]) -> frozenset[Path]:
    places = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for installed in distributions(path=[folder for folder in search_path if folder not in places]):
        names = re.findall(r"^(\w+(?:\.py)?)[/,]", installed.read_text("RECORD") or "", re.MULTILINE)
        places += [str(installed.locate_file(name)) for name in set(names)]
    return frozenset(Path(place).resolve() for place in places)


USER_FAILURES = (Exception, SystemExit)
"""What is caught around a user's code. Some simulators call `sys.exit` when they fail."""
_OUR_FOLDER = Path(__file__).parents[1]
_secrets: set[str] = set()


def hide_in_errors(*secrets: str) -> None:
    _secrets.update(secret for secret in secrets if len(secret) > 3)


def _remove_secrets(error: BaseException | None) -> None:
    """Edit the error itself, and those that led to it, since Prefect stores their tracebacks."""

    def cleaned(value: Any) -> Any:
        text = str(value)
        for secret in sorted(_secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return value if text == str(value) else text

    seen = set()
    while _secrets and error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(map(cleaned, error.args))
        for name in (*vars(error), "strerror", "filename"):  # some errors build their message from attributes
            if (value := getattr(error, name, None)) is not (clean := cleaned(value)):
                setattr(error, name, [clean] if name == "__notes__" else clean)
        error = error.__cause__ or error.__context__


def describe_exception(error: BaseException) -> str:
    """Give the type and the start of the message, and below them the last line of the user's own code that ran."""
    _remove_secrets(error)
    frames = traceback.extract_tb(error.__traceback__)
    frames_not_ours = [frame for frame in frames if not Path(frame.filename).is_relative_to(_OUR_FOLDER)]
    users = [frame for frame in frames_not_ours if not _in_library(frame.filename)]
    text = f"{type(error).__name__}: {textwrap.shorten(str(error), 300, placeholder=' ...')}".removesuffix(": ")
    for frame in (users or frames_not_ours)[-1:]:
        text += f"\n  at {frame.filename}, line {frame.lineno}, in {frame.name}"
    return text


def _in_library(filename: str) -> bool:
    """Frozen modules and compiled extensions name sources that are not on this machine."""
    return filename.startswith("<frozen") or filename.endswith(".pyx") or not is_users(filename)
