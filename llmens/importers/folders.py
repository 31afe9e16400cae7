"""Finding the agents below a folder, and naming them after their place in it."""

import logging
import os
import re
import zipfile
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from llmens.core.errors import UserError
from llmens.core.files import digest
from llmens.importers.sources import is_sb3_zip, stem_of

logger = logging.getLogger(__name__)

_MAX_NAME = 80
_TOOL_FOLDERS = ("__pycache__", "__MACOSX", "site-packages", "node_modules")
_HEADER_BYTES = 65_536


def find_agents(folder: Path) -> list[PurePosixPath]:
    """List the agents' files by their paths within `folder`, with numbers in the order of their value.

    A file that looks like a damaged or unsupported agent is listed too, so that reading it can say what is wrong.
    """
    if not folder.is_dir():
        cure = "Name a file under the key `file`." if folder.exists() else "Check the path."
        raise UserError(f"{folder}: no such folder. {cure}")
    by_target: dict[Path, Path] = {}
    for path in sorted(filter(_is_agent, _files_below(folder)), key=Path.is_symlink):
        by_target.setdefault(path.resolve(), path)
    if not by_target:
        raise UserError(
            f"{folder} holds no agent: no Stable-Baselines3 zip, .cleanrl_model, .onnx or .safetensors of llmens, "
            "outside hidden folders. Name the folder that training saved to, or the agents' files."
        )
    return sorted((PurePosixPath(path.relative_to(folder).as_posix()) for path in by_target.values()), key=_in_order)


def names_in_folder(paths: Sequence[PurePosixPath], prefix: str = "") -> list[str]:
    """Name each agent after its own path alone, so that a new checkpoint renames no other."""
    names = []
    for path in paths:
        stem = stem_of(Path(path))
        is_repeated = re.fullmatch(rf"{re.escape(stem)}(_\d+)?", path.parent.name)  # the Zoo's Env-v1_1/Env-v1.zip
        parts = [prefix, *path.parent.parts, *([] if is_repeated else [stem])]
        names.append(re.sub(r"[^A-Za-z0-9_.=-]+", "_", "-".join(parts)).strip("._-"))
    counts = Counter(map(str.casefold, names))
    return [
        name
        if 0 < len(name) <= _MAX_NAME and counts[name.casefold()] == 1
        else f"{name[-_MAX_NAME:].lstrip('._=-') or 'agent'}-{digest([prefix, str(path)])[:6]}"
        for name, path in zip(names, paths, strict=True)
    ]


def _in_order(path: PurePosixPath) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(30), str(path)), str(path)


def _files_below(top: Path) -> Iterator[Path]:
    """Yield the visible files. Each folder is entered once, and by a link only if no other way leads to it."""
    waiting, entered = deque([top]), set[Path]()
    while waiting:
        folder = waiting.popleft()
        real = folder.resolve()
        if real in entered or real in top.resolve().parents:
            continue
        entered.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except PermissionError:
            logger.warning("There is no permission to read %s, so its agents are left out.", folder)
            continue
        for path in (Path(entry.path) for entry in entries if not entry.name.startswith(".")):
            if os.path.isfile(path):  # noqa: PTH113  # unlike Path.is_file, it never raises
                yield path
            elif os.path.isdir(path) and not _belongs_to_a_tool(path):  # noqa: PTH112
                (waiting.append if path.is_symlink() else waiting.appendleft)(path)


def _belongs_to_a_tool(folder: Path) -> bool:
    """Tell whether it holds installed packages, an export of ours, or the data of a workspace."""

    def has(*names: str) -> bool:
        return any(os.path.exists(folder / name) for name in names)  # noqa: PTH110

    is_workspace_data = folder.name == "data" and has("../params.yaml") and has("inputs", "studies", "work")
    is_export = has("ensemble.json") or (has("policy.onnx") and has("contents.json"))
    return folder.name in _TOOL_FOLDERS or is_workspace_data or is_export or has("pyvenv.cfg")


def _is_agent(path: Path) -> bool:
    suffix = path.suffix.lower()
    try:
        match suffix:
            case ".cleanrl_model" | ".onnx":
                return True
            case ".zip":
                with zipfile.ZipFile(path) as archive:
                    return "data" in archive.namelist()
            case ".safetensors":
                start = _start_of(path)
                return b"llmens.agent" in start or start[8:9] != b"{"
            case ".pt" | ".pth":
                return b".weight" in _start_of(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return True
    except OSError as error:
        logger.warning("%s is left out, since it cannot be read: %s.", path, error.strerror)
        return False
    return not suffix[1:].isalpha() and is_sb3_zip(path)  # `save("a_lr0.001")` adds no suffix


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
