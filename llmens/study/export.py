"""`export`: one evaluated method, with only what it needs to play."""

import shutil
import statistics
import timeit
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from llmens.agents.agent import FileMember, FunctionMember
from llmens.agents.checkpoint import Checkpoint
from llmens.agents.onnx_agent import open_session
from llmens.agents.pool import Pool
from llmens.config.plans import EvaluatePlan
from llmens.core.errors import UserError
from llmens.core.files import DamagedFileError, is_untouched, read_contents, read_json
from llmens.envs.config import EnvInfo
from llmens.logs.parquet import read_table
from llmens.methods.choices import Choices
from llmens.methods.distilled import NAME as DISTILLED
from llmens.methods.distilled import SKIPPED
from llmens.methods.jobs import weights_path
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.methods.weight_average import WeightAverageSpec, save_average
from llmens.policies.export_folder import LABELLER, ExportedMember, Manifest, Origin, Score, member_file
from llmens.policies.onnx_export import Candidate, export_onnx
from llmens.policies.onnx_policy import write_policy
from llmens.policies.policy import Policy, consulted
from llmens.policies.saving import write_export
from llmens.policies.spec import Resources
from llmens.study.copies import as_given
from llmens.study.evaluate import evaluated_spec
from llmens.study.provenance import as_evaluated, identity
from llmens.study.run_context import RunContext
from llmens.study.situations import stored_situations
from llmens.study.workspace import Workspace, agent_path, choices_path, labeller_path
from llmens.training.settings import TrainedMember


def export_method(study: str, workspace: Workspace, method: str, folder: Path) -> None:
    """Export a method of the first repeat. An earlier export is replaced, and the user's files beside it stay."""
    evaluated, manifest = evaluated_spec(workspace, study, method), _manifest(workspace, study, method)
    spec, train, learnt = manifest.recipe, workspace.finished(study, "train"), workspace.finished(study, "evaluate")
    files = {one.name: agent_path(train, 0, one.name) for one in manifest.members if one.function is None}
    if isinstance(evaluated, LearntNetworkSpec):
        files = dict.fromkeys(files, weights_path(learnt, evaluated.weights))
    elif isinstance(evaluated, WeightAverageSpec):
        files = dict.fromkeys(files, agent_path(train, 0, evaluated.members[0]))
    sources = {member_file(name): file for name, file in files.items()}
    if spec.labeller_name:
        sources[LABELLER] = labeller_path(workspace.finished(study, "label"), spec.labeller_name)
    if spec.weights_name:
        sources[manifest.weights_file] = weights_path(learnt, spec.weights_name)
    writers = {name: partial(_copy_whole, source) for name, source in sources.items()}
    if isinstance(evaluated, WeightAverageSpec):
        averaged = [agent_path(train, 0, one) for one in evaluated.members]
        writers = dict.fromkeys(writers, partial(save_average, averaged))
    views = {name: Checkpoint.load(file).traits.view for name, file in files.items()}
    write_export(folder, manifest, writers, views, earlier={study: identity(workspace, study, "evaluate")})


def export_method_as_onnx(study: str, workspace: Workspace, method: str, folder: Path) -> str:
    """Write a method of the first repeat as `policy.onnx`, or else its distilled network. Return what was done."""
    plan, evaluated = as_evaluated(workspace, study), evaluated_spec(workspace, study, method)
    choices = _choices(workspace, study)
    is_selected = evaluated.key == choices.recipes["selected"].key
    cure = f"Export `selected`, which has a network distilled from it, or use `--format llmens` for {method}."
    if is_selected or DISTILLED not in choices.recipes:
        cure = (
            f"The selected policy can be distilled into one network: add `{DISTILLED}` to evaluate.methods in "
            f'params.yaml, as in ["*", {DISTILLED}], run `llmens evaluate {study}`, and export `selected`.'
        )
    if skipped := [notice for notice in choices.notices if notice.startswith(SKIPPED)]:
        cure = f"{skipped[0]} Use `--format llmens`."
    with ExitStack() as open_models:

        def build() -> Policy:
            resources = RunContext(workspace, plan, 0, plan.evaluate.max_steps, None).resources("cpu", open_models)
            return (evaluated.for_export() if evaluated.switches else evaluated.simplest()).build(resources)

        wanted = Candidate(_manifest(workspace, study, method), build)
        distilled = distilled_candidate(workspace, study) if is_selected else None
        return export_onnx(folder, wanted, distilled, plan.env, cure).text


def distilled_candidate(workspace: Workspace, study: str) -> Candidate | None:
    """Load the distilled network of the first repeat, if there is one. It needs none of the members."""
    if (spec := _choices(workspace, study).recipes.get(DISTILLED)) is None:
        return None
    manifest, learnt = _manifest(workspace, study, DISTILLED), workspace.finished(study, "evaluate")
    policy = spec.build(Resources(Pool({}, manifest.env_info), weights=partial(weights_path, learnt)))
    return Candidate(manifest, lambda: policy)


def distilled_microseconds(workspace: Workspace, study: str) -> float | None:
    """Time one action of the distilled network's ONNX file. The time differs from run to run, so no stage stores it."""
    if (distilled := distilled_candidate(workspace, study)) is None:
        return None
    model, inputs = write_policy(distilled.build())
    feeds = {"observation": np.zeros([1, *inputs.shape], inputs.dtype)}
    feeds |= {"action_masks": np.ones((1, inputs.env.actions), bool)} if inputs.env.masked else {}
    return 1e6 * statistics.median(timeit.repeat(partial(open_session(model).run, None, feeds), number=1, repeat=200))


def _choices(workspace: Workspace, study: str) -> Choices:
    return Choices.load(choices_path(workspace.finished(study, "evaluate"), 0))


def _manifest(workspace: Workspace, study: str, method: str) -> Manifest:
    plan, evaluated = as_evaluated(workspace, study), evaluated_spec(workspace, study, method)
    spec = evaluated.for_export()
    if not spec.deployable:
        raise UserError(f"{method} is a reference for comparison, and cannot be deployed. Export `selected`.")
    needed = consulted(spec.actors, (one.name for one in plan.members))
    members = [one for one in plan.members if one.name in needed]
    if isinstance(evaluated, WeightAverageSpec | LearntNetworkSpec):
        members = [FileMember(file="", name=spec.actors[0].name)]
    live, train = spec.calls_llm, workspace.finished(study, "train")
    return Manifest(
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
        origin=_origin(workspace, plan, method),
    )


def _origin(workspace: Workspace, plan: EvaluatePlan, method: str) -> Origin:
    columns = ["phase", "repeat", "method", "episode", "score"]
    episodes = read_table(workspace.finished(plan.study, "evaluate"), "episodes", columns).to_pandas()
    tested = episodes.query("phase == 'test' and repeat == 0").sort_values("episode")
    own, best = (Score.of(list(tested["score"][tested["method"] == one]), plan.seed) for one in (method, "best_single"))
    made_of = evaluated_spec(workspace, plan.study, "selected" if method == DISTILLED else method)
    needed, given = made_of.simplest().needs([one.name for one in plan.members]), as_given(workspace)

    def source(member: TrainedMember | FileMember | FunctionMember) -> str:
        if isinstance(member, TrainedMember):
            return f"trained here by {member.settings.learner} for {member.settings.steps:,} steps"
        return given(member.file) if isinstance(member, FileMember) else member.function

    sources = {one.name: source(one) for one in plan.members if one.name in needed}
    return Origin(seed=plan.seed, score=own, best_single=best, sources=sources)


def _copy_whole(path: Path, copy: Path) -> None:
    """Find a damaged file now, and not where the export is deployed."""
    output = next(folder for folder in path.parents if (folder / "made_from.json").exists())
    if (listed := read_contents(output)) and not is_untouched(output, path.relative_to(output).as_posix(), listed):
        raise DamagedFileError(path, "it is not the file that was written")
    shutil.copyfile(path, copy)
