"""`export`: one evaluated method, with only what it needs to play."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.errors import UserError
from llmens.core.files import (
    CONTENTS,
    DamagedFileError,
    files_below,
    is_untouched,
    list_contents,
    read_contents,
    read_json,
)
from llmens.envs.config import EnvInfo
from llmens.methods.jobs import weights_path
from llmens.methods.weight_average import WeightAverageSpec, save_average
from llmens.policies.policy import consulted
from llmens.study.evaluate import evaluated_spec
from llmens.study.exported import LABELLER, MANIFEST, ExportedMember, Manifest, member_file
from llmens.study.provenance import as_evaluated, identity
from llmens.study.situations import stored_situations
from llmens.study.workspace import Workspace, agent_path, labeller_path

_SCRATCH = ".partial"


def export_method(study: str, workspace: Workspace, method: str, folder: Path) -> None:
    """Export a method of the first repeat. An earlier export is replaced, and the user's files beside it stay."""
    plan = as_evaluated(workspace, study)
    evaluated = evaluated_spec(workspace, study, method)
    spec = evaluated.for_export()
    if not spec.deployable:
        raise UserError(f"{method} is a reference for comparison, and cannot be deployed. Export `selected`.")
    earlier = earlier_export(folder)
    needed = consulted(spec.actors, (one.name for one in plan.members))
    members = [one for one in plan.members if one.name in needed]
    if isinstance(evaluated, WeightAverageSpec):
        members = [FileMember(file="", name=spec.actors[0].name)]
    live, train = spec.calls_llm, workspace.finished(study, "train")
    manifest = Manifest(
        method=method,
        recipe=spec,
        members=[
            ExportedMember(**dict(one)) if isinstance(one, FunctionMember) else ExportedMember(name=one.name)
            for one in members
        ],
        member_temperatures=plan.evaluate.member_temperatures,
        env=plan.env,
        env_info=EnvInfo.model_validate(read_json(train / "pool.json", "pool")["env"]),
        max_steps=plan.evaluate.max_steps,
        description=(plan.description or "") if live else "",
        situations=stored_situations(workspace.finished(study, "situations"), "llm")[0] if live else [],
    )
    sources = {member_file(member.name): agent_path(train, 0, member.name) for member in members}
    if spec.labeller_name:
        sources[LABELLER] = labeller_path(workspace.finished(study, "label"), spec.labeller_name)
    if spec.weights_name:
        sources[manifest.weights_file] = weights_path(workspace.finished(study, "evaluate"), spec.weights_name)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
        staging_dir = Path(scratch)
        (staging_dir / "agents").mkdir()
        for name in manifest.files:
            if isinstance(evaluated, WeightAverageSpec):
                save_average([agent_path(train, 0, one) for one in evaluated.members], staging_dir / name)
                continue
            _check_whole(sources[name])
            shutil.copyfile(sources[name], staging_dir / name)
        manifest.save(staging_dir)
        list_contents(staging_dir, earlier={study: identity(workspace, study, "evaluate")})
        _replace(folder, earlier, staging_dir)


def _check_whole(path: Path) -> None:
    """Find a damaged file now, and not where the export is deployed."""
    output = next(folder for folder in path.parents if (folder / "made_from.json").exists())
    if (listed := read_contents(output)) and not is_untouched(output, path.relative_to(output).as_posix(), listed):
        raise DamagedFileError(path, "it is not the file that was written")


def earlier_export(folder: Path) -> list[Path]:
    """Return the files of the export in `folder`. Refuse a folder that holds something else, or an edited export."""
    if (listed := read_contents(folder)) and MANIFEST in listed:
        for name in listed:
            if (folder / name).exists() and not is_untouched(folder, name, listed):
                raise UserError(
                    f"{folder / name} has changed since it was exported, and is left as it is. "
                    "Move it away, or name a new folder."
                )
        return [folder / name for name in (*listed, CONTENTS)]
    if (folder / MANIFEST).exists():  # the list of contents was not copied, or release 0.1 wrote none
        return [folder / name for name in (MANIFEST, *Manifest.load(folder).files)]
    if folder.is_file() or set(folder.glob("*")) - set(folder.glob(f"{_SCRATCH}*")):
        raise UserError(f"{folder} exists and is not an exported ensemble. Name a new or empty folder.")
    return []


def _replace(folder: Path, earlier: list[Path], staging_dir: Path) -> None:
    """The manifest goes first and comes last, so that a mix of two exports can never be loaded."""
    names = sorted(files_below(staging_dir), key=lambda name: (name != CONTENTS, name == MANIFEST))
    for name in names:
        if (folder / name).exists() and folder / name not in earlier:
            raise UserError(
                f"{folder / name} is no part of the earlier export, and the new one needs its name. "
                "Move it away, or name a new folder."
            )
    for path in sorted(earlier, key=lambda path: path.name != MANIFEST):
        if path.name != CONTENTS:
            path.unlink(missing_ok=True)
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (staging_dir / name).replace(folder / name)
