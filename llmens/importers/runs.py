"""Which files are checkpoints of one training run, and how far that run had come when each was saved."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llmens.core.errors import UserError
from llmens.importers.sb3_data import read_data
from llmens.importers.sources import is_sb3_zip, stem_of

_COUNTER = r"(?:steps?|timesteps?|epoch|episode|update|iter(?:ation)?|ckpt|checkpoint)"
_STEP_PATTERNS = (
    r"(\d+)[_-]?(?:time)?steps?",
    rf"{_COUNTER}[_=-]?(\d+)",
    r"(?<![\w.=])(?<!seed-)(?:(?!\w*seed_?\d)\w*_)?(\d{3,})$",
)


class Position(NamedTuple):
    """A checkpoint's place in its training run."""

    run: str
    """The name of the run's first member, which stands for the run."""
    step: int
    """The steps of training, or the number in the file's name. It is 0 where unknown."""
    start: str
    """The moment at which its training started, which only a Stable-Baselines3 zip records. Otherwise it is empty."""


def positions_of(files: Mapping[str, Path]) -> dict[str, Position]:
    """Place each member's file in a run.

    Stable-Baselines3 zips are of one run if their training started at the same moment. Any files are, if they lie in
    one folder, their names differ only in a number, and each was saved at a step of its own. A loop of `learn` and
    `save` leaves such files, and every call of `learn` records a new start.
    """
    steps: dict[str, int] = {}
    starts: dict[str, str] = {}
    by_start, by_pattern = defaultdict[str, list[str]](list), defaultdict[tuple[Path, str], list[str]](list)
    for name, path in files.items():
        starts[name], recorded = _recorded(path.absolute(), path.stat().st_ctime_ns if path.exists() else 0)
        stem = stem_of(path)
        numbered = next(filter(None, (re.search(pattern, stem, re.IGNORECASE) for pattern in _STEP_PATTERNS)), None)
        steps[name] = recorded or (int(numbered[1]) if numbered else 0)
        if starts[name]:
            by_start[starts[name]].append(name)
        if numbered := numbered or (re.search(r"(?<!seed)(?<!seed[_-])(?<!\d)(\d+)$", stem) if recorded else None):
            pattern = f"{stem[: numbered.start(1)]}*{path.name[numbered.end(1) :]}"
            by_pattern[path.parent, pattern].append(name)
    series = [names for names in by_pattern.values() if len({steps[name] for name in names}) == len(names)]
    runs = {name: name for name in files}
    for names in (*by_start.values(), *series):
        joined = {runs[name] for name in names}
        if len(joined) > 1:
            first = next(run for run in runs.values() if run in joined)
            runs = {name: first if run in joined else run for name, run in runs.items()}
    return {name: Position(runs[name], steps[name], starts[name]) for name in files}


@cache
def _recorded(path: Path, changed: int) -> tuple[str, int]:
    """Return the start of training and its steps so far, as a zip records them. `changed` only keys the cache."""
    with suppress(UserError, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError):
        if is_sb3_zip(path):
            data = read_data(path)
            return str(data.get("start_time") or ""), int(data.get("num_timesteps") or 0)
    return "", 0
