"""The SQL views: an in-memory DuckDB over the Parquet files, so that a query never locks out a run."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import duckdb

from llmens.files import DamagedFileError
from llmens.logs.parquet import table_parts
from llmens.logs.schemas import SCHEMAS
from llmens.stages.provenance import stale_in_report, stale_stages
from llmens.workspace import Workspace

logger = logging.getLogger(__name__)

Connection = duckdb.DuckDBPyConnection

_SQL_TYPES = {"string": "VARCHAR", "int64": "BIGINT", "double": "DOUBLE", "bool": "BOOLEAN"}
_TABLES = [table for table in SCHEMAS if table != "moments"]


def connect() -> Connection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    connection.execute("SET enable_progress_bar = false")
    return connection


def sql_file(name: str) -> str:
    return files(__package__).joinpath(f"{name}.sql").read_text(encoding="utf-8")


def define_view(connection: Connection, table: str, parts: Sequence[Path]) -> None:
    if parts:
        # DuckDB reads every path as a pattern, and a folder's name may hold [ or *.
        patterns = ["".join(f"[{char}]" if char in "[*?" else char for char in str(part)) for part in parts]
        connection.read_parquet(patterns, hive_partitioning=False).create_view(table)
    else:
        columns = ", ".join(f'NULL::{_SQL_TYPES[str(field.type)]} AS "{field.name}"' for field in SCHEMAS[table])
        connection.execute(f"CREATE OR REPLACE VIEW {table} AS SELECT {columns} WHERE false")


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


def workspace_views(workspace: Workspace, connection: Connection | None = None) -> Connection:
    """Everything published so far, but for outputs that an earlier stage has since made stale."""
    outputs = sorted(workspace.studies.glob("*/*"))
    stale = [
        workspace.output(study, stage) for study in workspace.study_names for stage in stale_stages(workspace, study)
    ]
    connection = views_over([output for output in outputs if output not in stale], connection=connection)
    views_over([*outputs, workspace.cache], ["llm_calls"], connection)
    views_over([workspace.report], ["results"], connection)
    if rerun := stale_in_report(workspace):
        current = connection.sql("FROM results WHERE NOT list_contains($rerun, study)", params={"rerun": rerun})
        connection.from_arrow(current.to_arrow_table()).create_view("results")
    if left_out := [f"`{one.name}` of {one.parent.name}" for one in stale] + [f"`report` of {one}" for one in rerun]:
        logger.warning("Stale, and so left out of the views until run again: %s.", ", ".join(left_out))
    connection.execute(sql_file("situation_steps"))
    return connection


@contextmanager
def explained() -> Iterator[None]:
    """Turn DuckDB's complaint about one of our files into the usual message."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        if found := re.search(r"""['"]((?:\w:)?[/\\].*data[/\\].*\.parquet)['"]""", str(error)):
            raise DamagedFileError(Path(found[1]), "DuckDB cannot read it") from None
        raise
