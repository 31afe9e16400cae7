"""The command line. A command imports its code only when it runs, so that `--help` is instant."""

import errno
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

import llmens
from llmens.core.errors import UserError
from llmens.stages.progress import showing_progress
from llmens.workspace.stage_graph import STAGES, Stage
from llmens_flows.processes import defer_garbage_collection, interrupt, report_stopped
from llmens_tasks.console import log_to_console, printable

if TYPE_CHECKING:
    from llmens.workspace.paths import Workspace
    from llmens.workspace.project import Project


def _top_workspace() -> Path:
    """Return the folder that `-w` gave before the command's name."""
    return Path(click.get_current_context().find_root().params.get("workspace", "."))


_study = click.argument("study")
_folder = click.argument("folder", type=Path, metavar="DIR")
_workspace = click.option("-w", "--workspace", type=Path, default=_top_workspace, metavar="DIR", help="Default: here.")
_set = click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of params.yaml.")
_planned = click.option("--planned", is_flag=True, help="Use the parameters that `llmens plan` froze.")
_method = click.option("--method", default="selected", show_default=True)
_AGENTS_AND_ENV = [
    click.argument("files", nargs=-1, required=True, metavar="FILE..."),
    click.option("--env", required=True, metavar="ID", help="A Gymnasium id, module:Name-v0, or module:factory."),
    click.option("--env-kwarg", multiple=True, metavar="KEY=VALUE", help="For gymnasium.make or the factory."),
    click.option("--condition", multiple=True, metavar="KEY=VALUE,...", help="Episodes take turns among these."),
    click.option("--wrapper", multiple=True, metavar="MODULE:CLASS", help="Innermost first. May end in (ARGUMENTS)."),
    click.option("--agent-setting", multiple=True, metavar="KEY=VALUE", help="For every file, as in statistics=none."),
    click.option("--budget", metavar="STEPS", help="The most environment steps. Default: from the episodes' length."),
    click.option("--objective", metavar="NAME", help="return (default), success, info:KEY, -info:KEY or cvar:0.1."),
    click.option("--limit", multiple=True, metavar="KEY=VALUE", help="The most for the mean total of info[KEY]."),
]


def _agents_and_env(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_AGENTS_AND_ENV):
        command = option(command)
    return command


def _conditions(typed: Sequence[str]) -> list[dict[str, Any]]:
    from llmens.workspace.params import overridden

    return [overridden({}, re.split(r",(?=\s*[\w.]+=)", one) if one else [], "--condition") for one in typed]


@click.group(help=llmens.__doc__, context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 100})
@click.version_option(llmens.__version__, message="llmens %(version)s")
@_workspace
def cli(workspace: Path) -> None: ...


@cli.command()
@_folder
@click.option(
    "--preset",
    "name",
    default="demo",
    help="demo (default), tiny, strong, fused, situations, gate, atari13, sweep, article or paper.",
)
@_set
def init(folder: Path, name: str, overrides: Sequence[str]) -> None:
    """Make a new workspace."""
    from llmens_flows.scaffold import create_workspace, preset

    workspace = create_workspace(folder, preset(name, overrides))
    print(f"Made {workspace.root}. Edit its params.yaml, then run `dvc repro` or `llmens run` there.")


@cli.command()
@_workspace
@_set
def run(workspace: Path, overrides: Sequence[str] = ()) -> None:
    """Run the whole pipeline as one flow, without DVC."""
    with showing_progress():
        project = _run(workspace, overrides)
    _show_answer(project.workspace)


@cli.command()
@_agents_and_env
@click.option("--out", required=True, type=Path, metavar="DIR", help="Becomes a workspace.")
@click.option("--test-env", metavar="ID", help="The environment of the test alone, such as later data.")
@click.option("--test-env-kwarg", multiple=True, metavar="KEY=VALUE", help="For the test alone.")
@_set
def ensemble(
    files: Sequence[str],
    env: str,
    out: Path,
    env_kwarg: Sequence[str],
    condition: Sequence[str],
    wrapper: Sequence[str],
    agent_setting: Sequence[str],
    budget: str | None,
    objective: str | None,
    limit: Sequence[str],
    test_env: str | None,
    test_env_kwarg: Sequence[str],
    overrides: Sequence[str],
) -> None:
    """Turn existing agents into an ensemble.

    Each FILE is an agent's or a controller's file, a folder of checkpoints, hf://owner/repo, or module:function.
    """
    with showing_progress():
        from llmens.envs.arguments import typed_config
        from llmens.envs.secrets import concealed
        from llmens.stages.export import export_method
        from llmens.workspace.agent_import import ensemble_params, pool_entries, prepare_workspace
        from llmens.workspace.params import overridden, typed_limits
        from llmens_flows.scaffold import create_workspace

        sys.path.append(str(Path.cwd()))
        config = typed_config(env, overridden({}, env_kwarg, "--env-kwarg"), wrapper, _conditions(condition))
        entries = pool_entries(files, overridden({}, agent_setting, "--agent-setting"))
        study, content = ensemble_params(entries, config, out)
        test = concealed({"test_env": test_env, "test_env_kwargs": overridden({}, test_env_kwarg, "--test-env-kwarg")})
        content["studies"][study] |= {key: value for key, value in test.items() if value}
        content |= {key: value for key, value in (("objective", objective), ("limits", typed_limits(limit))) if value}
        content = overridden(content, [*([f"budget={budget}"] if budget else []), *overrides])
        workspace = prepare_workspace(out, study, content, create_workspace)
        _run(workspace.root)
        export_method(study, workspace, None, workspace.export)
    _show_answer(workspace, exported=str(out))


@cli.command()
@_agents_and_env
@click.option("--episodes", metavar="N", help="For each agent. Default: 100, or fewer if they are long.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Such as seed=1.")
def compare(
    files: Sequence[str],
    env: str,
    env_kwarg: Sequence[str],
    condition: Sequence[str],
    wrapper: Sequence[str],
    agent_setting: Sequence[str],
    budget: str | None,
    objective: str | None,
    limit: Sequence[str],
    episodes: str | None,
    overrides: Sequence[str],
) -> None:
    """Rank agents on the same seeds, or pick the checkpoint to ship.

    Each FILE is a file, a folder of checkpoints, an export, hf://owner/repo, or module:function.
    """
    from llmens.core.user_code import object_scope
    from llmens.envs.arguments import typed_config
    from llmens.stages.compare import compare_agents
    from llmens.workspace.params import overridden, typed_limits

    settings = {"objective": objective or "return", "limits": typed_limits(limit)}
    counts = [f"{key}={value}" for key, value in (("budget", budget), ("episodes", episodes)) if value]
    settings = overridden(overridden(settings, agent_setting, "--agent-setting"), [*counts, *overrides])
    with object_scope():
        config = typed_config(env, overridden({}, env_kwarg, "--env-kwarg"), wrapper, _conditions(condition))
        print(printable(compare_agents(files, config, settings, progress=True).attrs["answer"]))


@cli.command()
@_workspace
def plan(workspace: Path) -> None:
    """Check the parameters and the LLM, and freeze them for DVC."""
    from llmens.stages.replay import renew_if_stale
    from llmens.stages.train import drop_stale_members
    from llmens.workspace.frozen_plan import freeze
    from llmens_flows.cluster import check_cluster
    from llmens_flows.code_digests import code_digests

    project = _open(workspace)
    with project.workspace.locked():
        project.check_run()
        check_cluster(project.params.runtime)
        project.check_models(project.params.studies)
        stale = {plan.train.study for plan in project.plans() if drop_stale_members(plan.train, project.workspace)}
        stale |= {plan.train.study for plan in project.plans() if renew_if_stale(plan, project.workspace)}
        freeze(project.workspace, project.content, project.plans(), code_digests(project.workspace), stale)


def _add_stage_command(stage: Stage) -> None:
    @cli.command(stage, help=STAGES[stage].purpose)
    @_study
    @_workspace
    @_set
    @_planned
    def run_stage(study: str, workspace: Path, overrides: Sequence[str], planned: bool) -> None:
        with showing_progress():
            project = _open(workspace, overrides, planned)
            project.check_stage(stage, study)
            with _flows(project) as pipeline:
                pipeline.STAGE_FLOWS[stage](study, project.workspace.root, overrides, planned)


for _stage in STAGES:
    _add_stage_command(_stage)


@cli.command()
@_workspace
@_set
@_planned
def report(workspace: Path, overrides: Sequence[str], planned: bool) -> None:
    """Write the tables, figures and page."""
    with showing_progress():
        project = _open(workspace, overrides, planned)
        project.check_report()
        with _flows(project) as pipeline:
            pipeline.report(project.workspace.root, overrides, planned)
    _show_answer(project.workspace)


@cli.command()
@_workspace
def answer(workspace: Path) -> None:
    """Show the last report's answer again."""
    from llmens.workspace.paths import Workspace
    from llmens.workspace.provenance import stale_in_report

    found = Workspace.find(workspace)
    if stale := stale_in_report(found):
        raise UserError(f"{stale[0]} has changed since the report was written. Run `llmens run` or `dvc repro`.")
    _show_answer(found)


@cli.command()
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@click.option("--out", type=Path, metavar="DIR", help="Default: beside each file.")
def redraw(files: Sequence[Path], out: Path | None) -> None:
    """Draw tables and figures from files of test episodes. One such is data/report/episodes.csv."""
    from llmens.report.episode_files import read_episodes
    from llmens.report.redraw import redraw

    pages = {(out or path.parent, path.stem): read_episodes(path) for path in files}
    if len(pages) < len(files):
        raise UserError("two of the files have one name, and so would their pages. Rename one.")
    for (folder, name), episodes in pages.items():
        print(f"Wrote {redraw(episodes, name, folder)}")


@cli.command(context_settings={"ignore_unknown_options": True})  # a query may begin with the comment sign --
@click.argument("query", required=False)
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
@_workspace
def sql(query: str | None, form: str, workspace: Path) -> None:
    """Query the logs. Without a QUERY, open a shell."""
    from llmens.workspace.paths import Workspace
    from llmens_flows.sql import print_query, run_shell

    if query is None and sys.stdin.isatty():
        run_shell(Workspace.find(workspace), form)
    else:
        print_query(Workspace.find(workspace), sys.stdin.read() if query is None else query, form)


@cli.command()
@click.option("--port", type=int, help="Default: 4200, or any free one.")
@click.option("--background", is_flag=True, help="Leave it running and return.")
@click.option("--stop", is_flag=True, help="Stop the one left running.")
@_workspace
def ui(port: int | None, background: bool, stop: bool, workspace: Path) -> None:
    """Serve the Prefect UI."""
    from llmens.workspace.paths import Workspace
    from llmens_flows.server import running_server, start_ui

    running = running_server(found := Workspace.find(workspace))
    if stop:
        if not running:
            raise UserError("no Prefect server of this workspace is running.")
        running.stop()
        return
    server = running or start_ui(found, port)
    if running or background:
        print(f"The Prefect UI is at {server.address} until `llmens ui --stop`.")
        return
    print(f"The Prefect UI is at {server.address} until Ctrl-C.", flush=True)
    try:
        server.process.wait()
    finally:
        server.stop()


@cli.command()
@_workspace
@_set
def estimate(workspace: Path, overrides: Sequence[str]) -> None:
    """Say what the LLM will cost, before any is spent."""
    from llmens.stages.estimate import estimate_study, estimate_text

    project = _open(workspace, overrides)
    print(estimate_text([estimate_study(plan, project.workspace) for plan in project.plans()]))


@cli.command()
@_study
@_workspace
def audit(study: str, workspace: Path) -> None:
    """Say how far each labeller can be trusted."""
    from llmens.situations.audit import audit_text
    from llmens.stages.label import LabelSummary
    from llmens.workspace.provenance import stale_in_report

    project = _open(workspace)
    project.check_outputs(study, [*STAGES["label"].needs, "label"])
    summary = LabelSummary.load(project.workspace.finished(study, "label"))
    print(printable("\n\n".join([*map(audit_text, summary.audits), *summary.notices]) or f"{study} has no labellers."))
    if project.workspace.report_page.exists() and study not in stale_in_report(project.workspace):
        print(f"\nFrames of each situation: {project.workspace.report_page}")


@cli.command()
@_study
@_folder
@_workspace
@_set
def frames(study: str, folder: Path, workspace: Path, overrides: Sequence[str]) -> None:
    """Export frames with a CSV to label."""
    from llmens.stages.sheet import export_frames

    folder, project = folder.absolute(), _open(workspace, overrides)
    plan, situations = project.check_outputs(study, ["sample"]).label, project.params.study(study).settings.situations
    print(f"Fill in {export_frames(plan, project.workspace, situations, folder)}, then make its path student.teacher.")


@cli.command()
@_study
@_method
@click.option("--episode", default=0, help="Which test episode.")
@click.option("--out", type=Path, metavar="FILE", help="Default: data/videos/STUDY.mp4.")
@_workspace
@_set
def watch(study: str, method: str, episode: int, out: Path | None, workspace: Path, overrides: Sequence[str]) -> None:
    """Record a video of the ensemble beside the best agent."""
    from llmens.stages.watch import record_video

    out, project = out and out.absolute(), _open(workspace, overrides)
    path = out or project.workspace.video(study)
    record_video(project.check_outputs(study).evaluate, project.workspace, method, episode, path)
    print(f"Wrote {path}")


@cli.command()
@_study
@_folder
@click.option("--method", help="Default: selected, unless it scored below the best member in the test.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["llmens", "onnx", "onnx-float64", "python"]),
    default="llmens",
    show_default=True,
    help="A folder for llmens.load, policy.onnx, which needs only onnxruntime, or a controller's Python function.",
)
@_workspace
@_set
def export(
    study: str, folder: Path, method: str | None, file_format: str, workspace: Path, overrides: Sequence[str]
) -> None:
    """Write the selected policy, with a README that shows how to run it."""
    from llmens.stages.export import export_method, export_method_as_onnx, export_method_as_python

    folder, project = folder.absolute(), _open(workspace, overrides)
    project.check_outputs(study)
    if file_format == "python":
        print(export_method_as_python(study, project.workspace, method, folder))
    elif file_format != "llmens":
        print(export_method_as_onnx(study, project.workspace, method, folder, file_format))
    else:
        export_method(study, project.workspace, method, folder)
        print(f"Wrote the ensemble to {folder}. Open it with llmens.load.")


def _open(workspace: Path, overrides: Sequence[str] = (), planned: bool = False) -> "Project":
    """Open the project for the rest of the command. That may change the working folder, so resolve paths first."""
    from llmens.workspace.project import opened

    return click.get_current_context().with_resource(opened(workspace, overrides, planned))


@contextmanager
def _flows(project: "Project") -> Iterator[ModuleType]:
    """Connect to a Prefect server and import the flows. That takes seconds, so commands make their checks first."""
    from llmens_flows.server import connected

    with project.workspace.locked():
        pass  # refuses a second run; the flow then takes the lock itself
    with connected(project.workspace):
        from llmens_flows import pipeline

        yield pipeline


def _run(workspace: Path, overrides: Sequence[str] = ()) -> "Project":
    project = _open(workspace, overrides)
    project.check_run()
    with _flows(project) as pipeline:
        pipeline.run(project.workspace.root, overrides)
    return project


def _show_answer(workspace: "Workspace", exported: str | None = None) -> None:
    """Print the notices that the run has not yet shown, then the answers. Paths start at the working folder."""
    from llmens.report.answer import closing_text, load_answers

    click.get_current_context().close()  # goes back to the folder in which the command was given
    if not (answers := load_answers(workspace.report)):
        raise UserError(f"{workspace.root} has no report of this version yet. Run `llmens run` or `llmens report`.")
    for notice in (notice for one in answers for notice in one.notices):
        logging.getLogger("llmens").warning("%s", notice)
    root = workspace.root.relative_to(Path.cwd()) if workspace.root.is_relative_to(Path.cwd()) else workspace.root
    page = root / workspace.report_page.relative_to(workspace.root)
    print(printable(f"\n{closing_text(answers, str(root), exported)}\n\nThe whole report: {page}"))


def invoke(arguments: Sequence[str]) -> None:
    """Run a command in this process, and let its errors through."""
    with cli.make_context("llmens", list(arguments)) as context:
        cli.invoke(context)


def main(argv: Sequence[str] | None = None) -> int:
    """Set up the process, run a command, and turn an error that the user can put right into a message and status 2."""
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", SDL_NO_SIGNAL_HANDLERS="1")
    os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
    signal.signal(signal.SIGINT, interrupt)
    # The tracker frees a killed worker's semaphores, then warns that they leaked. It starts with our -W options.
    sys.warnoptions.append("ignore::UserWarning:multiprocessing.resource_tracker")
    log_to_console()
    defer_garbage_collection()
    try:
        invoke(sys.argv[1:] if argv is None else argv)
    except click.exceptions.Exit as done:  # after --help or --version
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except UserError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return report_stopped()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if getattr(error, "errno", None) == errno.EDQUOT or os.strerror(errno.ENOSPC) in str(error):
            return _fail("the disk is full. Free some space and run the same command again; nothing stored is harmed.")
        if isinstance(error, OSError) and error.filename:
            return _fail(f"{error.filename}: {error.strerror}.")
        raise
    return 0


def _fail(message: str) -> int:
    print(f"llmens: {printable(message)}", file=sys.stderr)
    return 2
