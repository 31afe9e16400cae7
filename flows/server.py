"""Finding, starting and stopping the workspace's Prefect server. It listens on loopback only."""

import json
import os
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from llmens.core.errors import UserError
from llmens.core.files import write_text
from llmens.study.workspace import Workspace

DEFAULT_PORT = 4200
_LOOPBACK = ("127.0.0.1", "localhost")
_START_SECONDS = 180

_CLIENT_SETTINGS = {
    "PREFECT_LOGGING_EXTRA_LOGGERS": "llmens",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "2",
}
_SERVER_SETTINGS = {
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # cut to whole seconds: 0 would spin a core
}


@contextmanager
def connected(workspace: Workspace) -> Iterator[None]:
    """Point Prefect, which must not be imported yet, at `PREFECT_API_URL`, this workspace's server, or a new one.

    A temporary server uses the workspace's database, so its runs show in the UI later.
    """
    for name, value in _CLIENT_SETTINGS.items():
        os.environ.setdefault(name, value)
    temporary = None
    if api := os.environ.get("PREFECT_API_URL"):
        if not _answers(api):
            raise UserError("no Prefect server answers at PREFECT_API_URL. Start it, or unset the variable.")
    else:
        if running := running_server(workspace):
            address = running[0]
        else:
            address, temporary = _launch(workspace, 0, temporary=True)
        api = f"{address}/api"
        os.environ.update(PREFECT_API_URL=api, PREFECT_HOME=str(workspace.prefect))
    try:
        if temporary:
            import prefect.flow_engine  # noqa: F401  # takes seconds, which the server needs anyway

            _await_start(workspace, api)
        yield
    except Exception as error:
        if isinstance(error, UserError) or _answers(api):
            raise
        raise UserError(
            "the Prefect server stopped answering. Run the same command again; work done is kept."
        ) from None
    finally:
        if temporary:
            _stop_temporary(temporary)


def start_ui(workspace: Workspace, port: int | None) -> tuple[str, psutil.Process]:
    """The running server, or a new one that outlives this process."""
    if running := running_server(workspace):
        return running
    try:
        address, process = _launch(workspace, DEFAULT_PORT if port is None else port, temporary=False)
    except UserError:
        if port is not None:
            raise
        address, process = _launch(workspace, 0, temporary=False)
    server = psutil.Process(process.pid)
    record = {"address": address, "pid": server.pid, "root": str(workspace.root)}
    write_text(workspace.prefect / "server.json", json.dumps(record))
    _await_start(workspace, f"{address}/api")
    return address, server


def running_server(workspace: Workspace) -> tuple[str, psutil.Process] | None:
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        record = json.loads((workspace.prefect / "server.json").read_bytes())
        server = psutil.Process(record["pid"])
        ours = "llmens_flows.serve" in server.cmdline() and record["root"] == str(workspace.root)
        if ours and _answers(f"{record['address']}/api"):
            return record["address"], server
    return None


def stop_ui(server: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        server.terminate()
        if psutil.wait_procs([server], timeout=5)[1]:
            server.kill()


def _launch(workspace: Workspace, port: int, *, temporary: bool) -> tuple[str, subprocess.Popen[bytes]]:
    """Start a server, and return as soon as it has its port. Port 0 stands for any free one."""
    _bypass_proxy_on_loopback()
    workspace.prefect.mkdir(parents=True, exist_ok=True)
    own = {
        "PREFECT_HOME": str(workspace.prefect),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }
    command = [sys.executable, "-P", "-m", "llmens_flows.serve", str(port)]
    with (workspace.prefect / "server.log").open("wb") as log:
        process = subprocess.Popen(
            command + ["--temporary"] * temporary,
            env={**_SERVER_SETTINGS, **os.environ, **own},
            stdin=subprocess.PIPE if temporary else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdout
    if not (answer := process.stdout.readline().decode().strip()).startswith("http://"):
        process.communicate()
        raise UserError(f"cannot listen on port {port} ({answer}). Choose another, or leave out --port.")
    return answer, process


def _bypass_proxy_on_loopback() -> None:
    """Prefect's client would send requests for this machine to `HTTP_PROXY` too."""
    proxies = urllib.request.getproxies()
    if proxies.keys() - {"no"} and (exempt := proxies.get("no", "")) != "*":
        hosts = ",".join(dict.fromkeys(filter(None, [*exempt.split(","), *_LOOPBACK])))
        # macOS and Windows stop using the system's proxies as soon as one such variable is set.
        os.environ.update({f"{scheme}_proxy": url for scheme, url in proxies.items()}, no_proxy=hosts, NO_PROXY=hosts)


def _await_start(workspace: Workspace, api: str) -> None:
    if not _answers(api, _START_SECONDS):
        raise UserError(
            f"the Prefect server did not start; see {workspace.prefect / 'server.log'}. If its database is damaged, "
            f"delete {workspace.prefect}, which holds only the history of runs."
        )


def _answers(api: str, seconds: float = 20) -> bool:
    _bypass_proxy_on_loopback()
    try:
        urllib.request.urlopen(f"{api.rstrip('/')}/health", timeout=seconds).close()
    except urllib.error.HTTPError:
        return True  # a server that wants a key
    except (OSError, ValueError):
        return False
    return True


def _stop_temporary(server: subprocess.Popen[bytes]) -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    if server.poll() is None:
        APILogWorker.drain_all(timeout=5)
        EventsWorker.drain_all(timeout=5)
    server.communicate()
