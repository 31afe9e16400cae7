"""The SQL views of a whole workspace."""

import logging

from llmens.logs.views import Connection, sql_file, views_over
from llmens.study.provenance import stale_in_report, stale_stages
from llmens.study.workspace import Workspace

logger = logging.getLogger(__name__)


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
