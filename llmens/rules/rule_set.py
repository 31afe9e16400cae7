"""A rule set: situations as conditions on named variables, of which the first that holds applies."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator, model_validator

from llmens.core.errors import UserError, did_you_mean
from llmens.core.settings import Settings, listed, omitted
from llmens.rules.formula import Floats, Range, Variable, VariableName, Variables, needed_by, words_of
from llmens.rules.situation import Situation, check_situations

MAX_CONSTANTS = 100
ALWAYS = ("otherwise", "true")


class Constant(Settings):
    name: VariableName
    value: float
    range: Range | None = None
    """Where tuning may move it. Without one it stays as it is."""
    description: str = ""

    @model_validator(mode="after")
    def _within_its_range(self) -> Self:
        if self.range and not self.range[0] <= self.value <= self.range[1]:
            raise ValueError(f"{self.value:g} is outside {self.range}. Give a range [lowest, highest] that holds it.")
        if self.range and not math.isfinite(self.range[1] - self.range[0]):
            raise ValueError(f"the range {self.range} is too wide to search. Narrow it.")
        return self

    @property
    def is_tuned(self) -> bool:
        return self.range is not None and self.range[0] < self.range[1]


class Rule(Situation):
    when: str
    member: str | None = omitted(None)
    action: list[str] = omitted([])
    """In a controller, each situation has a member that acts, or these formulas."""

    @field_validator("when", mode="before")
    @classmethod
    def _as_one_condition(cls, when: Any) -> Any:
        if isinstance(when, list) and when and all(isinstance(part, str) for part in when):
            return " and ".join(f"({part})" for part in when)
        return "otherwise" if when is True else when

    @field_validator("action", mode="before")
    @classmethod
    def _as_formulas(cls, action: Any) -> Any:
        return [str(part) if isinstance(part, int | float) else part for part in listed(action)]

    @property
    def spelling(self) -> str:
        return "".join(self.when.casefold().split())

    @property
    def action_in_words(self) -> str:
        return self.member or (f"[{', '.join(self.action)}]" if self.action[1:] else "".join(self.action))


class RuleSet(Settings):
    """Rules as data. `ParsedRules` checks and applies them."""

    variables: list[Variable]
    rules: list[Rule]
    size: int
    """The number of values in the state."""
    fused_inputs: list[str] = omitted([])
    """The variables that the method `fused` reads besides the observation."""
    constants: list[Constant] = omitted([])

    @property
    def is_controller(self) -> bool:
        return any(rule.member or rule.action for rule in self.rules)

    @property
    def members(self) -> list[str]:
        """The members to which it hands a situation."""
        return list(dict.fromkeys(rule.member for rule in self.rules if rule.member))

    @property
    def with_constants(self) -> list[Variable]:
        """The constants as variables, followed by the variables."""
        return [*(Variable(name=one.name, value=repr(one.value)) for one in self.constants), *self.variables]

    def without_unread(self) -> Self:
        """Drop the variables and constants that nothing reads."""
        formulas = [*self.fused_inputs, *(text for rule in self.rules for text in (rule.when, *rule.action))]
        variables = needed_by(formulas, self.variables)
        words = words_of([*formulas, *(one.value for one in variables)])
        constants = [one for one in self.constants if one.name in words]
        return self.model_copy(update={"variables": variables, "constants": constants})


class ParsedRules:
    def __init__(self, rule_set: RuleSet) -> None:
        """Raise ValueError with the cause if the rules are unsound."""
        self.rule_set = rule_set
        self.constants = np.array([one.value for one in rule_set.constants])
        names = [one.name for one in rule_set.constants]
        if len(names) > MAX_CONSTANTS:
            raise ValueError(f"constants: more than the limit of {MAX_CONSTANTS}.")
        if taken := [one for one in names if [*names, *(other.name for other in rule_set.variables)].count(one) > 1]:
            raise ValueError(f'constant "{taken[0]}": a variable or another constant has this name. Rename it.')
        self.variables = Variables(rule_set.variables, rule_set.size, names)
        for name in rule_set.fused_inputs:
            if name not in self.variables.places:
                raise ValueError(f'fused_inputs: no variable "{name}". {did_you_mean(name, self.variables.places)}')
        self._conditions, earlier = [], set[str]()
        for rule in rule_set.rules:
            self._conditions.append(self.variables.parse(rule.when, f'situation "{rule.name}"'))
            if earlier & {rule.spelling, *ALWAYS}:
                raise ValueError(f'situation "{rule.name}" can never occur: the first match wins. Move or change it.')
            earlier.add(rule.spelling)
        check_situations(rule_set.rules, fewest=1 if rule_set.is_controller else 2)

    def apply(self, states: Floats, constants: Floats | None = None) -> tuple[NDArray[np.intp], list[Floats]]:
        """Return each state's situation, or -1 for none, and the values that formulas take.

        `states` is [batch, fields]. `constants`, if given, is [batch, constants] and replaces the rules' own.
        """
        if states.shape[1] != self.rule_set.size:
            raise UserError(
                f"these rules read a state of {self.rule_set.size} values, but were given {states.shape[1]}. "
                "Hand over the flattened observation, or on Atari the RAM."
            )
        values = self.variables.values(states, self.constants if constants is None else constants.T)
        situations = np.full(len(states), -1)
        for situation, condition in reversed(list(enumerate(self._conditions))):
            situations = np.where(condition(values), situation, situations)
        return situations, values
