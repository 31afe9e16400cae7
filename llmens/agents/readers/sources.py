"""Where an agent's files lie, on disk or on the Hugging Face hub, and what the agent is called after them."""

import glob
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from llmens.agents.agent import FileMember
from llmens.core.errors import UserError, did_you_mean
from llmens.core.telemetry import hub_telemetry_off

HUB = "hf://"
SB3_ENTRIES = frozenset({"data", "policy.pth"})
_AGENT_SUFFIXES = (".zip", ".cleanrl_model", ".safetensors", ".onnx", ".pt", ".pth")
_ZOO_METRICS = "train_eval_metrics.zip"
_MAX_NAME = 60
_REF = r"refs/pr/\d+|refs/convert/[\w.-]+"  # the hub's revisions that are written with slashes
_CONFIG = "config.yml"
_ARGUMENTS = "args.yml"
_STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl")
_CHECKPOINT = r"(.*)_(\d+_steps)"  # as CheckpointCallback names them


class PreprocessingError(UserError):
    """What prepared an agent's observations in training, such as its statistics, is missing or in doubt."""


class OtherEnvironmentError(UserError):
    """An agent was trained on other actions than the environment's, or its files name another environment."""


class AgentFiles(NamedTuple):
    """An agent's file, and the companions that affect how it is read."""

    agent: Path
    config: Path | None = None
    arguments: Path | None = None
    statistics: Path | None = None


def find_files(member: FileMember, root: Path) -> AgentFiles:
    """Find an agent's file, and its companions in or below its folder, or where the setting `statistics` says."""
    path = _locate(member.file, root)
    files = _with_companions(path) if path.suffix.lower() == ".zip" or is_sb3_zip(path) else AgentFiles(path)
    if member.statistics is None:
        return files
    return files._replace(statistics=None if member.statistics == "none" else _locate(member.statistics, root))


def member_files(member: FileMember, root: Path) -> list[Path]:
    """List the agent's file, and then its companions."""
    return [path for path in find_files(member, root) if path]


def other_statistics(path: Path) -> list[Path]:
    """List the saved VecNormalize objects near an agent, whatever they are called.

    They are looked for beside it, and in the subfolders that belong to no other agent.
    """
    folder = path.parent
    below = [
        file
        for file in folder.glob("*/*.pkl")
        if file.parent.name == stem_of(path)
        or not (Path(f"{file.parent}.zip").exists() or any(file.parent.glob("*.zip")))
    ]
    beside = [file for file in folder.glob("*") if file.suffix not in _AGENT_SUFFIXES]
    return [file for file in sorted(beside) + sorted(below) if _is_vec_normalize(file)]


def is_shared(files: AgentFiles) -> bool:
    """Say whether statistics were found by their usual name alone, among other runs' agents or other statistics."""
    path, statistics = files.agent, files.statistics
    if not statistics or statistics.name not in _STATISTICS or statistics.parent != path.parent:
        return False
    if any(other != statistics and not re.fullmatch(_CHECKPOINT, other.stem) for other in other_statistics(path)):
        return True
    runs = {"best_model"}
    for other in path.parent.glob("*"):
        run = re.sub(_CHECKPOINT, r"\1", stem_of(other))
        if run not in runs and is_sb3_zip(other) and _with_companions(other).statistics == statistics:
            runs.add(run)
    return len(runs) > 2


def require_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the agent's file in it, or in a pool write `folder:` for `file:`.")
    if not path.is_file():
        if missing := [folder for folder in path.parents if not folder.exists()]:
            raise UserError(f"{path}: no such file. Check the path, or fill {missing[-1]}, which is missing.")
        beside = sorted(other.name for other in path.parent.glob("*") if other.suffix in _AGENT_SUFFIXES)
        raise UserError(f"{path}: no such file. {did_you_mean(path.name, beside) if beside else 'Check the path.'}")


def _locate(source: str, root: Path) -> Path:
    path = _download(source) if source.startswith(HUB) else root / Path(source).expanduser()
    require_file(path)
    return path


def stem_of(path: Path) -> str:
    """Drop a known suffix only. Stable-Baselines3 adds no `.zip` to a name with a dot in it, such as `a_lr0.001`."""
    return path.stem if path.suffix.lower() in _AGENT_SUFFIXES else path.name


def _with_companions(path: Path) -> AgentFiles:
    """Find a Stable-Baselines3 zip's settings and statistics: in the RL Zoo's subfolder, or beside it."""
    folders = [path.parent / stem_of(path), *_zoo_subfolder(path), path.parent]
    statistics = [folder / name for folder in folders for name in _STATISTICS]
    if saved := re.fullmatch(_CHECKPOINT, stem_of(path)):
        statistics.insert(0, path.with_name(f"{saved[1]}_vecnormalize_{saved[2]}.pkl"))
    config = next(filter(Path.is_file, (folder / _CONFIG for folder in folders)), None)
    arguments = config.with_name(_ARGUMENTS) if config and config.with_name(_ARGUMENTS).is_file() else None
    return AgentFiles(path, config, arguments, next(filter(Path.is_file, statistics), None))


def _zoo_subfolder(path: Path) -> list[Path]:
    """Find the subfolder, named after the environment, in which the RL Zoo keeps the companions of a run's zips."""
    folders = [config.parent for config in path.parent.glob(f"*/{_CONFIG}")]
    if len(folders) != 1 or re.fullmatch(r"best_model|rl_model_\d+_steps", stem_of(path)):
        return folders if len(folders) == 1 else []
    name = folders[0].name
    is_run_folder = path.absolute().parent.name.startswith(f"{name}_")
    is_another_agents = Path(f"{folders[0]}.zip").exists() or any(folders[0].glob("*.zip"))
    return folders if is_run_folder or (re.fullmatch(r".+-v\d+", name) and not is_another_agents) else []


def is_sb3_zip(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return SB3_ENTRIES.issubset(archive.namelist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        return False


def _is_vec_normalize(path: Path) -> bool:
    """Recognise a pickled VecNormalize by the class or the attributes that its first bytes name."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(8192)
    except OSError:
        return False
    return start.startswith(b"\x80") and (b"VecNormalize" in start[:200] or b"obs_rms" in start)


@hub_telemetry_off()
def _download(source: str) -> Path:
    import huggingface_hub

    repository, revision, parts = _hub_address(source)
    at: dict[str, Any] = {"revision": revision} if revision else {}
    try:
        file = PurePosixPath(*parts or [_only_agent(source, huggingface_hub.list_repo_files(repository, **at))])
        patterns = [glob.escape(str(file))]
        if file.suffix == ".zip" or file.suffix not in (*_AGENT_SUFFIXES, ".pkl"):
            folder = PurePosixPath(glob.escape(str(file.parent)))
            patterns += [str(folder / f"*{name}") for name in (_CONFIG, _ARGUMENTS, "[Nn]orm*.pkl")]
        path = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns, **at)) / file
    except UserError:
        raise
    except Exception as error:  # the hub lets through the errors of whichever HTTP client it uses
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"{source}: cannot download it ({cause}). Check the name, any revision and the connection; a private "
            "repository needs HF_TOKEN. Or download the files yourself and give their path."
        ) from None
    if not path.is_file():
        raise UserError(f'{source}: the repository has no file "{file}". Check the name.')
    return path


def _hub_address(source: str) -> tuple[str, str | None, list[str]]:
    """Split an address into its repository, its revision and the parts of its file's path, as the hub does.

    A slash in a revision is written %2F, except in the hub's own `refs/pr/N` and `refs/convert/NAME`.
    """
    found = re.fullmatch(rf"([^/@]+/[^/@]+)(?:@({_REF}|[^/]+))?((?:/[^/]+)*)", source.removeprefix(HUB).strip("/"))
    if not found or ".." in source.split("/"):
        raise UserError(
            f'"{source}" is not of the form hf://owner/repository, hf://owner/repository/file or '
            "hf://owner/repository@revision/file."
        )
    return found[1], found[2] and unquote(found[2]), found[3].split("/")[1:]


def _only_agent(source: str, files: Sequence[str]) -> str:
    agents = [file for file in files if file.endswith(_AGENT_SUFFIXES) and file != _ZOO_METRICS]
    # The Zoo uploads an unpacked copy of the zip as well, in a subfolder.
    agents = [file for file in agents if "/" not in file] or agents
    if len(agents) != 1:
        found = ", ".join(agents[:10]) or "none"
        raise UserError(f"{source}: expected one agent file, found {found}. Name it: {source.rstrip('/')}/FILE.")
    return agents[0]


def member_names(sources: Sequence[str]) -> list[str]:
    """Name each agent after its file's stem or, where stems are alike, after what tells the paths apart."""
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
        short.append(_distinguishing_part(parts, alike) if len(alike) > 1 else stem)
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
    if source.startswith(HUB):
        return Path(os.path.normpath(re.sub(f"@(?:{_REF})", lambda ref: ref[0].replace("/", "_"), source))).parts
    return Path(os.path.normpath(Path(source).absolute())).parts


def _is_repository(source: str) -> bool:
    return source.startswith(HUB) and len(_parts(source)) <= 3  # the scheme, the owner and the repository


def _distinguishing_part(parts: tuple[str, ...], alike: list[tuple[str, ...]]) -> str:
    """Return the part nearest the file in which all the paths differ, or else join every part in which any do."""
    levels = range(1, len(parts) + 1)
    variety = {level: len({other[-level:][0] for other in alike}) for level in levels}
    telling = [level for level in levels if variety[level] == len(alike)][:1]
    return "-".join(parts[-level] for level in telling or reversed(levels) if variety[level] > 1)
