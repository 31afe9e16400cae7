"""Agents named on the command line, checked and turned into a pool whose files lie inside a workspace."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llmens.agents.agent import FileMember, FunctionMember
from llmens.agents.readers.formats import read_member
from llmens.agents.readers.sources import member_files, member_names
from llmens.config.members import MAX_POOL
from llmens.config.params import Study
from llmens.core.errors import UserError
from llmens.core.user_code import import_function
from llmens.envs.make import env_info
from llmens.study.user_files import argument_files, is_users, module_files
from llmens.study.workspace import Workspace

_INPUTS = Path("data", "inputs")


def pool_entries(sources: Sequence[str], file_settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Return an entry of `params.yaml` for each file, then for each `module:function`."""
    if len(sources) > MAX_POOL:
        raise UserError(f"{len(sources):,} agents are more than the limit of {MAX_POOL:,}.")
    functions = [one for one in sources if re.fullmatch(r"[\w.]+:[\w.]+", one) and not Path(one).exists()]
    paths = [source for source in sources if source not in functions]
    files = [
        {"name": name, "file": path, **file_settings} for name, path in zip(member_names(paths), paths, strict=True)
    ]
    return files + [{"function": function} for function in functions]


def import_agents(study: Study, entries: list[dict[str, Any]], workspace: Workspace) -> dict[str, Path]:
    """Check a study's agents where they lie, and point their `entries` at the workspace.

    Return the originals to copy, each by its path within the workspace. What lies there already is not copied.
    """
    env_info(study.env)
    originals: dict[Path, Path] = {}
    references = [study.env.id]
    members = {member.name: member for member in study.members}
    for entry in entries:
        if isinstance(member := members.get(entry.get("name", "")), FileMember):
            read_member(member, Path(), study.env)
            originals |= _adopt_files(member, entry, workspace)
    for member in study.members:
        if isinstance(member, FunctionMember):
            import_function(member.function)
            references.append(member.function)
    here = Path.cwd()
    if workspace.root != here:
        modules = [path for reference in references for path in module_files(reference) if is_users(path)]
        originals |= {_INPUTS / path.relative_to(here): path for path in modules if path.is_relative_to(here)}
        named = argument_files(Path(), study.env.kwargs)
        originals |= {path: path for path in named if not path.is_absolute() and ".." not in path.parts}
    return {copy.as_posix(): original for copy, original in originals.items()}


def check_copies(study: Study, workspace: Workspace, originals: dict[str, Path]) -> None:
    """Refuse a leftover file beside an agent's copy that would be read as its companion."""
    for member in study.members:
        if isinstance(member, FileMember) and member.file in originals:
            for path in member_files(member, workspace.root):
                if path.relative_to(workspace.root).as_posix() not in originals:
                    raise UserError(
                        f"{path} would be read with {member.name}, whose original has no such file. Move it away."
                    )


def _adopt_files(member: FileMember, entry: dict[str, Any], workspace: Workspace) -> dict[Path, Path]:
    files = [Path(os.path.abspath(path)) for path in member_files(member, Path())]  # noqa: PTH100  # keeps links' names
    named = {"file": files[0]} | ({"statistics": files[-1]} if member.statistics not in (None, "none") else {})
    if all(path.is_relative_to(workspace.root) for path in files):
        entry.update({key: path.relative_to(workspace.root).as_posix() for key, path in named.items()})
        return {}
    folder, own = _INPUTS / "agents" / member.name, files[0].parent
    copies = {path: folder / (path.relative_to(own) if path.is_relative_to(own) else path.name) for path in files}
    entry.update({key: copies[path].as_posix() for key, path in named.items()})
    return {copy: path for path, copy in copies.items()}
