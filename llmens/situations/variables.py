"""Names for parts of a moment's state, and for numbers worked out from them."""

import keyword
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, field_validator

from llmens.config.strict import Settings
from llmens.envs.spec import EnvInfo
from llmens.situations.formula import RESERVED, Formula, parse_formula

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
    """Each variable's formula, and where its value goes after the state's. A later name hides an earlier one."""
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
