"""Tables for the Prefect UI."""

import json
import re

import pandas as pd
from prefect.artifacts import create_table_artifact


def show_table(name: str, table: pd.DataFrame, description: str) -> None:
    """Artifacts of one name form a history across runs."""
    rows = json.loads(table.round(4).to_json(orient="records"))
    create_table_artifact(rows, key=re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-"), description=description)
