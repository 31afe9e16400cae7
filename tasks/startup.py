"""Starting a process quickly."""

import gc


def spare_the_collector() -> None:
    """Our dependencies make a million lasting objects, and walking them again and again is a quarter of start-up."""
    gc.set_threshold(50_000, 20, 20)
