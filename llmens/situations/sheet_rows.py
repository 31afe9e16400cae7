"""The rows of a label sheet, however a spreadsheet saved them."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from llmens.errors import UserError
from llmens.spreadsheets import open_sheet

COLUMNS = ("frame", "situation", "reason", "episode", "check")
MAX_ROWS = 10_000
_MAX_BYTES = 10_000_000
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
    header, separator, lines, start = open_sheet(path, COLUMNS, ["reason"], _MAX_BYTES)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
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
