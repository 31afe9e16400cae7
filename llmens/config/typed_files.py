"""Files that users type, read within stated limits."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from llmens.errors import UserError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 50_000


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path}: larger than the limit of {max_bytes:,} bytes.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """YAML 1.2, as DVC reads it: `5e-5` is a number and `no` is text. JSON is YAML too."""
    # To YAML it is part of a word, so a pasted line would be misread rather than refused.
    if pasted := re.search(r"^ *-? *\u00a0|:\u00a0", text, re.MULTILINE):
        number = text.count("\n", 0, pasted.start()) + 1
        raise UserError(f"{source}, line {number}: a no-break space stands for a plain one. Type the spaces again.")
    try:
        _check_size(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        cure = " Indent with spaces, not tabs." if "'\\t'" in str(problem) else ""
        raise UserError(f"{source}{line}: not valid YAML: {problem}.{cure}") from None


def _check_size(text: str, source: str) -> None:
    """Count values as they will be once aliases are expanded, before anything is built."""
    total = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in YAML(typ="safe", pure=True).parse(text):
        total += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if len(opened) > MAX_DEPTH:
            raise UserError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if total > MAX_VALUES:
            raise UserError(f"{source}: holds more than the limit of {MAX_VALUES:,} values.")
