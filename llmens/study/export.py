"""`export`: one evaluated method, with only what it needs to play."""

import shutil
from functools import partial
from pathlib import Path

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.errors import UserError
from llmens.core.files import DamagedFileError, is_untouched, read_contents, read_json
from llmens.envs.config import EnvInfo
from llmens.methods.jobs import weights_path
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.methods.weight_average import WeightAverageSpec, save_average
from llmens.policies.export_folder import LABELLER, ExportedMember, Manifest, member_file, write_export
from llmens.policies.policy import consulted
from llmens.study.evaluate import evaluated_spec
from llmens.study.provenance import as_evaluated, identity
from llmens.study.situations import stored_situations
from llmens.study.workspace import Workspace, agent_path, labeller_path


def export_method(study: str, workspace: Workspace, method: str, folder: Path) -> None:
    """Export a method of the first repeat. An earlier export is replaced, and the user's files beside it stay."""
    plan = as_evaluated(workspace, study)
    evaluated = evaluated_spec(workspace, study, method)
    spec = evaluated.for_export()
    if not spec.deployable:
        raise UserError(f"{method} is a reference for comparison, and cannot be deployed. Export `selected`.")
    needed = consulted(spec.actors, (one.name for one in plan.members))
    members = [one for one in plan.members if one.name in needed]
    if isinstance(evaluated, WeightAverageSpec | LearntNetworkSpec):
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
    if isinstance(evaluated, LearntNetworkSpec):
        sources = dict.fromkeys(sources, weights_path(workspace.finished(study, "evaluate"), evaluated.weights))
    if spec.labeller_name:
        sources[LABELLER] = labeller_path(workspace.finished(study, "label"), spec.labeller_name)
    if spec.weights_name:
        sources[manifest.weights_file] = weights_path(workspace.finished(study, "evaluate"), spec.weights_name)
    writers = {name: partial(_copy_whole, source) for name, source in sources.items()}
    if isinstance(evaluated, WeightAverageSpec):
        averaged = [agent_path(train, 0, one) for one in evaluated.members]
        writers = dict.fromkeys(writers, partial(save_average, averaged))
    write_export(folder, manifest, writers, earlier={study: identity(workspace, study, "evaluate")})


def _copy_whole(path: Path, copy: Path) -> None:
    """Find a damaged file now, and not where the export is deployed."""
    output = next(folder for folder in path.parents if (folder / "made_from.json").exists())
    if (listed := read_contents(output)) and not is_untouched(output, path.relative_to(output).as_posix(), listed):
        raise DamagedFileError(path, "it is not the file that was written")
    shutil.copyfile(path, copy)
