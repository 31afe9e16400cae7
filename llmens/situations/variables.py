"""The names of a state's fields: those of a study's `variables`, the shipped ones, and those of a `Dict`'s keys."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import ArrayLike, NDArray

from llmens.core.errors import UserError
from llmens.core.settings import Settings, parse
from llmens.envs.config import EnvInfo, rebuild
from llmens.rules.formula import MAX_VARIABLES, Floats, Variable, Variables, parse_formula, state_size
from llmens.situations.situation_file import named_entries

MAX_NAMED = MAX_VARIABLES - 40
"""The most fields that get a name without being asked for. The rest of the limit is left for derived variables."""

_FIELD = re.compile(r"state\[\s*(\d+)\s*\]")


def parse_study_variables(given: object, env: EnvInfo) -> list[Variable]:
    """Read a study's `variables`. An entry without a formula names a `Dict`'s key, or else the next field in order."""
    if not (size := state_size(env)):
        raise UserError(f"{env.name} shows only images, so it has no state to name. Leave `variables` out.")
    keys, variables, fields = _key_fields(env), list[Variable](), 0
    entries = named_entries(given, "variables", "description")
    for entry in entries:
        name = str(entry.get("name", ""))
        if "value" not in entry and _is_formula(entry.get("description"), variables, size):
            entry["value"] = entry.pop("description")
        if "value" in entry:
            own = [entry]
        elif name in keys:
            own = [entry | one for one in _key_entries(name, keys[name])]
        elif keys:
            raise UserError(
                f'"{name}" is no key of the observation, whose keys are {", ".join(keys)}. Name one of those, or give '
                f'the variable a formula, as `{name}: {{value: "state[0]"}}`.'
            )
        else:
            own, fields = [entry | {"value": f"state[{fields}]"}], fields + 1
        variables += [parse(Variable, one, f'variable "{name}"') for one in own]
    if fields not in (0, size):
        raise UserError(
            f"it names {fields} fields, and the state of {env.name} has {size}. Name each of them in order, or say "
            'which field a name stands for, as `speed: {value: "state[2]", description: ...}`.'
        )
    names = [variable.name for variable in variables]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f'"{twice[0]}" stands twice. Give each variable its own name.')
    try:
        Variables(variables, size)
    except ValueError as error:
        raise UserError(str(error)) from None
    return variables


def with_other_fields(named: Sequence[Variable], env: EnvInfo) -> list[Variable]:
    """Add a variable for each field of a vector that `named` does not read, under its `Dict` key or its position."""
    variables = list(named)
    if env.kind != "vector":
        return variables
    read = {int(index) for variable in named for index in _FIELD.findall(variable.value.casefold())}
    by_key = {one["value"]: one["name"] for key, own in _key_fields(env).items() for one in _key_entries(key, own)}
    for index in sorted(set(range(state_size(env))) - read)[: max(0, MAX_NAMED - len(named))]:
        value, taken = f"state[{index}]", {variable.name for variable in variables}
        for name in (by_key.get(value, ""), f"state_{index}"):
            with suppress(ValueError):  # a key may be a word of the formulas, such as `min`
                if (variable := Variable(name=name, value=value)).name not in taken:
                    variables.append(variable)
                    break
    return variables


def variable_values(variables: Sequence[Variable], states: ArrayLike) -> dict[str, Floats]:
    """Return each variable's value in each of the states, which are [states, fields]."""
    points = np.asarray(states, np.float64)
    return Variables(variables, points.shape[1]).by_name(points)


class NetworkInputs(Settings):
    """Variables as inputs of a network. `variables` defines those in `names`, and all that they read."""

    variables: list[Variable]
    names: list[str]

    def function(self, size: int) -> Callable[[Floats], NDArray[np.float32]]:
        """Return the map from [states, fields] to [states, names].

        A variable's range becomes -1 to 1, and bounds it. One without a range is compressed by arsinh. NaN becomes 0.
        """
        evaluate, ranges = Variables(self.variables, size).by_name, {one.name: one.range for one in self.variables}

        def scaled(values: Floats, bounds: list[float] | None) -> Floats:
            is_bounded = bounds is not None and bounds[0] < bounds[1]
            return np.interp(values, bounds or [], [-1, 1]) if is_bounded else np.arcsinh(np.nan_to_num(values))

        def inputs(states: Floats) -> NDArray[np.float32]:
            values = evaluate(states)
            columns = np.column_stack([scaled(values[name], ranges[name]) for name in self.names])
            return np.nan_to_num(columns).astype(np.float32)

        return inputs


def rounded(values: ArrayLike, among: Floats) -> Floats:
    """Round to the two or three digits that tell the values of `among` apart."""
    finite = among[np.isfinite(among)]
    spread = (np.ptp(np.quantile(finite, [0.1, 0.9])) or np.ptp(finite)) if len(finite) else 0.0
    decimals = int(np.clip(np.ceil(1.7 - np.log10(spread)), -300, 300)) if 0 < spread < np.inf else 3
    return np.asarray(np.round(np.asarray(values), decimals) + 0.0, np.float64)  # without a negative zero


def quantiles(values: Floats, levels: ArrayLike) -> Floats:
    """Return rounded quantiles of the finite values, or zeros if there are none."""
    finite = values[np.isfinite(values)]
    return rounded(np.quantile(finite if len(finite) else [0.0], np.asarray(levels, float), method="nearest"), finite)


def _is_formula(text: object, earlier: Sequence[Variable], size: int) -> bool:
    """Tell `speed: abs(state[2])`, as a rules file has it, from `speed: metres a second`."""
    if not isinstance(text, str) or text.isidentifier():
        return False
    try:
        parse_formula(text, {variable.name: 0 for variable in earlier}, size)
    except ValueError:
        return bool(_FIELD.fullmatch(text))  # a field beyond the state is refused later
    return not text.replace(".", "").isdecimal()


def _key_fields(env: EnvInfo) -> Mapping[str, range]:
    """Return the fields of the flattened state that each key of a `Dict` observation fills."""
    space: dict[str, Any] = env.space
    fields, start = {}, 0
    for key, part in space["parts"] if space["type"] == "dict" and env.kind == "vector" else []:
        end = start + flatdim(rebuild(part))
        fields[str(key)], start = range(start, end), end
    return fields


def _key_entries(key: str, fields: range) -> list[dict[str, str]]:
    name = re.sub(r"\W+", "_", key)
    return [
        {"name": name if len(fields) == 1 else f"{name}_{place}", "value": f"state[{field}]"}
        for place, field in enumerate(fields)
    ]
