"""The Prefect server's process: `python -m llmens_flows.serve PORT [--temporary]`.

It binds the port, prints one line with its address or with the error, and then serves.
"""

import os
import socket
import sys
import threading
import time

from llmens_tasks.startup import spare_the_collector

_LAST_EVENTS_SECONDS = 0.5
_STOP_SECONDS = 5


def main() -> None:
    try:
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    except (OSError, OverflowError) as error:
        print(error, flush=True)
        return
    address = "http://{}:{}".format(*listener.getsockname())
    print(address, flush=True)  # requests that come before the server is up wait in the socket's queue
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.update(PREFECT_API_URL=f"{address}/api", PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=address)
    spare_the_collector()
    temporary = "--temporary" in sys.argv
    orphaned = threading.Event()

    def follow_parent() -> None:
        sys.stdin.read()  # ends when the parent closes it, or dies
        time.sleep(_LAST_EVENTS_SECONDS)
        orphaned.set()
        time.sleep(_STOP_SECONDS)
        os._exit(0)

    if temporary:
        threading.Thread(target=follow_parent, daemon=True).start()

    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(ephemeral=temporary, final=True), log_level="warning", lifespan="on")
    server = uvicorn.Server(config)

    def stop_when_orphaned() -> None:
        orphaned.wait()
        server.should_exit = True

    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    server.run(sockets=[listener])
    os._exit(0)  # the database is closed by now, and unloading the modules would take another second


if __name__ == "__main__":
    main()
