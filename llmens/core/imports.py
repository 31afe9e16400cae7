"""Importing a function or class that the user names as `module:name`."""

import importlib
from collections.abc import Callable
from typing import Any

from llmens.core.errors import UserError, did_you_mean
from llmens.envs.failures import USER_FAILURES, describe_exception


def import_function(reference: str) -> Callable[..., Any]:
    """`module:name`, where the name may be dotted."""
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
