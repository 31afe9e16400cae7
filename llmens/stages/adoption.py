"""Agents named on the command line, checked and turned into a pool whose files lie inside a workspace."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from llmens.agents.function_agent import import_function
from llmens.agents.names import member_names
from llmens.agents.readers import read_member
from llmens.agents.sources import member_files
from llmens.config.members import MAX_POOL, FileMember
from llmens.envs.make import env_info
from llmens.envs.spec import EnvSpec
from llmens.errors import UserError
from llmens.stages.user_files import module_files

_INPUTS = Path("data", "inputs")


class Adopted(NamedTuple):
    entries: list[dict[str, str]]
    files: list[tuple[Path, Path]]
    """To be copied, each to its path within the workspace."""


def adopt_agents(env_id: str, kwargs: dict[str, Any], sources: Sequence[str]) -> Adopted:
    if len(sources) > MAX_POOL:
        raise UserError(f"{len(sources):,} agents are more than the limit of {MAX_POOL:,}.")
    env = EnvSpec(id=env_id, kwargs=kwargs)
    env_info(env)
    functions = [one for one in sources if re.fullmatch(r"[\w.]+:[\w.]+", one) and not Path(one).exists()]
    paths = [source for source in sources if source not in functions]
    adopted = Adopted([], [])
    for name, source in zip(member_names(paths), paths, strict=True):
        main, *companions = member_files(FileMember(file=source), Path())
        read_member(FileMember(file=source), Path(), env)
        folder = _INPUTS / "agents" / name
        adopted.files.extend((path, folder / path.relative_to(main.parent)) for path in (main, *companions))
        adopted.entries.append({"name": name, "file": (folder / main.name).as_posix()})
    for function in functions:
        import_function(function)
        adopted.entries.append({"function": function})
    for reference in (env_id, *functions):
        top = reference.partition(":")[0].partition(".")[0]
        own = [
            path
            for path in module_files(reference)
            if path.is_relative_to(Path.cwd() / top) or path.parent == Path.cwd()
        ]
        adopted.files.extend((path, _INPUTS / path.relative_to(Path.cwd())) for path in own)
    return adopted
