"""Formulas over the named variables of states. Their text is parsed into a tree and interpreted, never run.

Letter case does not matter, and any number but 0 counts as true. Dividing by zero gives NaN, as does a power or an
exponential that is not finite. Every comparison but `!=` is false for NaN, and every function passes it on.
"""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, field_validator

from llmens.core.errors import did_you_mean
from llmens.core.settings import Settings
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import RAM_BYTES

MAX_LENGTH = 1000
MAX_DEPTH = 30

Floats = NDArray[np.float64]
Formula = Callable[[Sequence[Any]], Floats]
"""A function of the state's fields followed by the variables, each a number or [batch]. A condition gives 1 or 0."""
_Operation = Callable[..., Any]

_SPELLINGS = {"&&": " and ", "||": " or ", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "–": "-", "×": "*"}
LITERALS = {"otherwise": 1.0, "true": 1.0, "false": 0.0, "pi": math.pi}
_COMPARISONS: dict[type, _Operation] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


def _finite_or_nan(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.nan, values)


_ARITHMETIC: dict[type, _Operation] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: lambda a, b: np.where(b == 0, np.nan, np.divide(a, b)),
    ast.FloorDiv: lambda a, b: np.where(b == 0, np.nan, np.floor_divide(a, b)),
    ast.Mod: np.remainder,
    ast.Pow: lambda a, b: _finite_or_nan(np.power(a, b)),
}
_UNARY: dict[type, _Operation] = {ast.UAdd: np.positive, ast.USub: np.negative, ast.Not: np.logical_not}
_SEVERAL = range(2, MAX_LENGTH)
_FUNCTIONS: dict[str, tuple[Sequence[int], _Operation]] = {  # with the numbers of arguments that each takes
    "abs": ([1], np.abs),
    "sign": ([1], np.sign),
    "sqrt": ([1], np.sqrt),
    "exp": ([1], lambda a: _finite_or_nan(np.exp(a))),
    "tanh": ([1], np.tanh),
    "sin": ([1], np.sin),
    "cos": ([1], np.cos),
    "atan2": ([2], lambda y, x: np.arctan2(y + 0.0, x + 0.0)),  # adding 0 drops the sign of a zero
    "min": (_SEVERAL, lambda *terms: reduce(np.minimum, terms)),
    "max": (_SEVERAL, lambda *terms: reduce(np.maximum, terms)),
    "clip": ([3], lambda a, low, high: np.minimum(np.maximum(a, low), high)),
}

_RESERVED = {"state", "abs", "sqrt", "min", "max", "otherwise", "true", "false"}
GRAMMAR = (
    "numbers, variables, pi, + - * / // % **, < <= > >= == !=, and, or, not, `A if CONDITION else B`, brackets, "
    "abs(), sign(), sqrt(), exp(), tanh(), sin(), cos(), atan2(y, x), min(), max(), clip(x, low, high)"
)


def parse_formula(text: str, places: Mapping[str, int], state_size: int) -> Formula:
    """Parse a formula, or raise ValueError with the cause. `places` gives the position of each variable's value."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"longer than the limit of {MAX_LENGTH} characters. Name parts of it under `variables`.")
    try:
        return np.errstate(all="ignore")(_build(formula_tree(text), places, state_size))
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

    def apply(function: _Operation, *children: ast.expr) -> Formula:
        operands = [_build(child, places, state_size, depth + 1) for child in children]
        return lambda values: np.asarray(function(*[operand(values) for operand in operands]), np.float64)

    match node:
        case ast.Constant(value=int() | float() as written):
            number = np.asarray(float(written))
            return lambda values: number
        case ast.Name(id=name) if name in places:
            return operator.itemgetter(places[name])
        case ast.Name(id=name) if name in LITERALS:
            return _build(ast.Constant(LITERALS[name]), places, state_size)
        case ast.Name(id=name):
            cure = did_you_mean(name, places) if places else f"Define it, as `variables: {{{name}: ...}}`."
            raise ValueError(f'no variable "{name}". {cure}')
        case ast.Subscript(value=ast.Name(id="state"), slice=ast.Constant(value=int(index))):
            if index >= state_size:
                raise ValueError(f"there is no state[{index}]: the state has {state_size} values, counted from 0.")
            return operator.itemgetter(index)
        case ast.UnaryOp() if type(node.op) in _UNARY:
            return apply(_UNARY[type(node.op)], node.operand)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if len(node.args) in _FUNCTIONS.get(name, [()])[0]:
            return apply(_FUNCTIONS[name][1], *node.args)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            return apply(_ARITHMETIC[type(node.op)], node.left, node.right)
        case ast.BoolOp():
            join = np.logical_and if isinstance(node.op, ast.And) else np.logical_or
            return apply(lambda *terms: reduce(join, terms), *node.values)
        case ast.Compare() if all(type(sign) in _COMPARISONS for sign in node.ops):
            signs = [_COMPARISONS[type(sign)] for sign in node.ops]
            return apply(
                lambda *terms: reduce(np.logical_and, map(operator.call, signs, terms, terms[1:])),
                node.left,
                *node.comparators,
            )
        case ast.IfExp():
            return apply(np.where, node.test, node.body, node.orelse)
        case ast.Tuple():
            raise ValueError("has a stray comma. Write decimals with a point (0.5), and join with `and`.")
    raise ValueError(f'"{ast.unparse(node)[:80]}" is not allowed. Use {GRAMMAR}.')


MAX_VARIABLES = 200


def _usable_in_formulas(name: str) -> str:
    name = name.strip().casefold()
    if not name.isidentifier() or keyword.iskeyword(name) or name in _RESERVED:
        raise ValueError(f'"{name}" cannot name a variable. Use a word of your own, of letters, digits and _.')
    return name


VariableName = Annotated[str, AfterValidator(_usable_in_formulas)]
Range = Annotated[list[float], Field(min_length=2, max_length=2)]


class Variable(Settings):
    name: VariableName
    value: str
    """A formula of `state[i]` and earlier variables."""
    description: str = ""
    range: Range | None = None
    """Its usual values, for whoever writes the rules. It is not enforced."""

    @field_validator("value", mode="before")
    @classmethod
    def _not_a_bare_number(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError(f'{value} could be a position or a constant. Write state[{value}] or "{value}".')
        return value


def state_size(env: EnvInfo) -> int:
    return {"vector": env.shape[0], "atari": RAM_BYTES, "image": 0}[env.kind]


class Variables:
    """Parsed variables, for a state of `size` fields. A later name hides an earlier one.

    `given` names numbers that come with each state, such as a controller's constants.
    """

    def __init__(self, variables: Sequence[Variable], size: int, given: Sequence[str] = ()) -> None:
        if len(variables) > MAX_VARIABLES:
            raise ValueError(f"variables: more than the limit of {MAX_VARIABLES}.")
        self._size = size
        self._formulas: list[Formula] = []
        self.places = {name: place for place, name in enumerate(given, start=size)}
        for place, variable in enumerate(variables, start=size + len(given)):
            self._formulas.append(self.parse(variable.value, f'variable "{variable.name}"'))
            self.places[variable.name] = place

    def parse(self, text: str, owner: str) -> Formula:
        """Parse a formula of these variables. `owner` starts the message of an error."""
        try:
            return parse_formula(text, self.places, self._size)
        except ValueError as error:
            raise ValueError(f"{owner}: {error}") from None

    def values(self, states: Floats, given: Iterable[Any] = ()) -> list[Floats]:
        """Return what a `Formula` takes for these states, which are [batch, fields]."""
        values = [*np.asarray(states, np.float64).T, *given]
        for formula in self._formulas:
            values.append(formula(values))
        return values

    def by_name(self, states: Floats, given: Iterable[Any] = ()) -> dict[str, Floats]:
        values = self.values(states, given)
        return {name: np.broadcast_to(values[place], len(states)) for name, place in self.places.items()}


def needed_by(formulas: Iterable[str], variables: Sequence[Variable]) -> list[Variable]:
    """Return the variables that these formulas read, directly or through one another, in their order."""
    words, needed = words_of(formulas), []
    for variable in reversed(variables):
        if variable.name in words:
            words = words - {variable.name} | words_of([variable.value])
            needed.append(variable)
    return needed[::-1]


def words_of(formulas: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(formulas).casefold()))
