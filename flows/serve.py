"""The Prefect server's process: `python -m llmens_flows.serve PORT [OWNER]`.

It binds the port, prints one line with its address or with the error, and then serves. Given the id of an owning
process, it is a temporary server, which has no UI and ends with its owner.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import psutil

from llmens_flows.processes import defer_garbage_collection

_POLL_SECONDS = 0.25
_STOP_SECONDS = 5


def main(port: int, owner: int | None = None) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        print(error, flush=True)
        return
    address = "http://{}:{}".format(*listener.getsockname())
    print(address, flush=True)  # requests that come before the server is up wait in the socket's queue
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.update(PREFECT_API_URL=f"{address}/api", PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=address)
    defer_garbage_collection()
    if owner:
        threading.Thread(target=_end_with, args=[owner], daemon=True).start()

    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(ephemeral=bool(owner), final=True), log_level="warning", lifespan="on")
    uvicorn.Server(config).run(sockets=[listener])


def _end_with(owner: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    signal.raise_signal(signal.SIGTERM)  # uvicorn then closes the database
    time.sleep(_STOP_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
