"""The user's own process, in which `llmens.fit` and `llmens.compare` run."""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from llmens.core import telemetry
from llmens.envs.generators import borrowed_globals
from llmens.workspace.run_context import forget_loaded_pool

_PYGAME_VARIABLES = ("SDL_NO_SIGNAL_HANDLERS", "PYGAME_HIDE_SUPPORT_PROMPT")


@contextmanager
def host_left_as_found() -> Iterator[None]:
    """Set up the process as the command line does, and put everything back afterwards."""
    path, added = list(sys.path), [name for name in _PYGAME_VARIABLES if name not in os.environ]
    sys.path.append(str(Path.cwd()))
    os.environ.update(dict.fromkeys(added, "1"))
    # Any bar of tqdm's, even a hidden one, would start a lasting thread, and fix the start method with its lock.
    start_method, monitor_interval = multiprocessing.get_start_method(allow_none=True), tqdm.monitor_interval
    tqdm.monitor_interval = 0
    try:
        with telemetry.switched_off(), warnings.catch_warnings(), borrowed_globals(seed=0):
            yield
    finally:
        forget_loaded_pool()
        sys.path[:], tqdm.monitor_interval = path, monitor_interval
        multiprocessing.set_start_method(start_method, force=True)
        for name in added:
            os.environ.pop(name, None)
