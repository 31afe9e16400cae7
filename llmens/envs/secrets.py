"""Passwords and tokens among an environment's arguments, which no file may hold.

An argument written as `env:NAME` is read from that environment variable whenever an environment is made. A secret in
a call or a command is replaced with such a reference at once, and one in `params.yaml` is refused.
"""

import inspect
import operator
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from llmens.core.errors import UserError
from llmens.core.user_code import hide_in_errors, import_function, variables
from llmens.envs.wrappers import parse_wrapper

_REFERENCE = re.compile(r"env:([A-Z_][A-Z0-9_]*)")
_PASSWORD_NAME = re.compile(r"(password|passwd|passphrase|passcode|(^|_)pwd?)_?\d*$")
_TOKEN_NAME = re.compile(
    r"(token|secret|credentials?|(^|_)(auth|authorization|pass|creds|cookies?|jwt|bearer)"
    r"|(api|access|secret|private|licen[cs]e|auth|app|account|subscription)_?key)\d*$"
)
_SHORTEST_TOKEN = 6
"""Shorter text, such as `token="X"` in a board game, is no secret."""
_SECRET_TEXT = re.compile(
    r"""://[^/\s:@]*:(\S+)@  # the password in a URL
    | https?://([^/\s:@]+)@
    | (?:password|passwd|pwd|secret|token|(?:api|access|account)_?key|[?&]key|[?&]sig|signature)\s*=\s*([^\s&;]{4,})
    | ^(?:Bearer|Basic)\s([\w.~+/=-]{16,})$
    | ^((?:sk[-_]|gh[pos]_|hf_|xox[abp]-|AKIA|AIza|eyJ)(?=\S*\d)\S{16,})$
    | (-----BEGIN\s[A-Z\s]*PRIVATE\sKEY)""",
    re.VERBOSE | re.IGNORECASE,
)

_Replace = Callable[[str, object], str]


def concealed(settings: Any) -> Any:
    """Return settings in which each secret is a reference to a variable, and keep the secrets in memory under those."""

    def keep(key: str, secret: object) -> str:
        known = variables()
        names = (_variable_for(key) + f"_{number}" * (number > 1) for number in count(1))
        name = next(one for one in names if str(known.get(one, secret)) == str(secret))
        known[name] = str(secret) if known is os.environ else secret
        return f"env:{name}"

    return _in_settings(settings, keep)


def refuse_secrets(params: Any) -> None:
    def refuse(key: str, _secret: object) -> str:
        raise UserError(
            f"the environment's argument `{key}` looks like a password or a token, and params.yaml and the stored "
            f"plans are meant to be shared. Put its whole value in an environment variable such as "
            f'{_variable_for(key)}, and write "env:{_variable_for(key)}" in its place.'
        )

    _in_settings(params, refuse)


def revealed(argument: Any) -> Any:
    """Return an argument, or a collection of them, with the value of each variable in place of its reference."""
    if not (name := _variable_of(argument)):
        return _with_parts(argument, lambda _, part: revealed(part))
    if name not in variables():
        raise UserError(
            f"one of the environment's arguments is read from the variable {name}, which is not set. Set it."
        )
    secret = variables()[name]
    hide_in_errors(str(secret), *(part for found in _SECRET_TEXT.finditer(str(secret)) for part in found.groups("")))
    return secret


def as_python(code: str) -> str:
    """Make code that calls an environment read each of its `'env:NAME'` arguments from `os.environ`."""
    return re.sub(f"'{_REFERENCE.pattern}'", r"os.environ['\1']", code)


def _variable_of(argument: object) -> str | None:
    """Return NAME for the argument `env:NAME`."""
    found = _REFERENCE.fullmatch(argument) if isinstance(argument, str) else None
    return found[1] if found else None


def _variable_for(key: str) -> str:
    return f"LLMENS_{_words(key).upper()}"


def _words(key: object) -> str:
    return re.sub(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def _in_settings(value: Any, replace: _Replace, key: str = "") -> Any:
    """Find the environments' arguments anywhere in nested settings, and replace the secrets among them."""
    if key == "conditions" and isinstance(value, Mapping):  # its keys name conditions, and not arguments
        return {name: _in_argument(one, replace, "") for name, one in value.items()}
    if key == "conditions" or "env_kwargs" in key:
        return _in_argument(value, replace, key)
    if isinstance(value, Mapping):
        return {name: _in_settings(part, replace, str(name)) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_in_settings(part, replace, key) for part in value]
    return _in_wrapper(value, replace) if key == "wrappers" and isinstance(value, str) else value


def _in_argument(value: Any, replace: _Replace, key: str, within_secret: bool = False) -> Any:
    within_secret |= bool(_TOKEN_NAME.search(_words(key)))
    if _is_secret(_words(key), value, within_secret):
        return replace(key, value)
    return _with_parts(value, lambda name, part: _in_argument(part, replace, name or key, within_secret))


def _with_parts(value: Any, change: Callable[[str, Any], Any]) -> Any:
    """Change each part of a mapping, given its key, or of a sequence. Return the same object if no part changes."""
    if isinstance(value, Mapping):
        parts = {name: change(str(name), part) for name, part in value.items()}
        return parts if any(parts[name] is not part for name, part in value.items()) else value
    if type(value) in (list, tuple):
        items = [change("", part) for part in value]
        return type(value)(items) if any(map(operator.is_not, items, value)) else value
    return value


def _is_secret(name: str, value: object, within_secret: bool) -> bool:
    if not isinstance(value, str):
        return type(value) is int and bool(re.search(r"(password|passwd|passcode)$", name))
    if not value or _variable_of(value) or os.path.isfile(value):  # noqa: PTH113  # it takes text of any length
        return False
    is_key = name.endswith("key") and re.fullmatch(r"(?=.*\d)\S{16,}", value)
    is_token = within_secret and len(value) >= _SHORTEST_TOKEN
    return bool(is_key or is_token or _PASSWORD_NAME.search(name) or _SECRET_TEXT.search(value))


def _in_wrapper(text: str, replace: _Replace) -> str:
    try:
        call = parse_wrapper(text)
    except UserError:  # it is refused where it is used
        return text
    names = dict.fromkeys(range(len(call.args)), "argument")
    if any(isinstance(one, str) for one in call.args):
        with suppress(UserError, TypeError, ValueError):
            names |= enumerate(list(inspect.signature(import_function(call.reference)).parameters)[1:])
    args = [_in_argument(one, replace, names[place]) for place, one in enumerate(call.args)]
    kwargs = _in_argument(call.kwargs, replace, "")
    if (args, kwargs) == (call.args, call.kwargs):
        return text
    return f"{call.reference}({', '.join([*map(repr, args), *(f'{key}={one!r}' for key, one in kwargs.items())])})"
