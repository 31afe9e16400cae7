"""How far a long piece of work has come."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    done: int
    total: int
    unit: str
    note: str = ""


OnProgress = Callable[[Progress], None]
