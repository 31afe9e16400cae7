"""Listing an environment's wrappers, and parsing one that a user names as `module:Class(4, shape=(84, 84))`."""

import ast
from typing import Any, NamedTuple

import gymnasium

from llmens.core.errors import UserError


def wrapper_chain(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Env[Any, Any]]:
    """List the wrappers from the outside in, and last the environment itself."""
    return [env, *wrapper_chain(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


class WrapperCall(NamedTuple):
    reference: str
    args: list[Any]
    kwargs: dict[str, Any]


def parse_wrapper(text: str) -> WrapperCall:
    """Split a wrapper into its reference and its arguments. They are Python literals, so nothing in them is run."""
    reference, bracket, rest = text.partition("(")
    try:
        match ast.parse(f"wrapper({rest.strip()}" if bracket else "wrapper()", mode="eval").body:
            case ast.Call(func=ast.Name(), args=args, keywords=keywords) if all(one.arg for one in keywords):
                kwargs = {str(one.arg): ast.literal_eval(one.value) for one in keywords}
                return WrapperCall(reference.strip(), [ast.literal_eval(one) for one in args], kwargs)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        pass
    raise UserError(
        f"cannot read the wrapper {text!r:.120}. Write module:Class, or module:Class(4, mode='max') with Python "
        "literals as arguments, and in a YAML list in brackets put all of it in quotes. For any other argument, apply "
        "the wrapper in a factory."
    )
