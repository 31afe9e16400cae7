"""The shell and the output formats of `llmens sql`."""

import csv
import json
import math
import signal
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any

import duckdb

from llmens.core.errors import UserError
from llmens.core.typed_files import as_text
from llmens.experience.views import translate_errors
from llmens.workspace.paths import Workspace
from llmens.workspace.views import workspace_views
from llmens_tasks.console import printable

_SHOWN_ROWS = 200


def run_shell(workspace: Workspace, form: str) -> None:
    """Read and run statements. Each sees the files as they are then, so the shell can stay open during a run."""
    with suppress(ImportError):
        import readline  # noqa: F401
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print("End a statement with ; and leave with Ctrl-D. SHOW TABLES; lists the views.")
    connection, statement = workspace_views(workspace), ""
    while True:
        try:
            statement += input("   ...> " if statement.strip() else "llmens> ") + "\n"
            if not statement.rstrip().endswith(";"):
                continue
            print_query(workspace, statement, form, connection)
        except EOFError:
            return
        except (UserError, KeyboardInterrupt) as error:
            print(printable(str(error)))
        statement = ""


def print_query(
    workspace: Workspace, query: str, form: str, connection: duckdb.DuckDBPyConnection | None = None
) -> None:
    try:
        with translate_errors():
            if (result := workspace_views(workspace, connection).sql(query)) is not None:
                {"table": _table, "csv": _csv, "json": _json}[form](result)
    except duckdb.Error as error:
        raise UserError(str(error)) from None


def _table(result: duckdb.DuckDBPyRelation) -> None:
    result.show(max_rows=_SHOWN_ROWS, max_width=None if sys.stdout.isatty() else 10_000)


def _csv(result: duckdb.DuckDBPyRelation) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(result.columns)
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in result.iter_rows())


def _json(result: duckdb.DuckDBPyRelation) -> None:
    def plain(cell: Any) -> Any:
        if isinstance(cell, float) and not math.isfinite(cell):
            return None
        return float(cell) if isinstance(cell, Decimal) else cell

    columns, opening = result.columns, "["
    for row in result.iter_rows():
        print(opening, json.dumps(dict(zip(columns, map(plain, row), strict=True)), default=str), end="")
        opening = ",\n "
    print("[]" if opening == "[" else " ]")
