"""Formulas over the named variables of a state. Their text is parsed into a tree and interpreted, never run.

Letter case does not matter, and any number but 0 counts as true. Dividing by zero gives NaN, for which every comparison
but `!=` is false.
"""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, field_validator

from llmens.core.errors import did_you_mean
from llmens.core.settings import Settings
from llmens.envs.config import EnvInfo

MAX_LENGTH = 1000
MAX_DEPTH = 30

Formula = Callable[[list[float]], float]
"""A function of the state followed by the variables' values. A condition gives 1 or 0."""

_SPELLINGS = {"&&": " and ", "||": " or ", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "–": "-", "×": "*"}
CONSTANTS = {"otherwise": 1.0, "true": 1.0, "false": 0.0}
_COMPARISONS: dict[type, Callable[[float, float], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if b else math.nan,
    ast.FloorDiv: lambda a, b: a // b if b else math.nan,
    ast.Mod: lambda a, b: a % b if b else math.nan,
}
_UNARY: dict[type, Callable[..., float]] = {ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Not: operator.not_}
_OF_ONE: dict[str, Callable[[float], float]] = {"abs": abs, "sqrt": lambda a: math.sqrt(a) if a >= 0 else math.nan}
_OF_SEVERAL: dict[str, Callable[..., float]] = {"min": min, "max": max}

RESERVED = {"state", *_OF_ONE, *_OF_SEVERAL, *CONSTANTS}
GRAMMAR = "numbers, variables, + - * / // %, < <= > >= == !=, and, or, not, brackets, abs(), sqrt(), min(), max()"


def parse_formula(text: str, places: Mapping[str, int], state_size: int) -> Formula:
    """Parse a formula, or raise ValueError with the cause. `places` gives the position of each variable's value."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"longer than the limit of {MAX_LENGTH} characters. Name parts of it under `variables`.")
    try:
        return _build(formula_tree(text), places, state_size)
    except (SyntaxError, MemoryError, RecursionError, OverflowError):
        raise ValueError(f'cannot read "{text[:80]}". Use {GRAMMAR}.') from None


def formula_tree(text: str) -> ast.expr:
    source = text.casefold()
    for spelling, meaning in _SPELLINGS.items():
        source = source.replace(spelling, meaning)
    source = " ".join(re.sub(r"(?<![<>=!])=(?!=)", "==", source).split())
    return ast.parse(source, mode="eval").body


def _build(node: ast.expr, places: Mapping[str, int], state_size: int, depth: int = 0) -> Formula:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH}. Name parts of it under `variables`.")

    def apply(function: Callable[..., float], *children: ast.expr) -> Formula:
        operands = [_build(child, places, state_size, depth + 1) for child in children]
        # Truth values are integers, whose repeated products would grow without bound.
        return lambda values: float(function(*[operand(values) for operand in operands]))

    match node:
        case ast.Constant(value=int() | float() as written):
            number = float(written)
            return lambda values: number
        case ast.Name(id=name) if name in CONSTANTS:
            return lambda values: CONSTANTS[name]
        case ast.Name(id=name):
            if name not in places:
                cure = did_you_mean(name, places) if places else f"Define it, as `variables: {{{name}: ...}}`."
                raise ValueError(f'no variable "{name}". {cure}')
            return operator.itemgetter(places[name])
        case ast.Subscript(value=ast.Name(id="state"), slice=ast.Constant(value=int(index))):
            if index >= state_size:
                raise ValueError(f"there is no state[{index}]: the state has {state_size} values, counted from 0.")
            return operator.itemgetter(index)
        case ast.UnaryOp() if type(node.op) in _UNARY:
            return apply(_UNARY[type(node.op)], node.operand)
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _OF_ONE:
            return apply(_OF_ONE[name], argument)
        case ast.Call(func=ast.Name(id=name), args=[_, _, *_], keywords=[]) if name in _OF_SEVERAL:
            return apply(_OF_SEVERAL[name], *node.args)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            return apply(_ARITHMETIC[type(node.op)], node.left, node.right)
        case ast.BoolOp():
            join = all if isinstance(node.op, ast.And) else any
            return apply(lambda *terms: join(terms), *node.values)
        case ast.Compare() if all(type(sign) in _COMPARISONS for sign in node.ops):
            signs = [_COMPARISONS[type(sign)] for sign in node.ops]
            return apply(lambda *terms: all(map(operator.call, signs, terms, terms[1:])), node.left, *node.comparators)
        case ast.Tuple():
            raise ValueError("has a stray comma. Write decimals with a point (0.5), and join with `and`.")
    raise ValueError(f'"{ast.unparse(node)[:80]}" is not allowed. Use {GRAMMAR}.')


MAX_VARIABLES = 200
_RAM_BYTES = 128


class Variable(Settings):
    name: str
    value: str
    """A formula of `state[i]` and earlier variables."""
    description: str = ""
    range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """Its usual values, for whoever writes the rules. It is not enforced."""

    @field_validator("name")
    @classmethod
    def _usable_in_formulas(cls, name: str) -> str:
        name = name.strip().casefold()
        if not name.isidentifier() or keyword.iskeyword(name) or name in RESERVED:
            raise ValueError(f'"{name}" cannot name a variable. Use a word of your own, of letters, digits and _.')
        return name

    @field_validator("value", mode="before")
    @classmethod
    def _not_a_bare_number(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError(f'{value} could be a position or a constant. Write state[{value}] or "{value}".')
        return value


def state_size(env: EnvInfo) -> int:
    return {"vector": env.shape[0], "atari": _RAM_BYTES, "image": 0}[env.kind]


def parse_variables(variables: Sequence[Variable], size: int) -> tuple[list[Formula], dict[str, int]]:
    """Return each variable's formula, and its value's position after the state. A later name hides an earlier one."""
    if len(variables) > MAX_VARIABLES:
        raise ValueError(f"variables: more than the limit of {MAX_VARIABLES}.")
    formulas: list[Formula] = []
    places: dict[str, int] = {}
    for place, variable in enumerate(variables, start=size):
        try:
            formulas.append(parse_formula(variable.value, places, size))
        except ValueError as error:
            raise ValueError(f'variable "{variable.name}": {error}') from None
        places[variable.name] = place
    return formulas, places
