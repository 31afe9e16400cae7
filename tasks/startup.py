"""Starting and ending a process quickly."""

import atexit
import gc


def spare_the_collector() -> None:
    """Our dependencies make a million lasting objects, and walking them takes a third of start-up and most of exit."""
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
