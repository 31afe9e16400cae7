"""Text, YAML and CSV files that people write by hand, read within stated limits."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter

from llmens.core.errors import UserError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 50_000
ENV_KEYS = frozenset({"env_kwargs", "test_env_kwargs", "conditions"})
_ENV_WORDS = re.compile(r"(?P<bool>(?i:yes|no|on|off))|(?P<null>None)")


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


def parse_yaml(text: str, source: str, *, is_for_env: bool = False) -> Any:
    """Parse YAML 1.2, as DVC does: `5e-5` is a number and `no` is text. JSON is YAML too.

    An environment's arguments have no declared types, and to Python any text is true. So below `ENV_KEYS`, or in all of
    a text that `is_for_env`, an unquoted yes, no, on or off is true or false, None is null, and a date is text.
    """
    # To YAML a no-break space is part of a word, so a pasted line would be misread rather than refused.
    if pasted := re.search(r"^ *-? *\u00a0|:\u00a0", text, re.MULTILINE):
        number = text.count("\n", 0, pasted.start()) + 1
        raise UserError(f"{source}, line {number}: a no-break space stands for a plain one. Type the spaces again.")
    try:
        _check_size(text, source)
        yaml = YAML(typ="safe", pure=True)
        if (root := yaml.compose(text)) is None:
            return None
        _tag_env_words(root, is_for_env)
        return yaml.constructor.construct_document(root)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        cure = " Indent with spaces, not tabs." if "'\\t'" in str(problem) else ""
        raise UserError(f"{source}{line}: not valid YAML: {problem}.{cure}") from None


def _tag_env_words(node: Node, is_for_env: bool) -> None:
    if isinstance(node, MappingNode):
        for key, value in node.value:
            _tag_env_words(value, is_for_env or (isinstance(key, ScalarNode) and key.value in ENV_KEYS))
    elif not isinstance(node, ScalarNode):
        for item in node.value:
            _tag_env_words(item, is_for_env)
    elif is_for_env and not node.style:
        if word := _ENV_WORDS.fullmatch(node.value):
            node.tag = f"tag:yaml.org,2002:{word.lastgroup}"
        elif str(node.tag).endswith(":timestamp"):
            node.tag = "tag:yaml.org,2002:str"


def dump_yaml(content: object, *, compact: bool = False) -> str:
    """Return text that `parse_yaml` reads back. It has no aliases, on which `dvc exp run -S` is silently lost.

    A `compact` text has its innermost lists and mappings in brackets.
    """
    yaml, text = YAML(), io.StringIO()
    yaml.Representer = _Representer
    yaml.width, yaml.default_flow_style = 120, None if compact else False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(content, text)
    return text.getvalue()


class _Representer(RoundTripRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        return super().represent_scalar(tag, value, "'" if _ENV_WORDS.fullmatch(str(value)) else style, anchor)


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


_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


class Sheet(NamedTuple):
    header: list[str]
    """The names of the columns, in lower case."""
    separator: str
    lines: list[str]
    """The lines below the header."""
    skipped: int
    """The number of lines up to and including the header."""


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def open_sheet(path: Path, columns: Sequence[str], optional: Sequence[str], max_bytes: int) -> Sheet:
    """Read a CSV file. Its header is the first line that names the first two columns, and it sets the separator."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path}: a workbook cannot be read. Save it as CSV (UTF-8), in the same folder.")
    lines = io.StringIO(read_text(path, max_bytes)).readlines()
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for separator in _SEPARATORS:
            header = [cell.strip(' "\n\t\xa0').casefold() for cell in line.split(separator)]
            if set(columns[:2]) <= set(header):
                _check_header(path, header, columns, optional)
                return Sheet(header, separator, lines[number:], number)
    raise UserError(f"{path}: no header found. Keep the row that names the columns: {', '.join(columns)}.")


def _check_header(path: Path, header: list[str], columns: Sequence[str], optional: Sequence[str]) -> None:
    for column in columns:
        if header.count(column) > 1:
            raise UserError(f'{path}: two columns are named "{column}". Rename one.')
        if column not in header and column not in optional:
            raise UserError(f'{path}: the column "{column}" is missing. Put it back as it was exported.')
