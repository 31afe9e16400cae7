"""The command line. It imports a command's code only to run it, so that `--help` is instant."""

import argparse
import errno
import importlib
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import llmens
from llmens.core.errors import UserError
from llmens_tasks.console import log_to_console, printable
from llmens_tasks.startup import spare_the_collector

_STAGES = {
    "train": "train a study's agents, and read its agent files",
    "situations": "have the LLM name a study's situations",
    "sample": "let each agent play alone, logging every step",
    "label": "give each sampled frame a situation",
    "aggregate": "work out each agent's mean reward in each situation",
    "evaluate": "choose an ensemble, then play every method on the test seeds",
}
_GRACE_SECONDS = 4


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="llmens", description=llmens.__doc__)
    top.add_argument("--version", action="version", version=f"llmens {llmens.__version__}")
    top.add_argument("-w", "--workspace", type=Path, default=Path(), metavar="DIR", help="default: here")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, purpose: str, takes: str = "workspace set") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        sub.set_defaults(handler=handler, set=[], planned=False)
        if "study" in takes:
            sub.add_argument("study", metavar="STUDY", help="a name under `studies` in params.yaml")
        if "workspace" in takes:
            sub.add_argument(
                "-w", "--workspace", type=Path, default=argparse.SUPPRESS, metavar="DIR", help="default: here"
            )
        if "set" in takes:
            sub.add_argument("--set", action="append", metavar="KEY=VALUE", help="override a dotted key of params.yaml")
        if "planned" in takes:
            sub.add_argument("--planned", action="store_true", help="use the parameters that `llmens plan` froze")
        return sub

    init = command("init", "workspace_commands.init", "make a new workspace", "set")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--preset", default="demo", help="demo (default), tiny, gate, atari13, sweep, article or paper")
    command("run", "run_commands.run", "run the whole pipeline as one flow, without DVC")
    ensemble = command("ensemble", "workspace_commands.ensemble", "turn existing agents into an ensemble", "set")
    ensemble.add_argument("files", nargs="+", metavar="FILE", help="a file, hf://owner/repo, or module:function")
    ensemble.add_argument("--env", required=True, metavar="ID", help="a Gymnasium id, or module:Name-v0")
    ensemble.add_argument("--out", required=True, type=Path, metavar="DIR", help="becomes a workspace")
    ensemble.add_argument("--env-kwarg", action="append", default=[], metavar="KEY=VALUE", help="for gymnasium.make")
    ensemble.add_argument(
        "--agent-setting",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for every file, such as statistics=none",
    )
    command("plan", "run_commands.plan", "check the parameters and the LLM, and freeze them for DVC", "workspace")
    for stage, purpose in _STAGES.items():
        command(stage, "run_commands.stage", purpose, "study workspace set planned")
    command("report", "run_commands.report", "write the tables, figures and page", "workspace set planned")
    redraw = command("redraw", "study_commands.redraw", "draw tables and figures from files of test episodes", "")
    redraw.add_argument("files", nargs="+", type=Path, metavar="FILE", help="such as data/report/episodes.csv")
    redraw.add_argument("--out", type=Path, metavar="DIR", help="default: beside each file")
    sql = command("sql", "sql_command.sql", "query the logs", "workspace")
    sql.add_argument("query", nargs="?", metavar="QUERY", help="without one, a shell")
    sql.add_argument("--format", choices=["table", "csv", "json"], default="table")
    ui = command("ui", "workspace_commands.ui", "serve the Prefect UI", "workspace")
    ui.add_argument("--port", type=int, help="default: 4200, or any free one")
    ui.add_argument("--background", action="store_true", help="leave it running and return")
    ui.add_argument("--stop", action="store_true", help="stop the one left running")
    command("estimate", "study_commands.estimate", "say what the LLM will cost, before any is spent")
    command("audit", "study_commands.audit", "say how far each labeller can be trusted", "study workspace")
    frames = command("frames", "study_commands.frames", "export frames with a CSV to label", "study workspace set")
    frames.add_argument("folder", type=Path, metavar="DIR")
    watch = command("watch", "study_commands.watch", "film the ensemble beside the best agent", "study workspace set")
    watch.add_argument("--method", default="selected")
    watch.add_argument("--episode", type=int, default=0, help="which test episode")
    watch.add_argument("--out", type=Path, metavar="FILE", help="default: data/videos/STUDY.mp4")
    export = command("export", "study_commands.export", "write the selected ensemble", "study workspace set")
    export.add_argument("folder", type=Path, metavar="DIR")
    export.add_argument("--method", default="selected")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy", SDL_NO_SIGNAL_HANDLERS="1")
    os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
    signal.signal(signal.SIGINT, _interrupt)
    # The tracker frees a killed worker's semaphores, then warns that they leaked. It starts with our -W options.
    sys.warnoptions.append("ignore::UserWarning:multiprocessing.resource_tracker")
    log_to_console()
    spare_the_collector()
    module, _, function = arguments.handler.partition(".")
    try:
        getattr(importlib.import_module(f"llmens_flows.{module}"), function)(arguments)
    except UserError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return _stopped()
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


@cache  # said once, though the deadline may pass after the command has ended
def _stopped() -> int:
    with suppress(BrokenPipeError):  # Ctrl-C also ends a reader such as `tee`
        print("\nStopped. The same command goes on from here.", file=sys.stderr, flush=True)
    return 130


def _interrupt(*_: object) -> None:
    """End the workers at once, and give Prefect a moment to record that the run was stopped."""
    import multiprocessing

    for worker in multiprocessing.active_children():
        worker.kill()
    deadline = threading.Timer(_GRACE_SECONDS, lambda: os._exit(_stopped()))
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt
