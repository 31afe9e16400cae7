"""Commands that read a study's outputs and run no stage."""

from argparse import Namespace
from collections.abc import Sequence

from llmens.config.plans import StudyPlan
from llmens.core.errors import UserError
from llmens.study.provenance import NEEDS, check_inputs, check_one_run, stale_in_report
from llmens.study.workspace import STAGES, Stage
from llmens_flows.opening import Opened, open_workspace
from llmens_tasks.console import printable


def estimate(arguments: Namespace) -> None:
    from llmens.study.estimate import estimate_study, estimate_text

    opened = open_workspace(arguments)
    print(estimate_text([estimate_study(plan, opened.workspace) for plan in opened.plans().values()]))


def audit(arguments: Namespace) -> None:
    from llmens.situations.audit import audit_text
    from llmens.study.label import LabelSummary

    opened = open_workspace(arguments)
    study = opened.params.study(arguments.study)
    _fresh_plan(opened, study.name, [*NEEDS["label"], "label"])
    summary = LabelSummary.load(opened.workspace.finished(study.name, "label"))
    print(
        printable(
            "\n\n".join([*map(audit_text, summary.audits), *summary.notices]) or f"{study.name} has no labellers."
        )
    )
    if (page := opened.workspace.report / "index.html").exists() and study.name not in stale_in_report(
        opened.workspace
    ):
        print(f"\nFrames of each situation: {page}")


def frames(arguments: Namespace) -> None:
    from llmens.study.sheet import export_frames

    opened = open_workspace(arguments)
    situations = opened.params.study(arguments.study).settings.situations
    sheet = export_frames(
        _fresh_plan(opened, arguments.study, ["sample"]).label, opened.workspace, situations, arguments.folder
    )
    print(f"Fill in {sheet}, then name it as student.teacher.")


def redraw(arguments: Namespace) -> None:
    from llmens.report.episode_files import read_episodes
    from llmens.report.redraw import redraw

    pages = {(arguments.out or path.parent, path.stem): read_episodes(path) for path in arguments.files}
    if len(pages) < len(arguments.files):
        raise UserError("two of the files have one name, and so would their pages. Rename one.")
    for (folder, name), episodes in pages.items():
        print(f"Wrote {redraw(episodes, name, folder)}")


def watch(arguments: Namespace) -> None:
    from llmens.study.watch import record_video

    opened = open_workspace(arguments)
    path = arguments.out or opened.workspace.video(arguments.study)
    record_video(
        _fresh_plan(opened, arguments.study, STAGES).evaluate,
        opened.workspace,
        arguments.method,
        arguments.episode,
        path,
    )
    print(f"Wrote {path}")


def export(arguments: Namespace) -> None:
    from llmens.study.export import export_method

    opened = open_workspace(arguments)
    _fresh_plan(opened, arguments.study, STAGES)
    export_method(arguments.study, opened.workspace, arguments.method, arguments.folder)
    print(f"Wrote the ensemble to {arguments.folder}. Open it with llmens.load.")


def _fresh_plan(opened: Opened, study: str, stages: Sequence[Stage]) -> StudyPlan:
    """Plan the study, once the outputs of these stages are known to be of its present files."""
    plan = opened.plan(study)
    check_inputs(opened.workspace, plan, stages)
    check_one_run(opened.workspace, study, stages)
    return plan
