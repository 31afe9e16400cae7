"""The rows of a label sheet, however a spreadsheet saved them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from llmens.config.typed_files import read_text
from llmens.errors import UserError

COLUMNS = ("frame", "situation", "reason", "episode", "check")
MAX_ROWS = 10_000
_MAX_BYTES = 10_000_000
_REQUIRED = [column for column in COLUMNS if column != "reason"]
_SEPARATORS = ",;\t|"
_SWALLOWED_ROW = re.compile(r"\n[^\n]*frame\d+\.png")


class Row(NamedTuple):
    where: str
    """The file and line, for messages."""
    frame: str
    situation: str
    reason: str
    episode: str
    check: str


def read_rows(path: Path) -> list[Row]:
    """The header is the first line that names the columns, and it settles the separator."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path}: a workbook cannot be read. Save it as CSV (UTF-8), beside its frames.")
    lines = io.StringIO(read_text(path, _MAX_BYTES)).readlines()
    for start, line in enumerate(lines[:50]):
        for separator in _SEPARATORS:
            header = [cell.strip(' "\n\t\xa0').casefold() for cell in line.split(separator)]
            if {"frame", "situation"} <= set(header):
                _check_header(path, header)
                return _rows(path, lines, start + 1, header, separator)
    raise UserError(f"{path}: no header found. Keep the row that names the columns: {', '.join(COLUMNS)}.")


def _check_header(path: Path, header: list[str]) -> None:
    for column in COLUMNS:
        if header.count(column) > 1:
            raise UserError(f'{path}: two columns are named "{column}". Rename one.')
        if column in _REQUIRED and column not in header:
            raise UserError(f'{path}: the column "{column}" is missing. Put it back as it was exported.')


def _rows(path: Path, lines: list[str], start: int, header: list[str], separator: str) -> list[Row]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    rows = []
    line = start + 1
    try:
        for cells in reader:
            where = f"{path}, line {line}"
            line = start + reader.line_num + 1
            if any(_SWALLOWED_ROW.search(cell) for cell in cells):
                raise UserError(f"{where}: a quote is not closed, so the rows below became part of one cell.")
            named = dict(zip(header, (" ".join(cell.split()) for cell in cells), strict=False))
            row = Row(where, *(named.get(column, "") for column in COLUMNS))
            is_note = not (row.situation or row.check or row.frame.casefold().endswith(".png"))
            if not is_note and row.frame.casefold() != "frame":
                rows.append(row)
            if len(rows) > MAX_ROWS:
                raise UserError(f"{path}: more than the limit of {MAX_ROWS:,} frames.")
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None
    return rows
