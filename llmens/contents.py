"""A list, kept in each folder that llmens writes, of the files that it wrote there.

Only a listed file that still has its listed digest may be deleted or overwritten. Any other is the user's.
"""

from collections.abc import Iterator
from pathlib import Path

from llmens.errors import UserError
from llmens.files import file_digest, read_json, write_json

CONTENTS = "contents.json"

Digests = dict[str, str]
"""By each file's path within the folder."""


def files_below(folder: Path) -> Iterator[str]:
    """Yield the path within `folder` of every file and link, in order."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() or path.is_symlink():
            yield path.relative_to(folder).as_posix()


def list_contents(folder: Path, **details: object) -> Digests:
    """Record every file of a folder that llmens has just filled."""
    digests = {name: file_digest(folder / name) for name in files_below(folder) if name != CONTENTS}
    write_json(folder / CONTENTS, "contents", {"files": digests, **details})
    return digests


def read_contents(folder: Path) -> Digests | None:
    """Return the listed files, or None where the folder has no readable list."""
    try:
        files = dict(read_json(folder / CONTENTS, "contents")["files"])
    except (UserError, OSError, KeyError, TypeError, ValueError):
        return None
    inside = folder.resolve()
    return {name: digest for name, digest in files.items() if (folder / name).parent.resolve().is_relative_to(inside)}


def is_untouched(folder: Path, name: str, listed: Digests) -> bool:
    """Whether the file is listed and is still what llmens wrote."""
    return name in listed and (folder / name).is_file() and file_digest(folder / name) == listed[name]
