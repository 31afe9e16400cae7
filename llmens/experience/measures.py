"""Logged episodes as an objective sees them."""

from pathlib import Path

import pandas as pd
import pyarrow.compute as pc

from llmens.core.objective import Objective
from llmens.experience.parquet import read_table

_KEYS = ["repeat", "phase", "method", "episode"]


def scored_episodes(folder: Path, objective: Objective) -> pd.DataFrame:
    """Return a stage's rows of `episodes` in order, with their measures, and the objective's score in `score`."""
    episodes = read_table(folder, "episodes").to_pandas().rename(columns={"score": "return"})
    for key in objective.keys:
        info = read_table(folder, "episode_info").filter(pc.field("key") == key).select([*_KEYS, "total"])
        episodes = episodes.merge(info.to_pandas().rename(columns={"total": f"info:{key}"}), "left", on=_KEYS)
    episodes = episodes.astype({"success": float, "cut": "boolean"})
    return objective.scored(episodes.sort_values(_KEYS, ignore_index=True))
