"""Where an agent's files lie, and what the agent is called after them."""

import glob
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmens.agents.agent import FileMember
from llmens.core.errors import UserError, did_you_mean
from llmens.importers.hub import HUB, download, parse_address
from llmens.importers.nearby_statistics import LEVELS_ABOVE, named_statistics

_AGENT_SUFFIXES = (".zip", ".cleanrl_model", ".safetensors", ".onnx", ".pt", ".pth")
_MAX_NAME = 60
_CONFIG = "config.yml"
_ARGUMENTS = "args.yml"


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
    data: tuple[Path, ...] = ()
    """The files that hold an ONNX graph's weights."""

    def listed(self) -> list[Path]:
        return [path for path in (self.agent, self.config, self.arguments, self.statistics, *self.data) if path]


def find_files(member: FileMember, root: Path) -> AgentFiles:
    """Find an agent's file, and its companions near it, or where the setting `statistics` says."""
    path = _locate(member.file, root)
    files = zip_files(path) if is_zip(path) else AgentFiles(path, data=tuple(filter(Path.is_file, _data_files(path))))
    if member.statistics is None:
        return files
    return files._replace(statistics=None if member.statistics == "none" else _locate(member.statistics, root))


def member_files(member: FileMember, root: Path) -> list[Path]:
    """List the agent's file, and then its companions."""
    return find_files(member, root).listed()


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name the agent's file in it, or in a pool write `folder:` for `file:`.")
    if not path.is_file():
        if missing := [folder for folder in path.parents if not folder.exists()]:
            raise UserError(f"{path}: no such file. Check the path, or fill {missing[-1]}, which is missing.")
        beside = sorted(other.name for other in path.parent.glob("*") if other.suffix in _AGENT_SUFFIXES)
        raise UserError(f"{path}: no such file. {did_you_mean(path.name, beside) if beside else 'Check the path.'}")


def _locate(source: str, root: Path) -> Path:
    path = (
        download(source, _AGENT_SUFFIXES, _companion_patterns)
        if source.startswith(HUB)
        else root / Path(source).expanduser()
    )
    _require_file(path)
    return path


def stem_of(path: Path) -> str:
    """Drop a known suffix only. Stable-Baselines3 adds no `.zip` to a name with a dot in it, such as `a_lr0.001`."""
    return path.stem if path.suffix.lower() in _AGENT_SUFFIXES else path.name


def _data_files(path: Path) -> list[Path]:
    if path.suffix.lower() != ".onnx":
        return []
    from llmens.agents.onnx_model import data_files  # only those who have such a file wait for the import

    return data_files(path)


def _companion_patterns(path: Path) -> list[str]:
    if not is_zip(path):
        return [glob.escape(data.name) for data in _data_files(path)]
    folders = ["../" * level for level in range(1 + LEVELS_ABOVE)]
    statistics = [f"{folder}*{word}*.pkl" for folder in folders for word in ("[Nn]orm", "[Ss]tat", "[Ee]nv")]
    return [f"*{_CONFIG}", f"*{_ARGUMENTS}", *statistics]


def zip_files(path: Path) -> AgentFiles:
    """Find a Stable-Baselines3 zip's settings, and the statistics that are named for it, if just one file is."""
    zoo = _zoo_subfolder(path)
    folders = [path.parent / stem_of(path), *zoo, path.parent]
    config = next(filter(Path.is_file, (folder / _CONFIG for folder in folders)), None)
    arguments = config.with_name(_ARGUMENTS) if config and config.with_name(_ARGUMENTS).is_file() else None
    named = named_statistics(path, zoo[0].name if zoo else "")
    return AgentFiles(path, config, arguments, named[0] if len(named) == 1 else None)


def _zoo_subfolder(path: Path) -> list[Path]:
    """Find the subfolder, named after the environment, in which the RL Zoo keeps the companions of a run's zips."""
    folders = [config.parent for config in path.parent.glob(f"*/{_CONFIG}")]
    if len(folders) != 1 or re.fullmatch(r"best_model|rl_model_\d+_steps", stem_of(path)):
        return folders if len(folders) == 1 else []
    name = folders[0].name
    is_run_folder = path.absolute().parent.name.startswith(f"{name}_")
    is_another_agents = Path(f"{folders[0]}.zip").exists() or any(folders[0].glob("*.zip"))
    return folders if is_run_folder or (re.fullmatch(r".+-v\d+", name) and not is_another_agents) else []


def is_zip(path: Path) -> bool:
    """Go by the suffix, or by the content where there is none, as after `save("a_lr0.001")`."""
    return path.suffix.lower() == ".zip" or (path.suffix.lower() not in _AGENT_SUFFIXES and is_sb3_zip(path))


def is_sb3_zip(path: Path) -> bool:
    """Recognise a zip of Stable-Baselines3 or its kin by the entry `data`, which they all write first."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "data" in archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        return False


def member_names(sources: Sequence[str]) -> list[str]:
    """Name each agent after its file's stem or, where stems are alike, after what tells the paths apart."""
    paths = [_parts(source) for source in sources]
    for index, parts in enumerate(paths):
        if parts in paths[:index]:
            raise UserError(f"{sources[index]} is given twice. Name each agent once.")
    stems = [
        parts[-1] if source.startswith(HUB) and len(parts) == 3 else Path(parts[-1]).stem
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
    """Split a path. An address on the hub has the scheme, the owner and the repository, and then its file's path."""
    if not source.startswith(HUB):
        return Path(os.path.normpath(Path(source).absolute())).parts
    address = parse_address(source)
    owner, repository = address.id.split("/")
    return HUB, owner, "@".join(filter(None, [repository, address.revision])), *Path(address.path_in_repo).parts


def _distinguishing_part(parts: tuple[str, ...], alike: list[tuple[str, ...]]) -> str:
    """Return the part nearest the file in which all the paths differ, or else join every part in which any do."""
    levels = range(1, len(parts) + 1)
    variety = {level: len({other[-level:][0] for other in alike}) for level in levels}
    telling = [level for level in levels if variety[level] == len(alike)][:1]
    return "-".join(parts[-level] for level in telling or reversed(levels) if variety[level] > 1)
