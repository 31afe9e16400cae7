"""From a pool's entries to its named members."""

import itertools
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.errors import UserError, did_you_mean, error_prefix
from llmens.core.settings import MAX_NAME_BYTES, Name, OneOrMore, Settings, Whole, parse
from llmens.envs.config import Kwargs
from llmens.importers.folders import find_agents, names_in_folder
from llmens.importers.sources import member_names
from llmens.training.settings import LEARNERS, TrainedMember

MAX_POOL = 1000


Member = TrainedMember | FileMember | FunctionMember


class _Variants(Settings):
    """The keys of a learner's entry that are not the learner's own settings."""

    name: Name | None = None
    seeds: OneOrMore[Whole] = [0]
    grid: dict[str, OneOrMore[JsonValue]] = {}
    env_kwargs: Kwargs | None = None


class _Folder(Settings):
    """The keys of a folder's entry that are not settings of its files."""

    folder: str
    name: Name | None = None
    """The start of its members' names."""


class _Controller(Settings):
    controller: str
    name: Name = "_"


def expand_pool(entries: list[Any], source: str, key: str, root: Path = Path()) -> list[Member]:
    """Return a pool's members. The folders that it names are looked for from `root`."""
    members: list[Member] = []
    folders = [str(entry["folder"]) for entry in entries if _is_folder(entry)]
    prefixes = iter(member_names([str(root / folder) for folder in folders]) if len(entries) > 1 else [""])
    for index, entry in enumerate(entries):
        if _is_folder(entry):
            members += _expand_folder(entry, next(prefixes), root, source, f"{key}.{index}")
        else:
            members += _expand_entry(entry, source, f"{key}.{index}")
        _check_size(len(members), source, key)
    # A file or function that was given no name has "_", and is now named so as to differ from the others.
    files = [member.file for member in members if isinstance(member, FileMember) and member.name == "_"]
    functions = Counter(one.function.rpartition(":")[2] for one in members if isinstance(one, FunctionMember))
    file_names = iter(member_names(files) if files else [])
    for index, member in enumerate(members):
        if member.name == "_" and not isinstance(member, TrainedMember):
            name = next(file_names) if isinstance(member, FileMember) else _function_name(member, functions)
            members[index] = member.model_copy(update={"name": name})
    [(name, count)] = Counter(member.name.casefold() for member in members).most_common(1)
    if count > 1:
        raise UserError(f'{source}: {key}: {count} members are called "{name}". Give each its own `name` or seeds.')
    return members


def _is_folder(entry: Any) -> bool:
    return isinstance(entry, dict) and "folder" in entry


def _expand_folder(given: dict[str, Any], prefix: str, root: Path, source: str, key: str) -> list[Member]:
    """Return a member for each agent below a folder, with the entry's other keys as its settings."""
    if "file" in given:
        raise UserError(f"{source}: {key}: a member has the key `file` or `folder`, not both. Make it two entries.")
    entry = parse(_Folder, {name: given[name] for name in _Folder.model_fields if name in given}, source, key)
    settings = {name: value for name, value in given.items() if name not in _Folder.model_fields}
    template = parse(FileMember, {"file": entry.folder, "optional": True, "screen": True} | settings, source, key)
    with error_prefix(f"{source}: {key}.folder"):
        paths = find_agents(root / Path(entry.folder).expanduser())
    return [
        template.model_copy(update={"file": (Path(entry.folder) / path).as_posix(), "name": name})
        for path, name in zip(paths, names_in_folder(paths, entry.name or prefix), strict=True)
    ]


def _function_name(member: FunctionMember, names: Counter[str]) -> str:
    name = member.function.rpartition(":")[2]
    name = "".join((name if names[name] == 1 else member.function.replace(":", ".")).split())
    return name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


def _expand_entry(entry: Any, source: str, key: str) -> list[Member]:
    given = entry if isinstance(entry, dict) else {}
    if "controller" in given:
        entry = parse(_Controller, given, source, key)
        if not (member := FileMember(file=entry.controller, name=entry.name)).is_controller:
            raise UserError(f"{source}: {key}.controller: name a file that ends in .yaml, not {entry.controller}.")
        return [member]
    if "file" in given:
        return [parse(FileMember, given, source, key)]
    if "function" in given:
        return [parse(FunctionMember, given, source, key)]
    if "learner" not in given:
        keys = "`learner`, `file`, `folder`, `function` and `controller`"
        raise UserError(f"{source}: {key}: a member needs one of the keys {keys}.")
    learner = str(given["learner"])
    if learner not in LEARNERS:
        raise UserError(f'{source}: {key}.learner: no learner "{learner}". {did_you_mean(learner, LEARNERS)}')
    own = {name: value for name, value in given.items() if name not in _Variants.model_fields}
    known = [*LEARNERS[learner].model_fields, *_Variants.model_fields]
    if unknown := [str(name) for name in own if name not in known]:
        raise UserError(f"{source}: {key}.{unknown[0]}: unknown key. {did_you_mean(unknown[0], known)}")
    variants = parse(_Variants, {name: given[name] for name in given if name not in own}, source, key)
    _check_size(len(variants.seeds) * math.prod(map(len, variants.grid.values())), source, key)
    members: list[Member] = []
    for values in itertools.product(*variants.grid.values()):
        point = dict(zip(variants.grid, values, strict=True))
        env_kwargs = variants.env_kwargs
        varied: Kwargs = {}
        if "env_kwargs" in point:
            varied = parse(_Variants, {"env_kwargs": point.pop("env_kwargs")}, source, f"{key}.grid").env_kwargs or {}
            env_kwargs = (env_kwargs or {}) | varied
        settings: Any = parse(LEARNERS[learner], own | point, source, key)
        parts = [f"{_name_part(name)}={_name_part(value)}" for name, value in (*point.items(), *varied.items())]
        stem = "_".join([variants.name or learner, *parts])
        members += [
            TrainedMember(name=f"{stem}_s{seed}", settings=settings, seed=seed, env_kwargs=env_kwargs)
            for seed in variants.seeds
        ]
    return members


def _name_part(value: JsonValue) -> str:
    """Write a grid's key or value as part of a member's name. `[1, 2]` becomes `1x2`."""
    return "x".join(re.findall(r"[A-Za-z0-9_.-]+", str(value).lower()))


def _check_size(size: int, source: str, key: str) -> None:
    if size > MAX_POOL:
        raise UserError(f"{source}: {key}: {size:,} members are more than the limit of {MAX_POOL:,}.")
