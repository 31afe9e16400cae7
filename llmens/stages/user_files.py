"""The user's own files that a study reads, and their hashes."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path

from llmens.files import file_digest


def module_files(reference: str) -> list[Path]:
    """The source of `module:name`, which has been imported by now: one file, or the whole package that holds it."""
    top = reference.rpartition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(top) if top else None
    if spec and spec.submodule_search_locations:
        return sorted(path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def file_hashes(root: Path, files: Iterable[Path]) -> dict[str, str]:
    """By the path inside the workspace; for a file elsewhere by name and content, so that both can move."""
    hashes = {}
    for path in files:
        inside = path.resolve().is_relative_to(root)
        content = file_digest(path)
        hashes[path.resolve().relative_to(root).as_posix() if inside else f"{path.name}@{content}"] = content
    return hashes
