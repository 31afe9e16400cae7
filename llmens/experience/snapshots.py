"""Reading what labellers work from: the snapshots in the table `moments`, and the stored situations."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from llmens.envs.state import StoredSnapshot
from llmens.experience.parquet import read_part, read_table, table_parts
from llmens.rules.situation import Situation
from llmens.situations.labellers.base import FrameSample

MAX_DRAWN = 5_000
"""Labellers are fitted and audited on at most so many snapshots, so that memory does not grow with the logs."""


def frame_parts(sample: Path, interval: int) -> Iterator[tuple[str, FrameSample]]:
    """Yield the name of each Parquet part, with its snapshots of every `interval`-th step."""
    for part in table_parts(sample, "moments"):
        yield part.stem, _frame_sample(_every(read_part(part), interval))


def draw_frames(sample: Path, interval: int, rng: np.random.Generator) -> FrameSample:
    """Draw at most `MAX_DRAWN` snapshots uniformly from every `interval`-th step, and keep their order."""
    parts = table_parts(sample, "moments")
    sizes = [len(_every(read_part(part, ["step"]), interval)) for part in parts]
    chosen = np.sort(rng.choice(sum(sizes), min(MAX_DRAWN, sum(sizes)), replace=False))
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


def stored_situations(folder: Path, labeller: str) -> tuple[list[Situation], str]:
    """Read one labeller's situations from a stage's output, with the words that say where they came from."""
    rows = [row for row in read_table(folder, "situations").to_pylist() if row["labeller"] == labeller]
    situations = [Situation(name=row["name"], description=row["description"]) for row in rows]
    return situations, rows[0]["source"] if rows else ""
