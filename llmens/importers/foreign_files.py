"""Other tools' archives, opened within limits and without running anything in them."""

import io
import shlex
import zipfile
from pathlib import Path

from llmens.core.errors import UserError

MAX_UNPACKED_BYTES = 1_000_000_000
ZIP_SIGNATURE = b"PK\x03\x04"


def unsupported(path: Path, cause: str) -> UserError:
    return UserError(
        f"{path} is not supported: {cause}. Load it yourself, and add the model or a function as module:name."
    )


def how_to_set(key: str, value: str | int) -> str:
    """Spell one of an agent's settings for params.yaml, for the command line and for Python."""
    typed = str(value).lower() if isinstance(value, bool) else str(value)
    flag = shlex.quote(f"{key}={typed}")
    return f"`{key}: {typed}` (with `llmens ensemble`, --agent-setting {flag}; with `load_agent`, {key}={value!r})"


def cut_off(path: Path, cause: object) -> UserError:
    return UserError(f"{path} is cut off or damaged ({cause}). Download or save it again.")


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{path} unpacks to {size:,} bytes, more than the limit of {limit:,}.")


def check_file(path: Path) -> None:
    """Refuse a file that is empty, too large, or only a Git LFS pointer."""
    check_size(path, path.stat().st_size, MAX_UNPACKED_BYTES)
    if not path.stat().st_size:
        raise cut_off(path, "it is empty")
    if starts_with(path, b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def zip_entries(path: Path) -> list[str]:
    """List the entries of a zip file. Any other file has none."""
    if not starts_with(path, ZIP_SIGNATURE):
        return []
    with open_zip(path, path) as archive:
        return archive.namelist()


def open_zip(path: Path, content: Path | io.BytesIO) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(content)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
        raise cut_off(path, "its zip directory cannot be read") from error
    check_size(path, sum(entry.file_size for entry in archive.infolist()), MAX_UNPACKED_BYTES)
    return archive


def read_entry(path: Path, name: str, limit: int) -> bytes:
    with open_zip(path, path) as archive:
        size = archive.getinfo(name).file_size
        check_size(path, size, limit)
        try:
            with archive.open(name) as entry:
                return entry.read(size)  # with a size, an entry that understates it is never unpacked in full
        except Exception as error:  # each compression method has errors of its own
            raise cut_off(path, f"{name}: {error}") from error
