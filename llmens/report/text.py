"""Formatting numbers, and escaping names so that they stay text in every format."""

import math
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from llmens.core.files import write_text
from llmens.core.statistics import MOST_DECIMALS, Interval, interval_decimals
from llmens.core.typed_files import as_text

MISSING = "–"

_NUMBER = re.compile(r"\d+(\.\d+)?(e-\d+)?")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be read as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def decimals_for(values: Iterable[float]) -> int:
    """Return the decimals that show the largest value with four digits, or with three if it is below 100."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if largest >= 100:
        return int(largest < 1000)
    return min(2 - math.floor(math.log10(largest)), MOST_DECIMALS) if largest else 1


def number(value: float, decimals: int, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z,.{decimals}f}" if math.isfinite(value) else MISSING


def span(low: float, high: float, decimals: int, signed: bool = False) -> str:
    """Write an interval, with more decimals where its bounds would look equal or 0. One of no width is a number."""
    if not (math.isfinite(low) and math.isfinite(high)):
        return MISSING
    decimals = interval_decimals([Interval(low, low, high)], decimals)
    return " to ".join(dict.fromkeys(number(bound, decimals, signed) for bound in (low, high)))


def gain_in_words(gain: Interval, fewest: int = 1, kind: str = "interval") -> str:
    decimals = interval_decimals([gain], fewest)
    bounds = "on every episode" if gain.low == gain.high else f"{kind} {span(gain.low, gain.high, decimals)}"
    bounds = bounds if math.isfinite(gain.low) else "too few episodes for an interval"
    return f"{number(gain.mean, decimals, signed=True)}, {bounds}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def natural_key(name: str) -> tuple[str, str]:
    """Return a key that sorts names by the alphabet, and the numbers in them by their value."""
    return _NUMBER.sub(lambda found: f"{float(found[0]):040.20f}", name), name


def one_line(text: str) -> str:
    """Remove the control characters that break XML, steer a terminal or reverse the text around them."""
    kept = (" " if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Cn") else character for character in text)
    return " ".join("".join(kept).split())


def shortened(text: str, width: int) -> str:
    """Cut a long name in the middle, because the names in a pool often differ only at the end."""
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def markdown(text: str) -> str:
    return _escaped(one_line(text))


def markdown_message(text: str) -> str:
    """Escape a message, and keep the `code` in it as code."""
    parts = re.split(r"(`[\w .:=/@+-]+`)", one_line(text))
    return "".join(part if index % 2 else _escaped(part) for index, part in enumerate(parts))


def _escaped(text: str) -> str:
    # An underscore inside a word means nothing to Markdown, and is left alone for those who read it in a terminal.
    text = re.sub(r"[\\`*\[\]<|&~$#]|(?<! -)>|(?<![^\W_])_|_(?![^\W_])|^[-+] |:(?=//)", r"\\\g<0>", text)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)


def markdown_table(rows: list[list[str]]) -> str:
    """Lay out escaped cells, the header first. They are padded, so that the table also reads in a terminal."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = [":".ljust(first, "-"), *(":".rjust(width, "-") for width in others)]
    return "\n".join(
        f"| {' | '.join([row[0].ljust(first), *map(str.rjust, row[1:], others)])} |"
        for row in [rows[0], rule, *rows[1:]]
    )


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(text))


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    words = table.select_dtypes(exclude=["number", "boolean"]).columns
    safe = table.assign(**{column: table[column].map(_cell, na_action="ignore") for column in words})
    write_text(path, safe.rename(columns=_cell).to_csv(index=False, lineterminator="\n"))


def _cell(text: str) -> str:
    return as_text(one_line(text))
