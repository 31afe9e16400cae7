"""What a workspace made by `llmens ensemble` or `llmens.fit` knows of the files outside it.

Only the agents' files are copied. The user's modules and all that they read may hold secrets, so they stay where they
are, and later commands run in the working folder of the first.
"""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from llmens.core.errors import UserError
from llmens.core.files import atomic, file_digest, read_json, write_json
from llmens.workspace.paths import Workspace

logger = logging.getLogger(__name__)

_Record = dict[str, dict[str, str]]
"""Maps a copy's path within the workspace to its `digest` when it was made, and the path of its `original`."""


def update_copies(
    workspace: Workspace,
    originals: Mapping[str, Path],
    in_use: Collection[Path],
    given: Mapping[str, str],
    used_here: Collection[str],
) -> None:
    """Make the workspace hold a copy of each original, and no other that an earlier call made and is not `in_use`.

    A copy that the user has edited is neither replaced nor deleted: the call is refused before it changes anything.
    One that is no longer wanted, and whose original has gone or changed, is moved aside.
    `given` has the path that the user typed for each file or folder of `params.yaml`, or an empty text.
    `used_here` names the modules and data files in the working folder that the study is known to read.
    """
    record, wanted = _read(workspace), {name: file_digest(original) for name, original in originals.items()}
    record = {name: copied for name, copied in record.items() if workspace.root / name not in in_use}
    present = {name: file_digest(workspace.root / name) for name in record | wanted if (workspace.root / name).exists()}
    for name, content in present.items():
        if content not in (wanted.get(name), record.get(name, {}).get("digest")):
            raise UserError(
                f"{workspace.root / name} differs from the file that it was copied from, and may hold your edits. To "
                f"play it as it is, run `llmens run -w {workspace.root}`. To copy the original again, move it away."
            )
    for name in present.keys() - wanted.keys():
        copy, original = workspace.root / name, workspace.root / record[name]["original"]
        if not original.is_file() or file_digest(original) != present[name]:
            with atomic(workspace.replaced / f"inputs-{present[name][:8]}" / copy.name) as scratch:
                shutil.copyfile(copy, scratch)
            logger.warning("%s is no longer used. It is now in %s.", copy, scratch.parent)
        copy.unlink()
    for name, original in originals.items():
        if present.get(name) != wanted[name]:
            with atomic(workspace.root / name) as scratch:
                shutil.copyfile(original, scratch)
    files = {name: {"digest": wanted[name], "original": _relative(originals[name], workspace)} for name in wanted}
    folder = {"paths": [_relative(Path(), workspace), Path.cwd().as_posix()], "holds": sorted(used_here)}
    write_json(workspace.copies, "copies", {"files": files, "given": given, "working_folder": folder})


def working_folder(workspace: Workspace) -> Path | None:
    """Return the folder in which the workspace was made, whether it has moved with the workspace or stayed behind."""
    if not (recorded := _stored(workspace).get("working_folder")):
        return None
    folders = [(workspace.lasting_root / path).resolve() for path in recorded["paths"]]
    found = {folder: sum((folder / name).exists() for name in recorded["holds"] or ["."]) for folder in folders}
    if not found[best := max(found, key=found.__getitem__)]:
        return None
    return workspace.root if best == workspace.lasting_root else best


def changed_originals(workspace: Workspace) -> list[tuple[Path, Path]]:
    """Return each copy whose original has been edited since, with that original."""
    changed = []
    for name, copied in _read(workspace).items():
        copy, original = workspace.root / name, (workspace.root / copied["original"]).resolve()
        if copy.is_file() and original.is_file() and file_digest(original) not in (copied["digest"], file_digest(copy)):
            changed.append((copy, original))
    return changed


def as_given(workspace: Workspace) -> Callable[[str], str]:
    """Return a function that turns a member's path in `params.yaml` into the path that the user knows it by."""
    given = {name: copied["original"] for name, copied in _read(workspace).items()}
    given |= _stored(workspace).get("given", {})

    def typed(file: str) -> str:
        for folder in () if file in given else Path(file).parents:
            if folder.as_posix() in given:
                return (given[folder.as_posix()] / Path(file).relative_to(folder)).as_posix()
        return given.get(file, file)

    return typed


def _read(workspace: Workspace) -> _Record:
    return dict(_stored(workspace).get("files", {}))


def _stored(workspace: Workspace) -> dict[str, Any]:
    with suppress(FileNotFoundError, UserError):  # without a record, every copy counts as the user's own
        return read_json(workspace.copies, "copies")
    return {}


def _relative(original: Path, workspace: Workspace) -> str:
    with suppress(ValueError):  # on another drive
        return Path(os.path.relpath(original.absolute(), workspace.root)).as_posix()
    return original.absolute().as_posix()
