"""From profiling steps and their labels to the reward distribution."""

from pathlib import Path

import pyarrow as pa

from llmens.config.sections import AggregateSettings
from llmens.logs.parquet import read_part, table_parts
from llmens.logs.schemas import SCHEMAS
from llmens.logs.views import connect, sql_file


def reward_distribution(sample: Path, label: Path, interval: int, settings: AggregateSettings) -> pa.Table:
    """Part by part, so that memory does not grow with the logs. A part of labels has the name of its steps."""
    connection = connect()
    connection.execute("SET threads = 1")  # sums in a fixed order give the same bits, and so the same DVC hash
    rewards = sql_file("spread_rewards") if settings.spread_rewards else "FROM steps"
    query = sql_file("episode_cells").replace("FROM rewards", f"FROM ({rewards})")
    cells = []
    for part in table_parts(label, "labels"):
        connection.register("labels", read_part(part))
        connection.register("steps", read_part(sample / "steps" / part.name))
        cells.append(connection.sql(query, params={"interval": interval}).to_arrow_table())
    if not cells:
        return SCHEMAS["reward_distribution"].empty_table()
    connection.register("episode_cells", pa.concat_tables(cells))
    by_episode = settings.weighting == "episode"
    return connection.sql(sql_file("reward_distribution"), params={"by_episode": by_episode}).to_arrow_table()
