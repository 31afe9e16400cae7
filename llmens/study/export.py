"""`export`: one evaluated method, with only what it needs to play."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from llmens.agents.agent import FunctionMember
from llmens.core.errors import UserError
from llmens.core.files import CONTENTS, files_below, is_untouched, list_contents, read_arrays, read_contents, read_json
from llmens.core.settings import parse
from llmens.envs.config import EnvInfo
from llmens.policies.spec import consulted
from llmens.situations.labellers.registry import load_labeller
from llmens.study.evaluate import evaluated_recipe
from llmens.study.exported import GATE, LABELLER, MANIFEST, ExportedMember, Manifest, member_path
from llmens.study.play import learnt_path
from llmens.study.provenance import as_evaluated, identity
from llmens.study.situations import stored_situations
from llmens.study.workspace import Workspace, agent_path, labeller_path

_SCRATCH = ".partial"


def export_method(study: str, workspace: Workspace, method: str, folder: Path) -> None:
    """The pool of the first repeat. An earlier export is replaced, and the user's files beside it stay."""
    plan = as_evaluated(workspace, study)
    recipe = evaluated_recipe(plan, workspace, method).simplest()
    if recipe.rule not in ("fixed", "table", "online", "gate"):
        raise UserError(f"{method} is a reference for comparison, and cannot be deployed. Export `selected`.")
    if recipe.rule == "gate":  # its labels only explain it, and might need RAM or rendering
        recipe = recipe.model_copy(update={"labeller": None})
    earlier = earlier_export(folder)
    needed = consulted(recipe.actors, (one.name for one in plan.members))
    members = [one for one in plan.members if one.name in needed]
    live, train = recipe.labeller == "llm", workspace.finished(study, "train")
    manifest = Manifest(
        method=method,
        recipe=recipe,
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
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
        staging_dir = Path(scratch)
        (staging_dir / "agents").mkdir()
        for member in manifest.members:
            if member.function is None:
                trained = agent_path(train, 0, member.name)
                read_arrays(trained, "agent")  # damage is found now, not where the export is deployed
                shutil.copyfile(trained, member_path(staging_dir, member.name))
        if recipe.labeller and not live:
            labeller = labeller_path(workspace.finished(study, "label"), recipe.labeller)
            load_labeller(recipe.labeller, labeller)
            shutil.copyfile(labeller, staging_dir / LABELLER)
        if recipe.rule == "gate":
            gate = learnt_path(workspace.finished(study, "evaluate"), recipe)
            read_arrays(gate, "gate")
            shutil.copyfile(gate, staging_dir / GATE)
        manifest.save(staging_dir)
        list_contents(staging_dir, earlier={study: identity(workspace, study, "evaluate")})
        _replace(folder, earlier, staging_dir)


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
        manifest = parse(Manifest, read_json(folder / MANIFEST, "ensemble"), str(folder / MANIFEST))
        files = [member_path(folder, member.name) for member in manifest.members if member.function is None]
        files += [folder / LABELLER] * (manifest.recipe.labeller not in (None, "llm"))
        return [folder / MANIFEST, *files, *[folder / GATE] * (manifest.recipe.rule == "gate")]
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
