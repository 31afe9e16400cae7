"""The moments that `sample` kept, read back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from llmens.envs.state import StoredSnapshot
from llmens.logs.parquet import read_part, table_parts


class FrameSample(NamedTuple):
    """`rows[i]` says where `moments[i]` was met."""

    rows: list[dict[str, Any]]
    moments: list[StoredSnapshot]

    @property
    def episodes(self) -> list[str]:
        return [f"{row['method']} r{row['repeat']} e{row['episode']}" for row in self.rows]

    def pick(self, indices: list[int]) -> "FrameSample":
        return FrameSample([self.rows[index] for index in indices], [self.moments[index] for index in indices])


def frame_parts(sample: Path, interval: int) -> Iterator[tuple[str, FrameSample]]:
    """Every K-th step, by the name of its part."""
    for part in table_parts(sample, "moments"):
        yield part.stem, _frame_sample(_every(read_part(part), interval))


def draw_frames(sample: Path, interval: int, limit: int, rng: np.random.Generator) -> FrameSample:
    """At most `limit` of the K-th steps, evenly drawn and in their order, so that memory does not grow with logs."""
    parts = table_parts(sample, "moments")
    sizes = [len(_every(read_part(part, ["step"]), interval)) for part in parts]
    chosen = np.sort(rng.choice(sum(sizes), min(limit, sum(sizes)), replace=False))
    starts = np.cumsum([0, *sizes])
    pieces = [
        _every(read_part(part), interval).take(chosen[(start <= chosen) & (chosen < end)] - start)
        for part, start, end in zip(parts, starts, starts[1:], strict=False)
    ]
    return _frame_sample(pa.concat_tables(pieces))


def _every(table: pa.Table, interval: int) -> pa.Table:
    return table.filter(table["step"].to_numpy() % interval == 0)


def _frame_sample(table: pa.Table) -> FrameSample:
    rows = table.to_pylist()
    return FrameSample(rows, [StoredSnapshot(row.pop("png"), np.array(row.pop("state"), np.float64)) for row in rows])
