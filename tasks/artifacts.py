"""Tables for the Prefect UI."""

import re
from uuid import UUID

import pandas as pd
from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.runtime import task_run


def show_table(name: str, table: pd.DataFrame, description: str) -> None:
    """Attach a table to the running task. Tables of one name form a history across runs.

    It is not attached to the flow run, whose artifacts the UI lists in random order: there the answer stands alone.
    """
    key, rows = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-"), table.to_json(orient="records", double_precision=4)
    artifact = ArtifactCreate(key=key, type="table", data=rows, description=description, task_run_id=UUID(task_run.id))
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)
