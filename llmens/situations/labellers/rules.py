"""The labeller `rules`: the first condition of a rule set that holds is the label."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from llmens.core.errors import error_prefix
from llmens.core.files import DamagedFileError, read_arrays, write_arrays
from llmens.core.settings import parse
from llmens.envs.config import EnvInfo
from llmens.envs.state import Snapshot
from llmens.rules.formula import Variable
from llmens.rules.rule_set import ParsedRules, RuleSet
from llmens.rules.situation import Situation, check_situations
from llmens.situations.labeller import Label
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext, Need
from llmens.situations.rules_file import read_rule_set, shipped_rule_set


class RulesLabeller(FittableLabeller):
    needs: ClassVar[tuple[Need, ...]] = ("rules",)
    looks_at = "state"

    def __init__(self, rule_set: RuleSet) -> None:
        """Raise ValueError with the cause if the rules are unsound."""
        self.rule_set, self._parsed, rules = rule_set, ParsedRules(rule_set), rule_set.rules
        self.situations = [Situation(name=rule.name, description=rule.description or rule.when) for rule in rules]
        check_situations(self.situations)
        self._labels = [Label(index, reason=rule.when) for index, rule in enumerate(rules)]
        self._labels.append(Label(None, status="no_match"))  # which the situation -1 picks

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        if name in context.discovered:
            return context.discovered[name]
        return FittedLabeller(cls.load(context.rules_path), context.defined("rules")[1], int(context.llm_wrote_rules))

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        if not snapshots:
            return []
        situations, _ = self._parsed.apply(np.array([one.state for one in snapshots]))
        return [self._labels[situation] for situation in situations]

    def save(self, path: Path) -> None:
        write_arrays(path, "rules", self.rule_set.model_dump(mode="json"), {})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(parse(RuleSet, read_arrays(path, "rules")[0], str(path)))
        except ValueError as error:
            raise DamagedFileError(path, error) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rules as text, since parsed formulas cannot be sent to a worker process."""
        return type(self), (self.rule_set,)


class FirstRulesLabeller(RulesLabeller):
    """The best rules of a model's first round, before it has seen any result of its own."""

    needs = ("rules", "revision")


def shipped_rules(env: EnvInfo) -> RulesLabeller | None:
    return RulesLabeller(rule_set) if (rule_set := shipped_rule_set(env)) else None


def read_rules(path: Path, env: EnvInfo, variables: Sequence[Variable] = ()) -> RulesLabeller:
    with error_prefix(str(path), ValueError):
        return RulesLabeller(read_rule_set(path, env, variables))
