"""Situations as conditions on named state variables. The first that holds is the label."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import field_validator

from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import DamagedFileError, read_arrays, write_arrays, write_text
from llmens.core.settings import Settings, omitted, parse
from llmens.core.typed_files import dump_yaml, read_yaml
from llmens.envs.config import EnvInfo
from llmens.envs.state import Snapshot
from llmens.situations.formula import Formula, Variable, parse_formula, parse_variables, state_size
from llmens.situations.labeller import Label, Situation
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext, Need
from llmens.situations.situation_file import check_situations, folded_keys, named_entries
from llmens.situations.variables import Floats

_SHIPPED = Path(__file__).parents[1] / "shipped_rules"
_SECTIONS = ("variables", "situations", "fused_inputs")
_NO_MATCH = Label(None, status="no_match")


class Rule(Situation):
    when: str

    @field_validator("when", mode="before")
    @classmethod
    def _as_one_condition(cls, when: Any) -> Any:
        if isinstance(when, list) and when and all(isinstance(part, str) for part in when):
            return " and ".join(f"({part})" for part in when)
        return "otherwise" if when is True else when


class StoredRules(Settings):
    variables: list[Variable]
    rules: list[Rule]
    size: int
    """The number of values in the state."""
    fused_inputs: list[str] = omitted([])
    """The variables that the method `fused` reads besides the members' features."""


class RulesLabeller(FittableLabeller):
    needs: ClassVar[tuple[Need, ...]] = ("rules",)
    looks_at = "state"

    def __init__(
        self, variables: Sequence[Variable], rules: Sequence[Rule], size: int, fused_inputs: Sequence[str] = ()
    ) -> None:
        """Parse the rules for a state of `size` values. Raise ValueError with the cause if they are unsound."""
        self.variables = list(variables)
        self.rules = list(rules)
        self.size = size
        self.situations = [Situation(name=rule.name, description=rule.description or rule.when) for rule in rules]
        self._formulas, places = parse_variables(variables, size)
        self.fused_inputs = [name.strip().casefold() for name in fused_inputs]
        for name in self.fused_inputs:
            if name not in places:
                raise ValueError(f'fused_inputs: no variable "{name}". {did_you_mean(name, places)}')
        self._conditions: list[tuple[Formula, Label]] = []
        taken: set[str] = set()
        for index, rule in enumerate(rules):
            try:
                condition = parse_formula(rule.when, places, size)
            except ValueError as error:
                raise ValueError(f'situation "{rule.name}": {error}') from None
            spelling = "".join(rule.when.casefold().split())
            if taken & {spelling, "otherwise", "true"}:
                raise ValueError(f'situation "{rule.name}" can never occur: the first match wins. Move or change it.')
            taken.add(spelling)
            self._conditions.append((condition, Label(index, reason=rule.when)))
        check_situations(self.situations)

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        if name in context.discovered:
            return context.discovered[name]
        return FittedLabeller(cls.load(context.rules_path), context.defined("rules")[1], int(context.llm_wrote_rules))

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        return [self._first_match(snapshot.state.tolist()) for snapshot in snapshots]

    def situations_of(self, states: Floats) -> list[int | None]:
        return [self._first_match(state).situation for state in states.tolist()]

    @property
    def stored(self) -> StoredRules:
        return StoredRules(variables=self.variables, rules=self.rules, size=self.size, fused_inputs=self.fused_inputs)

    def save(self, path: Path) -> None:
        write_arrays(path, "rules", self.stored.model_dump(mode="json"), {})

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = parse(StoredRules, read_arrays(path, "rules")[0], str(path))
        try:
            return cls(**dict(stored))
        except ValueError as error:
            raise DamagedFileError(path, error) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rules as text, since parsed formulas cannot be sent to a worker process."""
        return type(self), (self.variables, self.rules, self.size, self.fused_inputs)

    def _first_match(self, values: list[float]) -> Label:
        if len(values) != self.size:
            raise UserError(
                f"these rules read a state of {self.size} values, but were given {len(values)}. "
                "Hand over the flattened observation, or on Atari the RAM."
            )
        for formula in self._formulas:
            values.append(formula(values))
        return next((label for condition, label in self._conditions if condition(values)), _NO_MATCH)


class FirstRulesLabeller(RulesLabeller):
    """The best rules of a model's first round, before it has seen any result of its own."""

    needs = ("rules", "revision")


def write_rules_file(path: Path, rules: RulesLabeller) -> None:
    """Write the rules as a file that a user can edit, and name as a study's `rules`."""

    def by_name(entries: Sequence[Variable | Rule]) -> dict[str, Any]:
        return {one.name: one.model_dump(exclude={"name"}, exclude_defaults=True) for one in entries}

    sections = zip(_SECTIONS, (by_name(rules.variables), by_name(rules.rules), rules.fused_inputs), strict=True)
    write_text(path, dump_yaml({key: content for key, content in sections if content}))


def shipped_rules(env: EnvInfo) -> RulesLabeller | None:
    """Return the shipped rules, or None if the environment has none or its observation is not the stock one."""
    path = next((path for path in _SHIPPED.glob("*.yaml") if path.stem == env.name), None)
    if path is None:
        return None
    given = read_yaml(path)
    if given.pop("observation") != {"kind": env.kind, "size": state_size(env)}:
        return None
    return _parse_rules(given, str(path), [], state_size(env))


def read_rules(path: Path, env: EnvInfo, variables: Sequence[Variable] = ()) -> RulesLabeller:
    """Read a user's rules, which may use the shipped variables, the study's `variables` and their own."""
    if not state_size(env):
        raise UserError(f"{path}: {env.name} shows only images, so rules have nothing to read. Use another labeller.")
    shipped = shipped_rules(env)
    return _parse_rules(
        read_yaml(path), str(path), [*(shipped.variables if shipped else []), *variables], state_size(env)
    )


def _parse_rules(given: object, source: str, known: list[Variable], size: int) -> RulesLabeller:
    """Build the rules from a file's content. One without variables may leave out the heading `situations`."""
    sections = folded_keys(given, source) if isinstance(given, dict) else {}
    if "situations" not in sections and "variables" not in sections:
        sections = {"situations": given}
    for key in sections:
        if key not in _SECTIONS:
            raise UserError(f"{source}: {key}: unknown key. {did_you_mean(key, _SECTIONS)}")
    variables = [
        parse(Variable, entry, source, f'variable "{entry.get("name", "")}"')
        for entry in named_entries(sections.get("variables") or [], f"{source}: variables", "value")
    ]
    rules = [
        parse(Rule, entry, source, f'situation "{entry.get("name", "")}"')
        for entry in named_entries(sections.get("situations"), source, "when")
    ]
    inputs = sections.get("fused_inputs") or []
    try:
        return RulesLabeller(
            known + variables, rules, size, [*map(str, inputs if isinstance(inputs, list) else [inputs])]
        )
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None
