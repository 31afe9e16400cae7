"""Tables on disk. A stage's folder holds `<table>/<part>.parquet`, and no episode spans two parts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from llmens.files import FORMAT_VERSION, DamagedFileError, atomic, check_version
from llmens.logs.schemas import SCHEMAS

_VERSION_KEY = b"llmens.format_version"


def write_table(folder: Path, table: str, content: Any, part: str = "all") -> Path:
    """`content` is a list of rows, a mapping of columns, a DataFrame or an Arrow table."""
    schema = SCHEMAS[table].with_metadata({_VERSION_KEY: str(FORMAT_VERSION)})
    if isinstance(content, Sequence):
        data = pa.Table.from_pylist(content, schema)
    elif isinstance(content, Mapping):
        data = pa.Table.from_pydict(content, schema)
    else:
        data = pa.table(content).select(schema.names).cast(schema)
    path = folder / table / f"{part}.parquet"
    with atomic(path) as scratch:
        pq.write_table(data, scratch, compression="zstd", write_page_checksum=True)
    return path


def table_parts(folder: Path, table: str) -> list[Path]:
    return sorted((folder / table).glob("*.parquet"))


def read_part(path: Path, columns: list[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            version = (file.schema_arrow.metadata or {}).get(_VERSION_KEY)
            check_version(path, version and int(version))
            return file.read(columns)
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(path, error) from error


def read_table(folder: Path, table: str, columns: list[str] | None = None) -> pa.Table:
    """Every part, or an empty table with the right columns."""
    parts = [read_part(path, columns) for path in table_parts(folder, table)]
    return pa.concat_tables(parts) if parts else SCHEMAS[table].empty_table().select(columns or SCHEMAS[table].names)
