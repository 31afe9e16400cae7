"""Stored files: written whole or not at all, marked with a format version, and listed in the folder that holds them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from llmens.core.errors import UserError

FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]


class DamagedFileError(UserError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, str(cause))

    def __str__(self) -> str:
        path, cause = self.args
        return f"{path} is damaged ({cause}). {_cure(path)}"


def _cure(path: Path) -> str:
    """Say how to replace a damaged file. DVC's checkout is no cure: it deletes the results of `llmens run`."""
    if stage := re.search(r".*/data/studies/([^/]+)/([a-z]+)/", path.absolute().as_posix()):
        return f"Run `llmens {stage[2]} {stage[1]}` with the same settings to make it again."
    if stage := re.search(r".*/data/(plan|report)/", path.absolute().as_posix()):
        return f"Run `llmens {stage[1]}` to make it again."
    return "Copy it again from where it came. If it is part of an export, export again into a new folder."


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(_stamped(kind, content), indent=1) + "\n")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    try:
        return _unstamped(path, kind, json.loads(path.read_bytes()))
    except ValueError as error:
        raise DamagedFileError(path, error) from error


def write_arrays(path: Path, kind: str, description: Mapping[str, Any], arrays: Arrays) -> None:
    """Write one safetensors file whose header holds the JSON description and a checksum of the arrays."""
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: array if array.flags.c_contiguous else array.copy() for name, array in arrays.items()}
    header = _stamped(kind, {**description, "checksum": _checksum(arrays)})
    with atomic(path) as scratch:
        safetensors.numpy.save_file(arrays, scratch, metadata={"llmens": json.dumps(header)})


def read_arrays(path: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get("llmens", "null"))
            description = _unstamped(path, kind, header)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError) as error:
        raise DamagedFileError(path, error) from error
    if description.pop("checksum", None) != _checksum(arrays):
        raise DamagedFileError(path, "its arrays do not match their checksum")
    return description, arrays


def check_version(path: Path, version: object) -> None:
    if not isinstance(version, int):
        raise DamagedFileError(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}; this llmens reads up to {FORMAT_VERSION}. Upgrade it.")


def digest(content: object) -> str:
    """Return a stable key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _checksum(arrays: Arrays) -> str:
    return digest({name: hashlib.sha256(array.data).hexdigest() for name, array in arrays.items()})


def _stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"llmens.{kind}", "format_version": FORMAT_VERSION, **content}


def _unstamped(path: Path, kind: str, stored: object) -> dict[str, Any]:
    if not isinstance(stored, dict) or stored.pop("format", None) != f"llmens.{kind}":
        raise UserError(f"{path} is not an llmens {kind} file.")
    check_version(path, stored.pop("format_version", None))
    return stored


CONTENTS = "contents.json"

Digests = dict[str, str]
"""The digest of each file, by its path within the folder."""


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
    """Tell whether the file is listed and is still what llmens wrote."""
    return name in listed and (folder / name).is_file() and file_digest(folder / name) == listed[name]


def nest(**parts: Mapping[str, NDArray[Any]]) -> Arrays:
    """Join the states of several parts into one, with keys of the form `part/key`."""
    return {f"{name}/{key}": array for name, part in parts.items() for key, array in part.items()}


def unnest(state: Arrays, name: str) -> Arrays:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): array for key, array in state.items() if key.startswith(prefix)}
