"""The labeller `tree`: a shallow decision tree over the state's variables, fitted to each member's advantage."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from llmens.rules.formula import Floats, Variable, needed_by
from llmens.rules.rule_set import Rule, RuleSet
from llmens.situations.advantages import Condition, Conditions, Trials, best_members, first_match, fit_thresholds
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.variables import rounded, variable_values

_DEPTH = 3
_SMALLEST_LEAF = 0.08  # of the trials
_FOLDS = 4
_LARGEST = 1e30  # scikit-learn works in single precision
_NAME_LENGTH = 90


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
            labels = first_match(rules, columns)
            total += advantages[test, best_members(labels[~test], advantages[~test], len(rules))[labels[test]]].sum()
        return total

    rules = _grow(columns, advantages, max(range(2, most_leaves + 1), key=cross_validated))
    rules = [_without_redundant(rule) for rule in fit_thresholds(rules, columns, advantages)]
    rules = [rules[leaf] for leaf in np.unique(first_match(rules, columns))]  # rounding may have emptied a leaf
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


def _without_redundant(rule: list[Condition]) -> list[Condition]:
    """Keep the tightest lower and upper bound of each variable."""
    tightest: dict[tuple[str, str], Condition] = {}
    for one in rule:
        pair = [one, tightest.get((one.formula, one.comparison), one)]
        tighter = max if one.comparison == ">" else min
        tightest[one.formula, one.comparison] = tighter(pair, key=lambda condition: condition.threshold)
    return list(tightest.values())


def _names(rules: Conditions) -> list[str]:
    """Name each leaf in the manner of "low height, high speed", with its number where that would not be unique."""
    names = []
    for rule in rules:
        levels: dict[str, str] = {}
        for one in rule:
            levels[one.formula] = "medium" if one.formula in levels else "high" if one.comparison == ">" else "low"
        names.append(", ".join(f"{level} {variable}" for variable, level in levels.items())[:_NAME_LENGTH])
    plain = [name.replace("_", "") for name in names]
    return [f"{name} ({leaf + 1})" if plain.count(plain[leaf]) > 1 else name for leaf, name in enumerate(names)]
