"""The user's own files that a study reads, and their hashes."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from llmens.core.errors import UserError
from llmens.core.files import file_digest
from llmens.core.user_code import import_function, is_users, library_paths
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.secrets import revealed
from llmens.envs.wrappers import parse_wrapper

_OURS = ("llmens", "llmens_flows", "llmens_tasks")
_IMPORTING_FUNCTIONS = ("import_module", "__import__")

_logs: set[Path] = set()
"""The files that an environment was seen to write. It is checked once in a process, so they must be remembered."""


def module_files(reference: str) -> list[Path]:
    """Return the source of `module:name`, which has been imported by now, and of the user's modules that it imports.

    A module in a package stands for the whole package. Imports of installed libraries are not followed.
    """
    top = reference.rpartition(":")[0].partition(".")[0]
    if top in _OURS:  # with the whole library, every upgrade would train the members again
        return _source_files(reference.rpartition(":")[0])
    files, visited = _source_files(top), {top, *_OURS}
    for path in files:  # the list grows as it is read
        for name in sorted(_imported_modules(path.read_bytes()) - visited) if is_users(path) else []:
            visited.add(name)
            files += _source_files(name, users_only=True)
    return files


def function_files(reference: str) -> list[Path]:
    """Import a user's `module:function`, and return the files that it depends on."""
    import_function(reference)
    return module_files(reference)


def env_files(root: Path, env: EnvConfig) -> list[Path]:
    """Return the source of an environment that has been made, and then the files that its arguments name."""
    code = [path for reference in env.references for path in module_files(reference)]
    return code + [path for variant in env.variants for path in argument_files(root, variant)]


def argument_files(root: Path, env: EnvConfig) -> list[Path]:
    """Return the files, such as a map or a table of prices, that an environment's arguments name and it only reads."""
    arguments = revealed([env.kwargs, *(parse_wrapper(wrapper)[1:] for wrapper in env.wrappers)])
    named = _named_files(root, arguments)
    before = {path: _stamp(path) for path in _named_files(Path.cwd(), arguments)}
    if named:
        checked_env(env)  # its random play shows which of them are logs
    _logs.update(path for path, stamp in before.items() if _stamp(path) != stamp)
    opened = {path: Path.cwd() / path.relative_to(root) if path.is_relative_to(root) else path for path in named}
    for path, here in opened.items():
        if here != path and here in before.keys() - _logs and file_digest(here) != file_digest(path):
            raise UserError(f"the environment would open {here}, not {path}. Run the command in {root}.")
    return [path for path, here in opened.items() if here not in _logs]


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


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


def users_modules() -> dict[str, ModuleType]:
    """Return the user's own modules that this process has imported, other than `__main__`."""
    libraries = tuple(f"{folder}{os.sep}" for folder in library_paths())  # resolving thousands of paths would take long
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


@cache
def _imported_modules(source: bytes) -> frozenset[str]:
    """Return the top-level modules that a file imports, or names in an entry point such as "worlds:Maze"."""
    return frozenset(_modules_named(source))


def _modules_named(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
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
