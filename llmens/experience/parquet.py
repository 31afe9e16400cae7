"""Our Parquet tables. A stage's folder holds `<table>/<part>.parquet`, and no episode spans two parts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from llmens.core.files import FORMAT_VERSION, DamagedFileError, atomic, check_version

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()
_VECTOR = pa.list_(_FLOAT)
_EPISODE = {"study": _TEXT, "repeat": _INT, "phase": _TEXT, "method": _TEXT, "episode": _INT}

_COLUMNS = {
    "steps": {
        **_EPISODE,
        "step": _INT,
        "agent": _TEXT,
        "action": _INT,
        "reward": _FLOAT,
        "action_vector": _VECTOR,
        "objective_reward": _FLOAT,  # null where it is `reward`
    },
    "episodes": {
        **_EPISODE,
        "seed": _INT,
        "score": _FLOAT,
        "steps": _INT,
        "truncated": pa.bool_(),
        "cut": pa.bool_(),  # stopped by llmens, and not by the environment
        "success": pa.bool_(),  # the last `is_success` in its `info`, where that has the key
        "observed": pa.bool_(),  # whether its observations were kept
    },
    "episode_info": {**_EPISODE, "key": _TEXT, "total": _FLOAT, "last": _FLOAT},
    "observations": {  # before each step of an episode, in order. `llmens.experience.store` reads and writes the bytes
        "episode": _INT,
        "observation": pa.binary(),
        "dtype": _TEXT,
        "mask": pa.binary(),
        "previous": pa.binary(),  # this and the next two are Atari's: the frame before, the RAM, and the lives
        "state": pa.binary(),
        "lives": _INT,
    },
    "spending": {"study": _TEXT, "repeat": _INT, "phase": _TEXT, "method": _TEXT, "steps": _INT},
    "moments": {**_EPISODE, "step": _INT, "frame": _TEXT, "png": pa.binary(), "state": _VECTOR},
    "labels": {
        **_EPISODE,
        "step": _INT,
        "labeller": _TEXT,
        "frame": _TEXT,  # a hash of the pixels
        "situation": _INT,
        "confidence": _FLOAT,
        "reason": _TEXT,
        "status": _TEXT,
    },
    "situations": {
        "study": _TEXT,
        "labeller": _TEXT,
        "situation": _INT,
        "name": _TEXT,
        "description": _TEXT,
        "source": _TEXT,
    },
    "advantages": {
        "study": _TEXT,
        "labeller": _TEXT,
        "situation": _INT,
        "agent": _TEXT,
        "share": _FLOAT,
        "steps": _INT,
        "decisions": _INT,  # the held-out turns, each `steps` long, on which `advantage` was measured
        "advantage": _FLOAT,
        "standard_error": _FLOAT,
        "best": pa.bool_(),  # chosen on the other turns
    },
    "rule_rounds": {
        "study": _TEXT,
        "round": _INT,  # round 0 is the tree
        "proposal": _INT,
        "idea": _TEXT,
        "problem": _TEXT,
        "situation": _INT,
        "name": _TEXT,
        "definition": _TEXT,
        "share": _FLOAT,
        "agent": _TEXT,
        "lead": _FLOAT,  # of the situation's best `agent` over the member that is best alone
        "standard_error": _FLOAT,
        "episodes": _INT,
        "score": _FLOAT,  # the mean of the whole set of rules over `episodes` episodes
        "is_first": pa.bool_(),
        "is_final": pa.bool_(),
        "action": _TEXT,  # the member that acts, or the formulas
    },
    "llm_calls": {
        "study": _TEXT,
        "stage": _TEXT,
        "model": _TEXT,
        "status": _TEXT,
        "cached": pa.bool_(),
        "prompt_tokens": _INT,
        "completion_tokens": _INT,
        "cost_usd": _FLOAT,
        "seconds": _FLOAT,
        "key": _TEXT,
        "reply": _TEXT,
    },
    "conditions": {"study": _TEXT, "number": _INT, "condition": _TEXT, "env_kwargs": _TEXT},
    "learning_curves": {"study": _TEXT, "repeat": _INT, "agent": _TEXT, "step": _INT, "score": _FLOAT},
    "reward_distribution": {
        "study": _TEXT,
        "repeat": _INT,
        "labeller": _TEXT,
        "agent": _TEXT,
        "situation": _INT,
        "mean": _FLOAT,
        "std": _FLOAT,
        "steps": _INT,
        "segments": _INT,  # runs of steps under one label
    },
    "results": {
        "study": _TEXT,
        "env": _TEXT,
        "method": _TEXT,
        "n": _INT,
        "mean": _FLOAT,
        "std": _FLOAT,
        "ci_low": _FLOAT,
        "ci_high": _FLOAT,
        "gain": _FLOAT,
        "gain_low": _FLOAT,
        "gain_high": _FLOAT,
        "verdict": _TEXT,
        "episodes_to_settle": _INT,
        "objective": _TEXT,  # which the columns from `mean` on are figures of
        "mean_return": _FLOAT,
        "success_rate": _FLOAT,
        "keeps_limits": pa.bool_(),
    },
}

SCHEMAS = {table: pa.schema(columns) for table, columns in _COLUMNS.items()}


_VERSION_KEY = b"llmens.format_version"


def write_table(folder: Path, table: str, content: Any, part: str = "all") -> Path:
    """Write one part of a table. `content` is a list of rows, a mapping of columns, a DataFrame or an Arrow table."""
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


def table_parts(folder: Path, table: str, repeat: int | None = None) -> list[Path]:
    """List all parts, or those that a `Recorder` wrote in one repeat."""
    return sorted((folder / table).glob("*.parquet" if repeat is None else f"r{repeat}-*.parquet"))


def read_part(path: Path, columns: list[str] | None = None) -> pa.Table:
    """Read one part. A column that an earlier release did not write is null."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            version = (file.schema_arrow.metadata or {}).get(_VERSION_KEY)
            check_version(path, version and int(version))
            table = file.read(columns)
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(path, error) from error
    for field in SCHEMAS.get(path.parent.name, []):
        if field.name not in table.column_names and (columns is None or field.name in columns):
            table = table.append_column(field, pa.nulls(len(table), field.type))
    return table


def read_table(folder: Path, table: str, columns: list[str] | None = None) -> pa.Table:
    """Join every part of a table. Without any, return an empty table with the right columns."""
    parts = [read_part(path, columns) for path in table_parts(folder, table)]
    return pa.concat_tables(parts) if parts else SCHEMAS[table].empty_table().select(columns or SCHEMAS[table].names)
