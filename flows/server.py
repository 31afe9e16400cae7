"""Finding, starting and stopping the workspace's Prefect server. It listens on loopback only."""

import atexit
import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
from filelock import FileLock

from llmens.core.errors import UserError
from llmens.core.files import write_text
from llmens.workspace.paths import Workspace

DEFAULT_PORT = 4200
_LOOPBACK = ("127.0.0.1", "localhost")
_START_SECONDS = 180
_LAST_EVENTS_SECONDS = 0.5

_CLIENT_SETTINGS = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "2",
}
_SERVER_SETTINGS = {
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # cut to whole seconds: 0 would spin a core
}


class Server(NamedTuple):
    address: str
    process: psutil.Process

    def stop(self, delay: float = 0) -> None:
        time.sleep(delay)
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
            if psutil.wait_procs([self.process], timeout=5)[1]:
                self.process.kill()


@contextmanager
def connected(workspace: Workspace) -> Iterator[None]:
    """Point Prefect, which must not be imported yet, at `PREFECT_API_URL`, this workspace's UI, or a temporary server.

    A temporary server uses the workspace's database, so its runs show in the UI later.
    """
    for name, value in _CLIENT_SETTINGS.items():
        os.environ.setdefault(name, value)
    if os.environ.get("PREFECT_API_URL"):
        if not _answers(os.environ["PREFECT_API_URL"]):
            raise UserError("no Prefect server answers at PREFECT_API_URL. Start it, or unset the variable.")
    else:
        _connect_to_own_server(workspace)
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or _answers(os.environ["PREFECT_API_URL"]):
            raise
        raise UserError(
            "the Prefect server stopped answering. Run the same command again; work done is kept."
        ) from None


def start_ui(workspace: Workspace, port: int | None) -> Server:
    """Start a server that outlives this process."""
    try:
        server = _launch(workspace, DEFAULT_PORT if port is None else port)
    except UserError:
        if port is not None:
            raise
        server = _launch(workspace, 0)
    _await_start(workspace, server)
    return server


def _connect_to_own_server(workspace: Workspace) -> None:
    owner = _owner()
    with FileLock(workspace.prefect / "start.lock"):  # parallel experiments must not both create the database
        server = running_server(workspace) or running_server(workspace, owner) or _launch(workspace, 0, owner)
        if server.process.ppid() == owner == os.getpid():
            atexit.register(server.stop, _LAST_EVENTS_SECONDS)  # runs after Prefect has sent its last logs and events
        os.environ.update(PREFECT_API_URL=f"{server.address}/api", PREFECT_HOME=str(workspace.prefect))
        import prefect.flow_engine  # noqa: F401  # takes seconds, which a new server needs anyway

        _await_start(workspace, server)


def _owner() -> int:
    """Return the process with which a temporary server ends: under DVC that is DVC, so that all stages share one."""
    with suppress(psutil.Error):
        for parent in psutil.Process().parents() if "DVC_STAGE" in os.environ else []:
            if "DVC_STAGE" not in parent.environ():
                return int(parent.pid)
    return os.getpid()


def running_server(workspace: Workspace, owner: int | None = None) -> Server | None:
    """Return the temporary server of this owner, or without an owner the UI's server, if it is running."""
    with suppress(OSError, ValueError, KeyError, psutil.Error):
        record = json.loads((workspace.prefect / _record_name(owner)).read_bytes())
        process = psutil.Process(record["pid"])
        ours = (record["root"], record.get("owner")) == (str(workspace.lasting_root), owner)
        if ours and "llmens_flows.serve" in process.cmdline() and _answers(f"{record['address']}/api"):
            return Server(record["address"], process)
    return None


def _record_name(owner: int | None) -> str:
    return "temporary.json" if owner else "server.json"


def _launch(workspace: Workspace, port: int, owner: int | None = None) -> Server:
    """Start a server, and return as soon as it has its port. Port 0 stands for any free one."""
    _bypass_proxy_on_loopback()
    workspace.prefect.mkdir(parents=True, exist_ok=True)
    own = {
        "PREFECT_HOME": str(workspace.prefect),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }
    with (workspace.prefect / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "llmens_flows.serve", str(port), str(owner or 0)],
            cwd=workspace.lasting_root,
            env={**_SERVER_SETTINGS, **os.environ, **own},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdout
    if not (address := process.stdout.readline().decode().strip()).startswith("http://"):
        process.communicate()
        raise UserError(f"cannot listen on port {port} ({address}). Choose another, or leave out --port.")
    record = {"address": address, "pid": process.pid, "root": str(workspace.lasting_root), "owner": owner}
    write_text(workspace.prefect / _record_name(owner), json.dumps(record))
    return Server(address, psutil.Process(process.pid))


def _bypass_proxy_on_loopback() -> None:
    """Exempt this machine from `HTTP_PROXY`, to which Prefect's client would send its requests too."""
    proxies = urllib.request.getproxies()
    if proxies.keys() - {"no"} and (exempt := proxies.get("no", "")) != "*":
        hosts = ",".join(dict.fromkeys(filter(None, [*exempt.split(","), *_LOOPBACK])))
        # macOS and Windows stop using the system's proxies as soon as one such variable is set.
        os.environ.update({f"{scheme}_proxy": url for scheme, url in proxies.items()}, no_proxy=hosts, NO_PROXY=hosts)


def _await_start(workspace: Workspace, server: Server) -> None:
    if not _answers(f"{server.address}/api", _START_SECONDS):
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
