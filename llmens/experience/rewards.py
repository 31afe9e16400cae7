"""From profiling steps and their labels to the reward distribution."""

from pathlib import Path
from typing import Literal

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from llmens.core.settings import Settings
from llmens.experience.parquet import SCHEMAS, read_part, table_parts
from llmens.experience.views import connect, sql_file


class AggregateSettings(Settings):
    weighting: Literal["step", "episode"] = "step"
    spread_rewards: bool = False


def spread(rewards: npt.NDArray[np.float64], steps: npt.NDArray[np.int64]) -> npt.NDArray[np.float64]:
    """Share each reward evenly between its own step and the run of zero rewards before it.

    Episodes lie one after another, as `Recorder` writes them, and `steps` counts from 0 in each.
    """
    ends = np.flatnonzero((rewards != 0) | (np.roll(steps, -1) == 0))
    lengths = np.diff(ends, prepend=-1)
    return np.repeat(rewards[ends] / lengths, lengths)


def reward_distribution(sample: Path, label: Path, interval: int, settings: AggregateSettings) -> pa.Table:
    """Compute each agent's mean reward in each situation, part by part, so that memory does not grow with the logs.

    A part of labels has the same file name as the part of steps that it labels.
    """
    connection = connect()
    connection.execute("SET threads = 1")  # sums in a fixed order give the same bits, and so the same DVC hash
    query = sql_file("episode_cells")
    cells = []
    for part in table_parts(label, "labels"):
        connection.register("labels", read_part(part))
        steps = read_part(sample / "steps" / part.name)
        if settings.spread_rewards:  # as window functions, this takes five times as long as all the rest
            shared = spread(steps["reward"].to_numpy(), steps["step"].to_numpy())
            steps = steps.drop_columns("reward").append_column("reward", pa.array(shared))
        connection.register("steps", steps)
        cells.append(connection.sql(query, params={"interval": interval}).to_arrow_table())
    if not cells:
        return SCHEMAS["reward_distribution"].empty_table()
    connection.register("episode_cells", pa.concat_tables(cells))
    by_episode = settings.weighting == "episode"
    return connection.sql(sql_file("reward_distribution"), params={"by_episode": by_episode}).to_arrow_table()
