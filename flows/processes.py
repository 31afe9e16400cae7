"""How the processes of a run start and stop."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import cache

_GRACE_SECONDS = 4


def defer_garbage_collection() -> None:
    """Collect garbage less often, and not at exit.

    The dependencies make a million lasting objects, and every full collection visits them all.
    """

    def skip_last_collection() -> None:
        if "ale_py" not in sys.modules:  # it prints pages of warnings if an emulator is never freed
            gc.freeze()

    gc.set_threshold(200_000, 20, 20)
    atexit.register(skip_last_collection)


def interrupt(*_: object) -> None:
    """Handle Ctrl-C in the command line: give Prefect a moment to record that the run was stopped, then exit."""
    deadline = threading.Timer(_GRACE_SECONDS, lambda: os._exit(report_stopped()))
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def stop_on_sigterm() -> None:
    """In the command line, make SIGTERM act as Ctrl-C. Each flow calls this, since Prefect sets its own handler."""
    if signal.getsignal(signal.SIGINT) is interrupt and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, interrupt)


@cache  # said once, though the deadline may pass after the command has ended
def report_stopped() -> int:
    """Say that the command was stopped, and return its exit status."""
    with suppress(BrokenPipeError):  # Ctrl-C also ends a reader such as `tee`
        print("\nStopped. Run the same command again to go on from here.", file=sys.stderr, flush=True)
    return 130


def start_worker() -> None:
    """Set up a worker, which leaves Ctrl-C to the process that started it and never outlives that process."""
    from llmens.workspace.run_context import forget_loaded_pool

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    defer_garbage_collection()
    atexit.register(forget_loaded_pool)  # frees its emulators
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
