"""`export`: one evaluated method, with only what it needs to play."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from llmens.config.members import FunctionMember
from llmens.config.plans import EvaluatePlan
from llmens.ensemble.exported import GATE, LABELLER, MANIFEST, ExportedMember, Manifest, member_path
from llmens.ensemble.recipe import consulted
from llmens.envs.make import env_info
from llmens.errors import UserError
from llmens.files import read_arrays, read_json
from llmens.situations.stored import load_labeller
from llmens.stages.evaluate import evaluated_recipe
from llmens.stages.label import labeller_path
from llmens.stages.play import learnt_path
from llmens.stages.provenance import as_evaluated
from llmens.stages.situations import stored_situations
from llmens.stages.train import agent_path
from llmens.workspace import Workspace


def export_method(plan: EvaluatePlan, workspace: Workspace, method: str, folder: Path) -> None:
    """The pool of the first repeat. An earlier export is replaced; any other folder with content is refused."""
    plan = as_evaluated(workspace, plan)
    recipe = evaluated_recipe(plan, workspace, method).simplest()
    if recipe.rule not in ("fixed", "table", "online", "gate"):
        raise UserError(f"{method} is a reference for comparison, and cannot be deployed. Export `selected`.")
    if recipe.rule == "gate":  # its labels only explain it, and might need RAM or rendering
        recipe = recipe.model_copy(update={"labeller": None})
    if (folder / MANIFEST).exists():
        read_json(folder / MANIFEST, "ensemble")  # refuses another program's file of that name
    elif folder.is_file() or set(folder.glob("*")) - set(folder.glob(".partial*")):
        raise UserError(f"{folder} exists and is not an exported ensemble. Name a new or empty folder.")
    needed = consulted(recipe.actors, (one.name for one in plan.members))
    members = [one for one in plan.members if one.name in needed]
    live = recipe.labeller == "llm"
    manifest = Manifest(
        method=method,
        recipe=recipe,
        members=[
            ExportedMember(**dict(one)) if isinstance(one, FunctionMember) else ExportedMember(name=one.name)
            for one in members
        ],
        member_temperatures=plan.evaluate.member_temperatures,
        env=plan.env,
        env_info=env_info(plan.env),
        max_steps=plan.evaluate.max_steps,
        description=(plan.description or "") if live else "",
        situations=stored_situations(workspace.finished(plan.study, "situations"), "llm")[0] if live else [],
    )
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".partial") as scratch:
        draft = Path(scratch)
        (draft / "agents").mkdir()
        for member in manifest.members:
            if member.function is None:
                trained = agent_path(workspace.finished(plan.study, "train"), 0, member.name)
                read_arrays(trained, "agent")  # damage is found now, not where the export is deployed
                shutil.copyfile(trained, member_path(draft, member.name))
        if recipe.labeller and not live:
            labeller = labeller_path(workspace.finished(plan.study, "label"), recipe.labeller)
            load_labeller(recipe.labeller, labeller)
            shutil.copyfile(labeller, draft / LABELLER)
        if recipe.rule == "gate":
            gate = learnt_path(workspace.finished(plan.study, "evaluate"), recipe)
            read_arrays(gate, "gate")
            shutil.copyfile(gate, draft / GATE)
        manifest.save(draft)
        (folder / MANIFEST).unlink(missing_ok=True)  # so that a mix of two exports can never be loaded
        (folder / LABELLER).unlink(missing_ok=True)
        (folder / GATE).unlink(missing_ok=True)
        shutil.rmtree(folder / "agents", ignore_errors=True)
        for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST):
            path.rename(folder / path.name)
