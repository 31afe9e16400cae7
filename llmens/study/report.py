"""`report`: the tables, figures and page of all studies."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from llmens.config.plans import ReportPlan
from llmens.logs.views import translate_errors
from llmens.report.study_data import StudyData
from llmens.report.write import write_report
from llmens.study.provenance import begin_report
from llmens.study.report_data import load_study_data
from llmens.study.workspace import Workspace


def report_studies(studies: Sequence[ReportPlan], workspace: Workspace) -> pd.DataFrame:
    """Write and publish the report, and return the rows of the `results` view."""
    with translate_errors():
        data = [_with_timing(load_study_data(plan, workspace), workspace) for plan in studies]
    staging_dir = begin_report(workspace, [plan.study for plan in studies])
    results = write_report(staging_dir, data, studies[0].seed)
    workspace.publish(staging_dir)
    return results


def _with_timing(data: StudyData, workspace: Workspace) -> StudyData:
    if data.choices[0].distilled is None:
        return data
    from llmens.study.export import distilled_microseconds  # it loads torch and ONNX Runtime

    return replace(data, distilled_microseconds=distilled_microseconds(workspace, data.study))
