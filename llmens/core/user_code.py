"""Importing the code that a user names as `module:name`, and describing its failures in a few lines."""

import importlib
import sysconfig
import textwrap
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llmens.core.errors import UserError, did_you_mean


def import_function(reference: str) -> Callable[..., Any]:
    """Import the callable `module:name`, where the name may be dotted."""
    module, _, name = (part.strip() for part in reference.partition(":"))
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
    if not callable(found):
        raise UserError(f"{reference} is a {type(found).__name__}, not a function. Name a function of one observation.")
    function: Callable[..., Any] = found
    return function


USER_FAILURES = (Exception, SystemExit)
"""What is caught around a user's code. Some simulators call `sys.exit` when they fail."""
_OUR_FOLDER = Path(__file__).parents[1]
_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def describe_exception(error: BaseException) -> str:
    """Give the type and the start of the message, and below them the last line of the user's own code that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    frames_not_ours = [frame for frame in frames if not Path(frame.filename).is_relative_to(_OUR_FOLDER)]
    users = [frame for frame in frames_not_ours if not _in_library(frame.filename)]
    text = f"{type(error).__name__}: {textwrap.shorten(str(error), 300, placeholder=' ...')}".removesuffix(": ")
    for frame in (users or frames_not_ours)[-1:]:
        text += f"\n  at {frame.filename}, line {frame.lineno}, in {frame.name}"
    return text


def _in_library(filename: str) -> bool:
    """Frozen modules and compiled extensions name sources that are not on this machine."""
    return (
        filename.startswith("<frozen")
        or filename.endswith(".pyx")
        or any(Path(filename).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)
    )
