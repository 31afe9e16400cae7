"""The SQL views of a whole workspace."""

import logging
from typing import Any

from llmens.experience.views import Connection, connect, sql_file, views_over
from llmens.workspace.paths import Workspace, choices_path
from llmens.workspace.provenance import stale_in_report, stale_stages

logger = logging.getLogger(__name__)

_CHOICE_ROWS = """STRUCT(
    method VARCHAR, role VARCHAR, validation_mean DOUBLE, validation_episodes BIGINT,
    selected BOOLEAN, reason VARCHAR, subset VARCHAR
)[]"""


def workspace_views(workspace: Workspace, connection: Connection | None = None) -> Connection:
    """Define views of all that is published and not stale. The connection of an earlier call is brought up to date."""
    if connection is None:
        connection = connect()
        connection.create_function(
            "choice_rows",
            lambda study, repeat, block: _choice_rows(workspace, study, repeat, block),
            return_type=connection.sqltype(_CHOICE_ROWS),
        )
    outputs = sorted(workspace.studies.glob("*/*"))
    stale = [
        workspace.output(study, stage) for study in workspace.study_names for stage in stale_stages(workspace, study)
    ]
    fresh = [output for output in outputs if output not in stale]
    views_over(fresh, connection=connection)
    exports = [workspace.export_steps(study) for study in workspace.study_names]
    views_over([*fresh, *exports], ["spending"], connection)
    views_over([*outputs, workspace.cache], ["llm_calls"], connection)
    views_over([workspace.report], ["results"], connection)
    if rerun := stale_in_report(workspace):
        current = connection.sql("FROM results WHERE NOT list_contains($rerun, study)", params={"rerun": rerun})
        connection.from_arrow(current.to_arrow_table()).create_view("results")
    if left_out := [f"`{one.name}` of {one.parent.name}" for one in stale] + [f"`report` of {one}" for one in rerun]:
        logger.warning(
            "Stale outputs are left out of the SQL views until `llmens run` renews them: %s.", ", ".join(left_out)
        )
    connection.execute(sql_file("situation_steps"))
    connection.execute(sql_file("conditions"))
    connection.execute(sql_file("choices"))
    return connection


def _choice_rows(workspace: Workspace, study: str, repeat: int, block: int) -> list[dict[str, Any]]:
    """Return one repeat's rows of `choices`. Only a query of that view calls this, and waits for these imports."""
    from llmens.experience.names import parse_name
    from llmens.methods.choices import Choices
    from llmens.methods.registry import method_of

    whole = Choices.load(choices_path(workspace.output(study, "evaluate"), repeat))
    return [
        {
            "method": parse_name(method).in_subset(subset),
            "role": method_of(method).role,
            "validation_mean": choices.validate_means.get(method),
            "validation_episodes": choices.validate_episodes.get(method, block * (method in choices.validate_means)),
            "selected": method == choices.selected,
            "reason": choices.reason if method == choices.selected else None,
            "subset": subset or None,
        }
        for subset, choices in {"": whole, **whole.subsets}.items()
        for method in choices.validate_means | choices.recipes
        if method != "selected" and not (subset and parse_name(method).is_agent)
    ]
