"""Making a workspace from existing agents, whose files are checked and copied into it."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.errors import UserError
from llmens.core.files import digest, write_text
from llmens.core.typed_files import dump_yaml, read_text, read_yaml
from llmens.core.user_code import is_users
from llmens.envs.config import EnvConfig
from llmens.envs.make import env_info, is_factory
from llmens.export.folder import MANIFEST, earlier_export
from llmens.importers.formats import read_member
from llmens.importers.sources import find_files, member_files, member_names
from llmens.situations.labellers.user import is_reference
from llmens.situations.rules_file import read_controller
from llmens.workspace.copies import update_copies
from llmens.workspace.label_planning import study_variables
from llmens.workspace.members import MAX_POOL
from llmens.workspace.params import Study, resolve
from llmens.workspace.paths import Workspace
from llmens.workspace.provenance import check_export_is_current
from llmens.workspace.user_files import env_files, function_files

_INPUTS = Path("data", "inputs")
_MANY_FILES = 12
"""More files than this, as a shell's glob gives, are treated like the checkpoints of a folder."""
_COMMAND = "llmens ensemble"


def study_name(env: EnvConfig, out: Path | None = None) -> str:
    """Name a study after the environment that is made. In `out`, one that is named after its factory keeps that."""
    made = env_info(env).name.removeprefix("Wrapped") if is_factory(env.id) else env.id
    by_id, by_env = (
        re.sub(r"[^a-z0-9_]+", "-", re.sub(r"^.*[:/]|-v\d+$", "", name).lower()).strip("-")[:64] or "study"
        for name in (env.id, made)
    )
    return by_id if out and (Workspace(out).studies / by_id).exists() else by_env


def ensemble_params(entries: list[dict[str, Any]], env: EnvConfig, out: Path | None = None) -> tuple[str, Any]:
    """Return the name of a study of these agents, and the content of a `params.yaml` in `out` that holds it."""
    study = study_name(env, out)
    wrappers = {"wrappers": env.wrappers} if env.wrappers else {}
    conditions = {"conditions": {one.name: one.kwargs for one in env.conditions}} if env.conditions else {}
    return study, {
        "seed": 0,
        "studies": {study: {"env": env.id, "env_kwargs": env.kwargs, **conditions, **wrappers, "pool": "agents"}},
        "pools": {"agents": entries},
        "labellers": ["rules", "tree", "cluster"],
    }


def prepare_workspace(
    folder: Path,
    study: str,
    content: Any,
    create: Callable[[Path, str], object],
    author: str = _COMMAND,
    scratch: Path | None = None,
) -> Workspace:
    """Make `folder` a workspace with these parameters and copies of their agents, or bring it up to date.

    `create` is given the folder and the text of `params.yaml`, if the folder is no workspace yet. `author` is
    `llmens ensemble`, which never changes the settings of a finished study, or `llmens.fit`, which may replace those
    that it wrote. The files in `scratch` were written from objects, so the report does not show their paths.
    """
    workspace = Workspace(folder.resolve())
    entries = [entry for entry in content["pools"]["agents"] if "file" in entry or "folder" in entry]
    typed_paths = [entry.get("file") or entry["folder"] for entry in entries]
    as_given = resolve(content).study(study)
    for env in as_given.envs:
        env_info(env)
    used_here, originals = _used_here(as_given), _import_agents(as_given, content["pools"]["agents"], workspace)
    earlier_export(workspace.export)  # refuses now what the export would refuse after the run
    if not workspace.params.is_file():
        create(folder, _signed(dump_yaml(content), author))
    with workspace.locked():
        if read_yaml(workspace.params) != content:
            typed = read_text(workspace.params)
            finished = {output.parent.name for output in workspace.studies.glob("*/evaluate")}
            replaceable = set() if author == _COMMAND else {study}
            if typed != _signed(typed.partition("\n")[2], author) or finished - replaceable:
                raise UserError(
                    f"{folder} is a workspace with other settings. Name a new folder, or edit its params.yaml "
                    f"and run `llmens run` and `llmens export {study} ensemble` there."
                )
            write_text(workspace.params, _signed(dump_yaml(content), author))
        in_workspace = resolve(content, workspace.root).study(study)
        members = [one for one in in_workspace.members if isinstance(one, FileMember)]
        in_place = [path for one in members if one.file not in originals for path in member_files(one, workspace.root)]
        given = {one.get("file") or one["folder"]: path for one, path in zip(entries, typed_paths, strict=True)}
        given |= {name: "" for name, path in given.items() if scratch and Path(path).is_relative_to(scratch)}
        update_copies(workspace, originals, in_place, given, used_here)
        _check_copies(in_workspace, workspace, originals)
    return workspace


def _signed(params: str, author: str) -> str:
    """Prefix the text with its digest. Only a file that still matches it, and so is unedited, may be rewritten."""
    return f"# Written by `{author}` ({digest(params)[:8]}).\n{params}"


def pool_entries(sources: Sequence[str], file_settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Return an entry of `params.yaml` for each file, then for each folder, then for each `module:function`."""
    if len(sources) > MAX_POOL:
        raise UserError(f"{len(sources):,} agents are more than the limit of {MAX_POOL:,}.")
    functions = [one for one in sources if re.fullmatch(r"[\w.]+:[\w.]+", one) and not Path(one).exists()]
    folders = [source for source in sources if Path(source).expanduser().is_dir()]
    paths = [source for source in sources if source not in (*functions, *folders)]
    many = {"optional": True, "screen": True} if len(paths) > _MANY_FILES else {}
    named = zip(member_names(paths), paths, strict=True)
    return [
        *({"name": name, "file": path, **many, **file_settings} for name, path in named),
        *({"folder": folder, **file_settings} for folder in folders),
        *({"function": function} for function in functions),
    ]


def find_export(folder: Path) -> Path | None:
    """Return the folder if it is an export, or its export if it is a workspace of `llmens ensemble`."""
    if (folder / MANIFEST).is_file():
        return folder
    if not (Workspace(folder).export / MANIFEST).is_file():
        return None
    check_export_is_current(Workspace(folder))
    return Workspace(folder).export


def code_references(study: Study) -> list[str]:
    """Return the `module:name` of each function, member's wrapper, labeller and combiner of the user's."""
    functions = [member.function for member in study.members if isinstance(member, FunctionMember)]
    functions += [one for member in study.members if isinstance(member, FileMember) for one in member.references]
    return [*functions, *filter(is_reference, study.settings.labellers), *study.settings.evaluate.combiners.values()]


def _import_agents(study: Study, entries: list[dict[str, Any]], workspace: Workspace) -> dict[str, Path]:
    """Check a study's agents where they lie, and point their `entries` at the workspace.

    Return the originals to copy, each by its path within the workspace. What lies there already is not copied.
    """
    originals: dict[Path, Path] = {}
    members = {member.name: member for member in study.members}
    for entry in entries:
        if "folder" in entry or entry.get("optional"):
            _point_at_originals(entry, workspace)
        elif isinstance(member := members.get(entry.get("name", "")), FileMember):
            if member.is_controller:  # it may read the study's variables, and let members act
                env = env_info(study.env)
                read_controller(find_files(member, Path()).agent, env, study_variables(study, env))
                statistics = None
            else:
                statistics = read_member(member, Path(), study.env).statistics
            originals |= _plan_copies(member, statistics, entry, workspace)
    return {copy.as_posix(): original for copy, original in originals.items()}


def _used_here(study: Study) -> list[str]:
    """Import the user's code. Name its modules, and the environment's data files, that lie in the working folder."""
    files = [path for env in study.envs for path in env_files(Path.cwd(), env)]
    files += [path for reference in code_references(study) for path in function_files(reference)]
    here = [path.relative_to(Path.cwd()) for path in files if is_users(path) and path.is_relative_to(Path.cwd())]
    return sorted({path.parts[0] for path in here})


def _point_at_originals(entry: dict[str, Any], workspace: Workspace) -> None:
    """Let the workspace read many checkpoints where they lie, since copies of them could take gigabytes.

    They must therefore stay in place for a later run, and must not be written to during one.
    """
    for key in entry.keys() & {"folder", "file", "statistics"}:
        if (path := Path(entry[key]).expanduser()).exists():  # unlike an address on the hub, or `statistics: none`
            path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name  # a link keeps its name
            entry[key] = (path.relative_to(workspace.root) if path.is_relative_to(workspace.root) else path).as_posix()


def _check_copies(study: Study, workspace: Workspace, originals: dict[str, Path]) -> None:
    """Refuse a leftover file beside an agent's copy that would be read as its companion."""
    for member in study.members:
        if isinstance(member, FileMember) and member.file in originals:
            for path in member_files(member, workspace.root):
                if path.relative_to(workspace.root).as_posix() not in originals:
                    raise UserError(
                        f"{path} would be read with {member.name}, whose original has no such file. Move it away."
                    )


def _plan_copies(
    member: FileMember, statistics: Path | None, entry: dict[str, Any], workspace: Workspace
) -> dict[Path, Path]:
    """`statistics` are those that it was read with. The entry names them if they lie outside the agent's folder."""
    found = find_files(member, Path())._replace(statistics=statistics)
    files = [Path(os.path.abspath(path)) for path in found.listed()]  # noqa: PTH100  # keeps links' names
    named = {"file": files[0]}
    if statistics and (member.statistics or not statistics.absolute().is_relative_to(found.agent.absolute().parent)):
        named["statistics"] = files[found.listed().index(statistics)]
    if all(path.is_relative_to(workspace.root) for path in files):
        entry.update({key: path.relative_to(workspace.root).as_posix() for key, path in named.items()})
        return {}
    folder, own = _INPUTS / "agents" / member.name, files[0].parent
    copies = {path: folder / (path.relative_to(own) if path.is_relative_to(own) else path.name) for path in files}
    entry.update({key: copies[path].as_posix() for key, path in named.items()})
    return {copy: path for path, copy in copies.items()}
