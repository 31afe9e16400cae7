"""Agents' files on the Hugging Face hub."""

import glob
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from llmens.core.errors import UserError
from llmens.core.telemetry import hub_telemetry_off

if TYPE_CHECKING:
    from huggingface_hub import HfUri

HUB = "hf://"
_ZOO_METRICS = "train_eval_metrics.zip"


def parse_address(source: str) -> "HfUri":
    from huggingface_hub import parse_hf_uri

    try:
        address = parse_hf_uri(source)
        if address.type == "model" and ".." not in re.split(r"[/\\]", address.path_in_repo):
            return address
    except ValueError:
        pass
    raise UserError(
        f'"{source}" is not of the form hf://owner/repository, hf://owner/repository/file or '
        "hf://owner/repository@revision/file."
    )


@hub_telemetry_off()
def download(source: str, suffixes: tuple[str, ...], companions: Callable[[Path], list[str]]) -> Path:
    """Download a file, or a repository's only one with these suffixes. Without a connection, use the hub's cache.

    `companions` is given the downloaded file, and returns patterns of the files that go with it, from its folder.
    """
    import huggingface_hub

    address = parse_address(source)

    def snapshot(patterns: list[str]) -> Path:
        return Path(huggingface_hub.snapshot_download(address.id, revision=address.revision, allow_patterns=patterns))

    def listing() -> list[str]:
        try:
            return huggingface_hub.list_repo_files(address.id, revision=address.revision)
        except Exception:  # unlike a download, this never falls back on the cache
            cached = snapshot([])
            return [path.relative_to(cached).as_posix() for path in cached.rglob("*")]

    try:
        file = PurePosixPath(address.path_in_repo or _only_agent(source, listing(), suffixes))
        path = snapshot([glob.escape(str(file))]) / file
        if not path.is_file():
            raise UserError(f'{source}: the repository has no file "{file}". Check the name.')
        if patterns := companions(path):
            snapshot([posixpath.normpath(f"{glob.escape(str(file.parent))}/{pattern}") for pattern in patterns])
    except UserError:
        raise
    except Exception as error:  # the hub lets through the errors of whichever HTTP client it uses
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"{source}: cannot download it ({cause}). Check the name, any revision and the connection; a private "
            "repository needs HF_TOKEN. Or download the files yourself and give their path."
        ) from None
    return path


def _only_agent(source: str, files: Sequence[str], suffixes: tuple[str, ...]) -> str:
    agents = [file for file in files if file.endswith(suffixes) and file != _ZOO_METRICS]
    # The Zoo uploads an unpacked copy of the zip as well, in a subfolder.
    agents = [file for file in agents if "/" not in file] or agents
    if len(agents) != 1:
        found = ", ".join(agents[:10]) or "none"
        raise UserError(f"{source}: expected one agent file, found {found}. Name it: {source.rstrip('/')}/FILE.")
    return agents[0]
