"""Commands that read a study's outputs and run no stage."""

from argparse import Namespace

from llmens.errors import UserError
from llmens_flows.opening import open_workspace
from llmens_tasks.console import printable


def estimate(arguments: Namespace) -> None:
    from llmens.stages.estimate import estimate_study, estimate_text

    opened = open_workspace(arguments)
    print(estimate_text([estimate_study(plan, opened.workspace) for plan in opened.plans().values()]))


def audit(arguments: Namespace) -> None:
    from llmens.situations.audit_text import audit_text
    from llmens.stages.label import LabelSummary

    opened = open_workspace(arguments)
    study = opened.params.study(arguments.study)
    audits = LabelSummary.load(opened.workspace.finished(study.name, "label")).audits
    print(printable("\n\n".join(map(audit_text, audits)) or f"{study.name} has no labellers."))
    if (page := opened.workspace.report / "index.html").exists():
        print(f"\nFrames of each situation: {page}")


def frames(arguments: Namespace) -> None:
    from llmens.stages.sheet import export_frames

    opened = open_workspace(arguments)
    situations = opened.params.study(arguments.study).settings.situations
    sheet = export_frames(opened.plan(arguments.study).label, opened.workspace, situations, arguments.folder)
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
    from llmens.stages.watch import film

    opened = open_workspace(arguments)
    path = arguments.out or opened.workspace.videos / f"{arguments.study}.mp4"
    film(opened.plan(arguments.study).evaluate, opened.workspace, arguments.method, arguments.episode, path)
    print(f"Wrote {path}")


def export(arguments: Namespace) -> None:
    from llmens.stages.export import export_method

    opened = open_workspace(arguments)
    export_method(opened.plan(arguments.study).evaluate, opened.workspace, arguments.method, arguments.folder)
    print(f"Wrote the ensemble to {arguments.folder}. Open it with llmens.load.")
