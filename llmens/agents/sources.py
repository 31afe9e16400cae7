"""Where an agent's files lie, on disk or on the Hugging Face hub."""

import glob
import logging
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from llmens.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from llmens.config.members import FileMember

logger = logging.getLogger(__name__)

HUB = "hf://"
_AGENT_SUFFIXES = (".zip", ".cleanrl_model", ".safetensors", ".pt", ".pth")
_ZOO_METRICS = "train_eval_metrics.zip"
_CONFIG = "config.yml"
_STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl")


class Companions(NamedTuple):
    config: Path | None
    statistics: Path | None


def agent_files(source: str, root: Path) -> list[Path]:
    """The agent's file, then the companions that affect how it is read. All lie in or below its folder."""
    path = _download(source) if source.startswith(HUB) else root / Path(source).expanduser()
    require_file(path)
    found = companions(path)
    shared = found.statistics and found.statistics.name in _STATISTICS and found.statistics.parent == path.parent
    if shared and not found.config and len(list(path.parent.glob("*.zip"))) > 1:
        logger.warning("%s lies beside several agents. If it is not %s's, move it away.", found.statistics, path.name)
    return [path, *filter(None, found)]


def member_files(member: "FileMember", root: Path) -> list[Path]:
    return agent_files(member.file, root)


def require_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the agent's file in it.")
    if not path.is_file():
        beside = sorted(other.name for other in path.parent.glob("*") if other.suffix in _AGENT_SUFFIXES)
        raise UserError(f"{path}: no such file. {did_you_mean(path.name, beside) if beside else 'Check the path.'}")


def companions(path: Path) -> Companions:
    """A Stable-Baselines3 zip's settings and normalisation statistics: in the RL Zoo's subfolder, or beside it."""
    if path.suffix.lower() != ".zip":
        return Companions(None, None)
    folders = [path.with_suffix(""), path.parent]
    if re.fullmatch(r"best_model|rl_model_\d+_steps", path.stem):  # the Zoo names its subfolder after the environment
        configs = list(path.parent.glob(f"*/{_CONFIG}"))
        if len(configs) == 1:
            folders.insert(1, configs[0].parent)
    statistics = [folder / name for folder in folders for name in _STATISTICS]
    if saved := re.fullmatch(r"(.*)_(\d+_steps)", path.stem):  # as CheckpointCallback names them
        statistics.insert(0, path.with_name(f"{saved[1]}_vecnormalize_{saved[2]}.pkl"))
    return Companions(
        config=next(filter(Path.is_file, (folder / _CONFIG for folder in folders)), None),
        statistics=next(filter(Path.is_file, statistics), None),
    )


def _download(source: str) -> Path:
    import huggingface_hub

    parts = source.removeprefix(HUB).strip("/").split("/")
    if len(parts) < 2 or not all(parts) or ".." in parts:
        raise UserError(f'"{source}" is not of the form hf://owner/repository or hf://owner/repository/file.')
    repository = "/".join(parts[:2])
    try:
        file = PurePosixPath(*parts[2:] or [_only_agent(source, huggingface_hub.list_repo_files(repository))])
        patterns = [glob.escape(str(file))]
        if file.suffix == ".zip":
            folder = PurePosixPath(glob.escape(str(file.parent)))
            patterns += [str(folder / f"*{name}") for name in (_CONFIG, *_STATISTICS, "_vecnormalize_*_steps.pkl")]
        path = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns)) / file
    except UserError:
        raise
    except Exception as error:  # the hub lets through the errors of whichever HTTP client it uses
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"{source}: cannot download it ({cause}). Check the name and the connection; a private repository "
            "needs HF_TOKEN. Or download the files yourself and give their path."
        ) from None
    if not path.is_file():
        raise UserError(f'{source}: the repository has no file "{file}". Check the name.')
    return path


def _only_agent(source: str, files: Sequence[str]) -> str:
    agents = [file for file in files if file.endswith(_AGENT_SUFFIXES) and file != _ZOO_METRICS]
    # The Zoo uploads an unpacked copy of the zip as well, in a subfolder.
    agents = [file for file in agents if "/" not in file] or agents
    if len(agents) != 1:
        found = ", ".join(agents[:10]) or "none"
        raise UserError(f"{source}: expected one agent file, found {found}. Name it: {source.rstrip('/')}/FILE.")
    return agents[0]
