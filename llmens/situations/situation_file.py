"""Situations, and other named entries, as a user types them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmens.core.errors import UserError, error_prefix
from llmens.core.files import digest
from llmens.core.settings import parse
from llmens.core.typed_files import read_yaml
from llmens.rules.situation import Situation, check_situations


def read_situations(path: Path) -> list[Situation]:
    """Read a mapping of names to descriptions, or a list of {name, description}, bare or under `situations:`."""
    given = read_yaml(path)
    if isinstance(given, dict) and len(given) == 1 and "situations" in folded_keys(given, str(path)):
        [given] = given.values()
    return parse_situations(given, str(path))


def parse_situations(given: object, source: str) -> list[Situation]:
    situations = [
        parse(Situation, entry, source, f"situation {number}")
        for number, entry in enumerate(named_entries(given, source, "description"), start=1)
    ]
    with error_prefix(source, ValueError):
        check_situations(situations)
    return situations


def situations_hash(situations: Sequence[Situation]) -> str:
    """Hash the situations. Their order counts, since labels are indices, but their line breaks do not."""
    return digest([[" ".join(text.split()) for text in (each.name, each.description)] for each in situations])


def named_entries(given: object, source: str, shorthand: str) -> list[dict[str, Any]]:
    """Turn each way of typing entries into a list of {name, ...}. `name: text` stands for `shorthand: text`."""
    if isinstance(given, dict):
        return [_entry(name, body, source, shorthand) for name, body in given.items()]
    if not isinstance(given, list):
        raise UserError(f"{source}: expected one entry a line, as `name: {shorthand}` with a space after the colon.")
    entries = []
    for item in given:
        if isinstance(item, dict) and len(item) == 1 and "name" not in folded_keys(item, source):
            entries += named_entries(item, source, shorthand)
        elif isinstance(item, dict):
            entries.append(_entry(None, item, source, shorthand))
        elif item is not None:
            entries.append(_entry(item, None, source, shorthand))
    return entries


def folded_keys(given: dict[Any, Any], source: str) -> dict[str, Any]:
    by_key = {str(key).strip().casefold(): value for key, value in given.items()}
    if len(by_key) < len(given):
        raise UserError(f"{source}: two keys differ only in letter case or spaces. Keep one of them.")
    return by_key


def _entry(name: object, body: object, source: str, shorthand: str) -> dict[str, Any]:
    fields = {"name": name, **(folded_keys(body, source) if isinstance(body, dict) else {shorthand: body})}
    if isinstance(fields["name"], int | float):  # YAML reads `1: ...` as a number
        fields["name"] = str(fields["name"])
    return {key: _plain_spaces(value) for key, value in fields.items() if value is not None}


def _plain_spaces(value: object) -> object:
    """Replace the line breaks and no-break spaces that text pasted from a page has."""
    return " ".join(value.split()) if isinstance(value, str) else value
