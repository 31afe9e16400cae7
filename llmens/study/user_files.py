"""The user's own files that a study reads, and their hashes."""

import ast
import importlib.util
import os
import re
import site
import sys
import sysconfig
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from os import PathLike
from pathlib import Path
from types import FrameType, ModuleType

from llmens.core.errors import UserError
from llmens.core.files import file_digest
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.wrappers import parse_wrapper

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
]
_OURS = ("llmens", "llmens_flows", "llmens_tasks")
_IMPORTING_FUNCTIONS = ("import_module", "__import__")

_read: dict[Path, set[str]] = defaultdict(set)
"""The data files that the user's code has read in this process, each with the modules that were being imported."""
_written: set[Path] = set()

_watching = threading.Event()


def watch_opened_files() -> None:
    """From now on, note the files that the user's code opens. Call it before that code is imported."""
    _add_audit_hook()
    _watching.set()


@contextmanager
def watching_afresh() -> Iterator[None]:
    """Note opened files for the length of a block only. Python cannot remove an audit hook, so it is left idle."""
    was_watching = _watching.is_set()
    for path in [path for path, modules in _read.items() if modules <= {"__main__"}]:  # no module is imported twice
        del _read[path]
    _written.clear()
    watch_opened_files()
    try:
        yield
    finally:
        if not was_watching:
            _watching.clear()


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(
        lambda event, arguments: _note_opened(*arguments) if event == "open" and _watching.is_set() else None
    )


def files_read(while_importing: str | None = None) -> list[Path]:
    """Return the files that the user's code has read and not written, or those that one module read as it loaded."""
    read = [path for path, modules in list(_read.items()) if while_importing is None or while_importing in modules]
    return sorted(path for path in read if not was_written(path) and path.is_file())


def was_written(path: Path) -> bool:
    return path.resolve() in _written


def _note_opened(name: object, _mode: object, flags: int) -> None:
    if not isinstance(name, str | PathLike) or str(name).endswith((".py", ".pyc")) or "__pycache__" in str(name):
        return
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(2))]
    callers = (frame for frame in frames if _is_ours(frame) or _is_users_source(frame.f_code.co_filename))
    if not any(map(_is_ours, frames)) or _is_ours(next(callers)) or not is_users(Path(name)):
        return  # only the user's code that llmens calls takes part in a study
    if flags & (os.O_WRONLY | os.O_RDWR):
        _written.add(Path(name).resolve())
    elif not str(name).startswith(("/proc/", "/sys/", "/dev/")):
        _read[Path(name)] |= {
            frame.f_globals.get("__name__", "") for frame in frames if frame.f_code.co_name == "<module>"
        }


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _OURS


@cache
def _is_users_source(filename: str) -> bool:
    """Code that was typed in, or that a worker was sent, has a name such as `<stdin>` in place of a file."""
    is_typed_in = filename.startswith(("<stdin", "<python-input", "<ipython", "<dynamic-code"))
    return is_typed_in or (filename.endswith(".py") and is_users(Path(filename)))


def code_files(reference: str) -> list[Path]:
    """Return the source of `module:name`, which has been imported by now, and the files that it read on import."""
    return module_files(reference) + files_read(reference.rpartition(":")[0])


def module_files(reference: str) -> list[Path]:
    """Return the source of `module:name`, which has been imported by now, and of the user's modules that it imports.

    A module in a package stands for the whole package. Imports of installed libraries are not followed.
    """
    top = reference.rpartition(":")[0].partition(".")[0]
    if top in _OURS:  # with the whole library, every upgrade would train the members again
        return _source_files(reference.rpartition(":")[0])
    files, visited = _source_files(top), {top, *_OURS}
    for path in files:  # the list grows as it is read
        for name in sorted(set(_imported_modules(path)) - visited) if is_users(path) else []:
            visited.add(name)
            files += _source_files(name, users_only=True)
    return files


def argument_files(root: Path, env: EnvConfig) -> list[Path]:
    """Return the files, such as a map or a table of prices, that an environment's arguments name and it only reads."""
    if named := _named_files(root, [env.kwargs, *(parse_wrapper(wrapper)[1:] for wrapper in env.wrappers)]):
        checked_env(env)  # its random play shows which of them are logs
    for path in named:
        here = path.relative_to(root) if path.is_relative_to(root) else path
        if here.is_file() and not was_written(here) and file_digest(here) != file_digest(path):
            raise UserError(f"the environment would open {here.absolute()}, not {path}. Run the command in {root}.")
    return [path for path in named if not any(map(was_written, (path, Path(os.path.relpath(path, root)))))]


def _named_files(root: Path, argument: object) -> list[Path]:
    if isinstance(argument, dict | list | tuple):
        parts = argument.values() if isinstance(argument, dict) else argument
        return [path for part in parts for path in _named_files(root, part)]
    with suppress(OSError, ValueError):  # text that is too long for a path
        if isinstance(argument, str) and (root / argument).is_file():
            return [root / argument]
    return []


def file_hashes(root: Path, files: Iterable[Path]) -> dict[str, str]:
    """Hash each file. The key is its path in the workspace, or for a file elsewhere its name and hash."""
    hashes = {}
    for path in files:
        inside = path.resolve().is_relative_to(root)
        content = file_digest(path)
        hashes[path.resolve().relative_to(root).as_posix() if inside else f"{path.name}@{content}"] = content
    return hashes


def _source_files(top: str, *, users_only: bool = False) -> list[Path]:
    try:
        spec = importlib.util.find_spec(top) if top else None
    except ValueError:  # a module without a spec, such as __main__
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else [])
    wanted = [path for path in map(Path, places) if is_users(path) or not users_only]
    return sorted(file for path in wanted for file in (path.rglob("*.py") if path.is_dir() else [path]))


def is_users(path: Path) -> bool:
    """Whether the file is the user's own, and no part of an installed library."""
    return not any(path.resolve().is_relative_to(library) for library in _LIBRARIES)


def users_modules() -> dict[str, ModuleType]:
    """Return the user's own modules that this process has imported, other than `__main__`."""
    libraries = tuple(f"{folder}{os.sep}" for folder in _LIBRARIES)  # resolving thousands of paths would take long
    files = {
        name: vars(module).get("__file__") for name, module in sys.modules.copy().items() if type(module) is ModuleType
    }
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not file.startswith(libraries)
        if name.partition(".")[0] not in (*_OURS, "__main__", "__mp_main__")
        and sys.modules[name].__name__ == name
        and is_users(Path(file))
    }


def _imported_modules(path: Path) -> Iterator[str]:
    """Yield the top-level modules that a file imports, or names in an entry point such as "worlds:Maze"."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # a file of the package that is never imported
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module.partition(".")[0]
            case ast.Constant(value=str(text)) if found := re.fullmatch(r"(\w+)[\w.]*:[\w./-]+", text):
                yield found[1]
            case ast.Call(
                func=ast.Name(id=function) | ast.Attribute(attr=function), args=[ast.Constant(value=str(module)), *_]
            ) if function in _IMPORTING_FUNCTIONS:
                yield module.partition(".")[0]
