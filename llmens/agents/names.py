"""What to call the agents that come from files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from llmens.agents.sources import HUB
from llmens.errors import UserError

_MAX_NAME = 60


def member_names(sources: Sequence[str]) -> list[str]:
    """Each file's stem or, where stems are alike, what tells the paths apart."""
    paths = [_parts(source) for source in sources]
    for index, parts in enumerate(paths):
        if parts in paths[:index]:
            raise UserError(f"{sources[index]} is given twice. Name each agent once.")
    stems = [
        parts[-1] if _is_repository(source) else Path(parts[-1]).stem
        for source, parts in zip(sources, paths, strict=True)
    ]
    short = []
    for parts, stem in zip(paths, stems, strict=True):
        alike = [other for other, other_stem in zip(paths, stems, strict=True) if other_stem == stem]
        short.append(_telling_part(parts, alike) if len(alike) > 1 else stem)
    names: list[str] = []
    for part, stem in zip(short, stems, strict=True):
        wanted = f"{part}-{stem}" if short.count(part) > 1 and part != stem else part
        name = base = re.sub(r"[^A-Za-z0-9_.=-]+", "_", wanted)[-_MAX_NAME:].strip("._-") or "agent"
        number = 1
        while name.casefold() in map(str.casefold, names):  # names become files, and some disks ignore case
            number += 1
            name = f"{base}-{number}"
        names.append(name)
    return names


def _parts(source: str) -> tuple[str, ...]:
    return Path(os.path.normpath(source if source.startswith(HUB) else Path(source).absolute())).parts or ("",)


def _is_repository(source: str) -> bool:
    return source.startswith(HUB) and source.removeprefix(HUB).strip("/").count("/") <= 1


def _telling_part(parts: tuple[str, ...], alike: list[tuple[str, ...]]) -> str:
    """The one level, nearest the file, at which all the paths differ; else every level at which any do."""
    levels = range(1, len(parts) + 1)
    variety = {level: len({other[-level:][0] for other in alike}) for level in levels}
    telling = [level for level in levels if variety[level] == len(alike)][:1]
    return "-".join(parts[-level] for level in telling or reversed(levels) if variety[level] > 1)
