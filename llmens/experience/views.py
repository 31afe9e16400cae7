"""The SQL views: an in-memory DuckDB over the Parquet files, so that a query never locks out a run."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import duckdb

from llmens.core.files import DamagedFileError
from llmens.experience.parquet import SCHEMAS, table_parts

Connection = duckdb.DuckDBPyConnection

_SQL_TYPES = {
    "string": "VARCHAR",
    "int64": "BIGINT",
    "double": "DOUBLE",
    "bool": "BOOLEAN",
    "list<item: double>": "DOUBLE[]",
}
_TABLES = [table for table in SCHEMAS if table not in ("moments", "observations")]


def connect() -> Connection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    # In a notebook without ipywidgets the bar is off already, and DuckDB refuses to set it either way.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        connection.execute("SET enable_progress_bar = false")
    return connection


def sql_file(name: str) -> str:
    return files(__package__).joinpath(f"{name}.sql").read_text(encoding="utf-8")


def define_view(connection: Connection, table: str, parts: Sequence[Path]) -> None:
    """Every view has all of today's columns. One that an earlier release did not write is NULL in its parts."""
    columns = ", ".join(f'NULL::{_SQL_TYPES[str(field.type)]} AS "{field.name}"' for field in SCHEMAS[table])
    query = f"SELECT {columns} WHERE false"
    if parts:
        # DuckDB reads every path as a pattern, and a folder's name may hold [ or *.
        patterns = ["".join(f"[{char}]" if char in "[*?" else char for char in str(part)) for part in parts]
        texts = ", ".join("'" + pattern.replace("'", "''") + "'" for pattern in patterns)
        query += f" UNION ALL BY NAME FROM read_parquet([{texts}], hive_partitioning = false, union_by_name = true)"
    connection.execute(f"CREATE OR REPLACE VIEW {table} AS {query}")


def views_over(
    folders: Iterable[Path], tables: Sequence[str] = _TABLES, connection: Connection | None = None
) -> Connection:
    folders = list(folders)
    connection = connection or connect()
    for table in tables:
        parts = [part for folder in folders for part in table_parts(folder, table)]
        if table == "llm_calls":  # the journal and the stage's export hold the same file
            parts = list({part.name: part for part in parts}.values())
        define_view(connection, table, parts)
    return connection


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn DuckDB's complaint about one of our files into the usual message."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        if found := re.search(r"""['"]((?:\w:)?[/\\].*data[/\\].*\.parquet)['"]""", str(error)):
            raise DamagedFileError(Path(found[1]), "DuckDB cannot read it") from None
        raise
