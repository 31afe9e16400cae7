"""The labeller `tree`: a shallow decision tree over the state's variables, fitted to each member's advantage."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from llmens.rules.formula import Floats, Variable, needed_by
from llmens.rules.rule_set import Rule, RuleSet
from llmens.situations.advantages import Labels, Trials
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.variables import quantiles, rounded, variable_values

_DEPTH = 3
_SMALLEST_LEAF = 0.08  # of the trials
_FOLDS = 4
_LARGEST = 1e30  # scikit-learn works in single precision
_NAME_LENGTH = 90
_COMPARISONS = {"<=": np.less_equal, ">": np.greater}
_LEVELS = np.linspace(0.02, 0.98, 49)
_PASSES = 2
_SMALLEST_SHARE = 0.05


class Condition(NamedTuple):
    variable: str
    comparison: Literal["<=", ">"]
    threshold: float

    def __str__(self) -> str:
        return f"{self.variable} {self.comparison} {self.threshold:.12g}"


Conditions = list[list[Condition]]
"""For each situation, conditions that must all hold. The first that applies is taken, and the last has none."""


class TreeLabeller(RulesLabeller):
    """The leaves of the tree, as rules. The `label` stage fits them with `fit_tree`."""

    needs = ("trials",)
    named_situations = False


def fit_tree(trials: Trials, variables: Sequence[Variable], most_leaves: int) -> TreeLabeller | None:
    """Fit the tree whose number of leaves does best in cross-validation. Return None if nothing splits the trials."""
    fitted = trials.pick(~trials.held_out)
    columns, advantages = variable_values(variables, fitted.states), fitted.weighted_advantages
    folds = np.unique(fitted.episodes, return_inverse=True)[1] % _FOLDS

    def cross_validated(leaves: int) -> float:
        total = 0.0
        if not folds.any():  # a single episode leaves nothing to fit on
            return total
        for fold in range(folds.max() + 1):
            test = folds == fold
            rules = _grow({name: column[~test] for name, column in columns.items()}, advantages[~test], leaves)
            labels = _first_match(rules, columns)
            total += advantages[test, _best_members(labels[~test], advantages[~test], len(rules))[labels[test]]].sum()
        return total

    rules = _grow(columns, advantages, max(range(2, most_leaves + 1), key=cross_validated))
    rules = [_without_redundant(rule) for rule in _fit_thresholds(rules, columns, advantages)]
    rules = [rules[leaf] for leaf in np.unique(_first_match(rules, columns))]  # rounding may have emptied a leaf
    if len(rules) < 2:
        return None
    names, definitions = _names(rules), [" and ".join(map(str, rule)) for rule in rules]
    written = [
        Rule(name=name, description=definition, when=when)
        for name, definition, when in zip(names, definitions, [*definitions[:-1], "otherwise"], strict=True)
    ]
    return TreeLabeller(
        RuleSet(variables=needed_by(definitions, variables), rules=written, size=trials.states.shape[1])
    )


def _grow(columns: Mapping[str, Floats], advantages: Floats, leaves: int) -> Conditions:
    """Regress all members' advantages on the variables, and return the conditions on the path to each leaf."""
    from sklearn.tree import DecisionTreeRegressor

    names, points = list(columns), np.nan_to_num(np.column_stack(list(columns.values()))).clip(-_LARGEST, _LARGEST)
    model = DecisionTreeRegressor(
        max_depth=_DEPTH, max_leaf_nodes=leaves, min_samples_leaf=_SMALLEST_LEAF, random_state=0
    )
    tree: Any = model.fit(points, advantages / (advantages.std() or 1.0)).tree_

    def paths(node: int, above: list[Condition]) -> Iterator[list[Condition]]:
        if tree.children_left[node] == tree.children_right[node]:
            yield above
        else:
            name = names[tree.feature[node]]
            threshold = float(rounded(tree.threshold[node], columns[name]))
            yield from paths(tree.children_left[node], [*above, Condition(name, "<=", threshold)])
            yield from paths(tree.children_right[node], [*above, Condition(name, ">", threshold)])

    return list(paths(0, []))


def _first_match(rules: Conditions, columns: Mapping[str, Floats]) -> Labels:
    """Label many states at once. `columns` holds the values of each variable."""
    labels = np.full(len(next(iter(columns.values()))), len(rules) - 1)
    for situation in reversed(range(len(rules) - 1)):
        holds = [_COMPARISONS[one.comparison](columns[one.variable], one.threshold) for one in rules[situation]]
        labels[np.all(holds, axis=0)] = situation
    return labels


def _best_members(labels: Labels, advantages: Floats, situations: int) -> Labels:
    """Return each situation's member with the highest sum of `advantages`, which are [trials, members]."""
    return np.asarray(np.argmax([np.bincount(labels, column, situations) for column in advantages.T], axis=0))


def _fit_thresholds(rules: Conditions, columns: Mapping[str, Floats], advantages: Floats) -> Conditions:
    """Move each threshold in turn to where the best members of the situations gain most together.

    A threshold moves only for a gain above its standard error, and not so that a situation becomes rare. Conditions
    with the same variable and threshold move together, so a boundary between two situations stays one boundary.
    """

    def outcome(candidate: Conditions) -> tuple[Floats, Floats]:
        labels = _first_match(candidate, columns)
        chosen = _best_members(labels, advantages, len(candidate))[labels]
        shares = np.bincount(labels, minlength=len(candidate)) / len(labels)
        return advantages[np.arange(len(advantages)), chosen], shares

    for _ in range(_PASSES):
        for variable, threshold in dict.fromkeys((one.variable, one.threshold) for rule in rules for one in rule):
            (before, shares), start, most = outcome(rules), rules, 0.0
            for value in np.unique(quantiles(columns[variable], _LEVELS)).tolist():
                moved = [[_moved(one, variable, threshold, value) for one in rule] for rule in start]
                after, new_shares = outcome(moved)
                gain = (after - before).sum() - np.linalg.norm(after - before)
                if gain > most and (new_shares >= np.minimum(shares, _SMALLEST_SHARE)).all():
                    rules, most = moved, float(gain)
    return rules


def _moved(condition: Condition, variable: str, threshold: float, value: float) -> Condition:
    is_meant = (condition.variable, condition.threshold) == (variable, threshold)
    return condition._replace(threshold=value) if is_meant else condition


def _without_redundant(rule: list[Condition]) -> list[Condition]:
    """Keep the tightest lower and upper bound of each variable."""
    tightest: dict[tuple[str, str], Condition] = {}
    for one in rule:
        pair = [one, tightest.get((one.variable, one.comparison), one)]
        tighter = max if one.comparison == ">" else min
        tightest[one.variable, one.comparison] = tighter(pair, key=lambda condition: condition.threshold)
    return list(tightest.values())


def _names(rules: Conditions) -> list[str]:
    """Name each leaf in the manner of "low height, high speed", with its number where that would not be unique."""
    names = []
    for rule in rules:
        levels: dict[str, str] = {}
        for one in rule:
            levels[one.variable] = "medium" if one.variable in levels else "high" if one.comparison == ">" else "low"
        names.append(", ".join(f"{level} {variable}" for variable, level in levels.items())[:_NAME_LENGTH])
    plain = [name.replace("_", "") for name in names]
    return [f"{name} ({leaf + 1})" if plain.count(plain[leaf]) > 1 else name for leaf, name in enumerate(names)]
