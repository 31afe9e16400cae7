"""The saved VecNormalize objects that lie near an agent, and which of them are named for it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

LEVELS_ABOVE = 2
_PLAIN_WORD = r"(vec)?(norm(ali[sz]\w+)?|env|obs|rms|stats?|statistics)*|steps?|pkl|pickle|checkpoints|logs|models"


@cache
def label(name: str) -> tuple[str, ...]:
    """Return the words and numbers that tell agents apart: `ppo_vec_normalize_010.pkl` has ppo and 10."""
    words = re.findall(r"a2c|td3|v\d+|\d+|[^\W\d_]+", name.lower())
    return tuple(word.lstrip("0") or "0" for word in words if not re.fullmatch(_PLAIN_WORD, word))


def named_statistics(agent: Path, own_folder: str = "") -> list[Path]:
    """List the statistics whose label is within the agent's, such as stats_3.pkl for ppo_3.zip.

    Only the nearest are listed, and of those the ones with the most numbers and words. `own_folder` names a
    subfolder that is known to be the agent's.
    """
    for top, own in _levels(agent, own_folder):
        found = {
            top / name: (sum(map(str.isdigit, label(name))), len(label(name)), "normalize" in name)
            for name in _names(top, own)
            if _is_within(label(name), own) and _is_vec_normalize(top / name)
        }
        found = {path: rank for path, rank in found.items() if path.parent == top or not any(path.parent.glob("*.zip"))}
        if found:
            return [path for path, rank in found.items() if rank == max(found.values())]
    return []


def statistics_beside(agent: Path) -> list[Path]:
    """List the statistics of any name in the agent's folder, and in the subfolders that belong to no other agent."""
    below = [
        file
        for file in agent.parent.glob("*/*.pkl")
        if {*file.parent.glob("*.zip"), *filter(Path.exists, [Path(f"{file.parent}.zip")])} <= {agent}
    ]
    beside = [agent.parent / name for name in _listing(agent.parent) if not name.endswith((".zip", ".onnx"))]
    return list(filter(_is_vec_normalize, beside + sorted(below)))


def statistics_around(agent: Path) -> Iterator[Path]:
    """Yield the statistics of any name in the folders that `named_statistics` searches."""
    return filter(_is_vec_normalize, (top / name for top, own in _levels(agent) for name in _names(top, own)))


def _levels(agent: Path, own_folder: str = "") -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield the agent's folder and those above it, each with the label of the way from there to the agent."""
    yield agent.parent, label(f"{own_folder}/{agent.name}")
    absolute = Path(os.path.abspath(agent))  # noqa: PTH100  # keeps links' names
    for top in absolute.parents[1 : 1 + LEVELS_ABOVE]:
        yield top, label(str(absolute.relative_to(top)))


def _names(top: Path, own: tuple[str, ...]) -> list[str]:
    """List the pickles in a folder, and in those of its subfolders whose label is within `own`, such as stats/."""
    names = _listing(top)
    folders = [name for name in names if _is_within(label(name), own)]
    names += [f"{folder}/{name}" for folder in folders for name in _listing(top / folder)]
    return [name for name in names if name.endswith((".pkl", ".pickle"))]


def _listing(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208
    return []


def _is_within(words: tuple[str, ...], own: tuple[str, ...]) -> bool:
    """Say whether `own` has these words, and the numbers among them in the same order."""
    rest = iter(own)
    return all(word in (rest if word.isdigit() else own) for word in words)


def _is_vec_normalize(path: Path) -> bool:
    """Recognise a VecNormalize by its usual name, or by the class or the attributes that its first bytes name."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(8192)
            is_pickled = start.startswith(b"\x80") and (b"VecNormalize" in start[:200] or b"obs_rms" in start)
            return is_pickled or bool(re.search(r"vec_?normalize(_\d+_steps)?\.pkl$", path.name))
    return False
