"""A controller: a rule set in which each situation names the member that acts, or gives the action by formulas."""

import re

import numpy as np
from numpy.typing import NDArray

from llmens.envs.actions import ActionSpace, MultiDiscreteActions
from llmens.envs.preprocessing import LARGEST_VALUE
from llmens.rules.formula import Floats, Formula
from llmens.rules.rule_set import ALWAYS, ParsedRules, Rule, RuleSet

STEP = 100.0
"""How much less a discrete action is preferred for each place that it lies from the one that a formula names."""


class Controller(ParsedRules):
    """The formulas of a situation give each value of the action, or else a score for each discrete choice.

    NaN counts as 0. A value is held within its bounds, and a discrete one is rounded, with a half going up.
    """

    def __init__(self, rule_set: RuleSet, actions: ActionSpace) -> None:
        super().__init__(rule_set)
        self.actions = actions
        self._formulas = [self._parse_action(rule) for rule in rule_set.rules]
        if (last := rule_set.rules[-1]).spelling not in ALWAYS:
            raise ValueError(f'situation "{last.name}": a controller must always act, so end with `when: otherwise`.')

    def _parse_action(self, rule: Rule) -> list[Formula]:
        owner = f'situation "{rule.name}"'
        if bool(rule.member) == bool(rule.action):
            raise ValueError(f"{owner}: give it either an `action` of formulas, or the `member` that acts.")
        is_name = len(rule.action) == 1 and re.fullmatch(r"[^\W\d][\w.=-]*", rule.action[0])
        hint = " (to let a member act, write `member:` in place of `action:`)" if is_name else ""
        if any(text.count("(") != text.count(")") for text in rule.action):
            hint = " (in a list, put each formula in quotes)"
        formulas = [self.variables.parse(text, owner + hint) for text in rule.action]
        if formulas and len(formulas) not in (len(self.actions.low), self.actions.size):
            raise ValueError(f"{owner}: its action needs {wanted_form(self.actions)}. It has {len(formulas)}.")
        return formulas

    def gives_scores(self, rule: Rule) -> bool:
        return len(rule.action) != len(self.actions.low)

    def decide(self, states: Floats, constants: Floats | None = None) -> tuple[NDArray[np.intp], Floats]:
        """Return each state's situation, and preferences as an agent gives them. They are 0 where a member acts."""
        situations, values = self.apply(states, constants)
        preferences = np.zeros((len(states), self.actions.size))
        for situation in set(situations.tolist()):
            if formulas := self._formulas[situation]:
                rows, outputs = situations == situation, np.empty((len(states), len(formulas)))
                for column, formula in enumerate(formulas):
                    outputs[:, column] = formula(values)
                preferences[rows] = self._preferences(self.rule_set.rules[situation], outputs[rows])
        return situations, preferences

    def _preferences(self, rule: Rule, outputs: Floats) -> Floats:
        space, outputs = self.actions, np.where(np.isnan(outputs), 0, outputs).clip(-LARGEST_VALUE, LARGEST_VALUE)
        if not isinstance(space, MultiDiscreteActions):
            return np.asarray(outputs.clip(space.low, space.high))
        if self.gives_scores(rule):
            return np.asarray(outputs)
        chosen = (np.floor(outputs + 0.5) - space.start.ravel()).clip(space.low, space.high)
        return np.asarray(-STEP * np.abs(np.repeat(chosen, space.counts, axis=1) - choice_places(space)))


def choice_places(space: MultiDiscreteActions) -> Floats:
    """Return each choice's number within its part, shifted so that of two that are equally near the lower wins."""
    return np.concatenate([np.arange(count) for count in space.counts]) + 0.25


def wanted_form(actions: ActionSpace) -> str:
    """Say what an action's formulas must be, to a user or a model."""
    count = len(actions.low)
    start = actions.start.ravel() if isinstance(actions, MultiDiscreteActions) else 0
    bounds = [f"from {low:g} to {high:g}" for low, high in zip(actions.low + start, actions.high + start, strict=True)]
    form = f"{count} formula{'s' * (count > 1)}, "
    form += f"{'each ' * (count > 1)}{bounds[0]}" if len(set(bounds)) == 1 else ", ".join(bounds)
    if not isinstance(actions, MultiDiscreteActions):
        return form
    return f"{form}, rounded to a whole number; or {actions.size} formulas that score each choice in turn"
