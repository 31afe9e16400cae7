"""Rules files, as users type them and as llmens ships and writes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from llmens.core.errors import UserError, did_you_mean, error_prefix
from llmens.core.files import write_text
from llmens.core.settings import Settings, listed, parse
from llmens.core.typed_files import dump_yaml, read_yaml
from llmens.envs.config import EnvInfo
from llmens.rules.controller import Controller
from llmens.rules.formula import Variable, needed_by, state_size
from llmens.rules.rule_set import Constant, ParsedRules, Rule, RuleSet
from llmens.situations.situation_file import folded_keys, named_entries

_SHIPPED = Path(__file__).with_name("shipped_rules")
_SECTIONS = ("constants", "variables", "situations", "fused_inputs")

_Entry = TypeVar("_Entry", bound=Settings)


def shipped_rule_set(env: EnvInfo) -> RuleSet | None:
    """Return the shipped rules, or None if the environment has none or its observation is not the stock one."""
    path = next((path for path in _SHIPPED.glob("*.yaml") if path.stem == env.name), None)
    if path is None:
        return None
    given = read_yaml(path)
    if given.pop("observation") != {"kind": env.kind, "size": state_size(env)}:
        return None
    return _parse(given, str(path), [], env)


def read_rule_set(path: Path, env: EnvInfo, variables: Sequence[Variable] = ()) -> RuleSet:
    """Read a user's rules, which may use the shipped variables, the study's `variables` and their own."""
    if not state_size(env):
        raise UserError(f"{path}: {env.name} shows only images, so rules have nothing to read. Use another labeller.")
    shipped = shipped_rule_set(env)
    return _parse(read_yaml(path), str(path), [*(shipped.variables if shipped else []), *variables], env)


def read_controller(path: Path, env: EnvInfo, variables: Sequence[Variable] = ()) -> RuleSet:
    if not (rule_set := read_rule_set(path, env, variables)).is_controller:
        raise UserError(f"{path}: a controller needs an `action` or a `member` in each situation. Add them.")
    return rule_set.without_unread()


def write_rules_file(path: Path, rule_set: RuleSet) -> None:
    """Write the rules as a file that a user can edit, and name as a study's `rules` or as a controller."""

    def by_name(entries: Sequence[Constant | Variable | Rule]) -> Any:
        """A variable may hide an earlier one, and then only a list can hold both."""
        named = {one.name: one.model_dump(exclude={"name"}, exclude_defaults=True) for one in entries}
        return named if len(named) == len(entries) else [one.model_dump(exclude_defaults=True) for one in entries]

    contents = by_name(rule_set.constants), by_name(rule_set.variables), by_name(rule_set.rules), rule_set.fused_inputs
    sections = {key: content for key, content in zip(_SECTIONS, contents, strict=True) if content}
    write_text(path, dump_yaml(sections, compact=True))


def _parse(given: object, source: str, known: list[Variable], env: EnvInfo) -> RuleSet:
    """Build the rules from a file's content. One without variables may leave out the heading `situations`."""
    sections = folded_keys(given, source) if isinstance(given, dict) else {}
    if sections.keys().isdisjoint({"situations", "variables", "constants"}):
        sections = {"situations": given}
    for key in sections:
        if key not in _SECTIONS:
            raise UserError(f"{source}: {key}: unknown key. {did_you_mean(key, _SECTIONS)}")

    def entries(kind: type[_Entry], word: str, shorthand: str) -> list[_Entry]:
        named = named_entries(sections.get(f"{word}s") or [], f"{source}: {word}s", shorthand)
        return [parse(kind, entry, source, f'{word} "{entry.get("name", "")}"') for entry in named]

    constants = entries(Constant, "constant", "value")
    if taken := {one.name for one in constants} & {one.name for one in known}:  # the file's own names come first
        known = [one for one in known if taken.isdisjoint(read.name for read in needed_by([one.name], known))]
    rule_set = RuleSet(
        constants=constants,
        variables=known + entries(Variable, "variable", "value"),
        rules=entries(Rule, "situation", "when"),
        size=state_size(env),
        fused_inputs=[str(name).strip().casefold() for name in listed(sections.get("fused_inputs") or [])],
    )
    with error_prefix(source, ValueError):
        Controller(rule_set, env.action_space) if rule_set.is_controller else ParsedRules(rule_set)
    return rule_set
