"""CSV files as spreadsheets read and save them."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmens.config.typed_files import read_text
from llmens.errors import UserError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


class Sheet(NamedTuple):
    header: list[str]
    """In lower case."""
    separator: str
    lines: list[str]
    """Those below the header."""
    skipped: int
    """How many lines the file has before them."""


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def open_sheet(path: Path, columns: Sequence[str], optional: Sequence[str], max_bytes: int) -> Sheet:
    """The header is the first line that names the first two columns, and it settles the separator."""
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
