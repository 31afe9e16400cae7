"""`export`: one method of a study's first repeat, with only what it needs to play."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import numpy as np

from llmens.agents.agent import FileMember, FunctionMember
from llmens.agents.checkpoint import Checkpoint
from llmens.core.errors import UserError
from llmens.core.files import DamagedFileError, is_untouched, read_contents, read_json
from llmens.core.objective import RETURN, Measures
from llmens.envs.config import EnvInfo, rebuild
from llmens.envs.step_count import OutOfStepsError, counting_steps
from llmens.experience.collector import weights_path
from llmens.experience.measures import scored_episodes
from llmens.experience.parquet import read_table, write_table
from llmens.experience.snapshots import stored_situations
from llmens.experience.store import Experience, StoredState, read_episodes
from llmens.export.folder import LABELLER, ExportedMember, Manifest, Origin, Score
from llmens.export.loading import stored_resources
from llmens.export.onnx_actors import NotExactError
from llmens.export.onnx_check import Recording
from llmens.export.onnx_export import Candidate, export_onnx
from llmens.export.python_controller import export_python
from llmens.export.saving import write_export
from llmens.methods.choices import Choices
from llmens.methods.distilled.method import NAME as DISTILLED
from llmens.methods.distilled.method import SKIPPED
from llmens.methods.trained_longer import LearntNetworkSpec
from llmens.methods.weight_average import WeightAverageSpec, average
from llmens.policies.policy import Policy, consulted
from llmens.report.comparison import PairedScores
from llmens.stages.evaluate import evaluated_spec
from llmens.training.settings import TrainedMember
from llmens.workspace.copies import as_given
from llmens.workspace.paths import Workspace, agent_path, choices_path, labeller_path
from llmens.workspace.plans import EvaluatePlan
from llmens.workspace.provenance import as_evaluated, identity


def default_method(workspace: Workspace, study: str) -> str:
    """Return the method that a study exports unless another is named."""
    episodes = scored_episodes(workspace.finished(study, "evaluate"), as_evaluated(workspace, study).objective)
    return PairedScores(episodes[(episodes["phase"] == "test") & ~episodes["method"].str.contains("/")]).method_to_use


def export_method(study: str, workspace: Workspace, method: str | None, folder: Path) -> None:
    """Export a method, or the default one. An earlier export is replaced, and the user's files beside it stay."""
    method = method or default_method(workspace, study)
    evaluated, manifest = evaluated_spec(workspace, study, method), _manifest(workspace, study, method)
    spec, train, learnt = manifest.recipe, workspace.finished(study, "train"), workspace.finished(study, "evaluate")

    def checkpoint(name: str) -> Checkpoint:
        if isinstance(evaluated, WeightAverageSpec):
            return average([Checkpoint.load(_whole(agent_path(train, 0, one))) for one in evaluated.members])
        if isinstance(evaluated, LearntNetworkSpec):
            return Checkpoint.load(_whole(weights_path(learnt, evaluated.weights)))
        return Checkpoint.load(_whole(agent_path(train, 0, name)))

    sources = {manifest.weights_file: weights_path(learnt, spec.weights_name)} if spec.weights_name else {}
    if spec.labeller_name and not spec.calls_llm:
        sources[LABELLER] = labeller_path(workspace.finished(study, "label"), spec.labeller_name)
    copies = {name: partial(shutil.copyfile, _whole(source)) for name, source in sources.items()}
    checkpoints = {one.name: checkpoint(one.name) for one in manifest.members if one.function is None}
    write_export(folder, manifest, checkpoints, copies, earlier={study: identity(workspace, study, "evaluate")})


def export_method_as_onnx(
    study: str,
    workspace: Workspace,
    method: str | None,
    folder: Path,
    file_format: str = "onnx",
) -> str:
    """Write a method as `policy.onnx`, or else its distilled network. Return what was done."""
    method = method or default_method(workspace, study)
    distilled, cure = distilled_candidate(workspace, study, method), _onnx_cure(workspace, study, method)
    build, env = partial(_as_exported, workspace, study, method), as_evaluated(workspace, study).env
    wanted = Candidate(_manifest(workspace, study, method), build, recordings(workspace, study, method))
    with export_budget(workspace, study):
        return export_onnx(folder, file_format, wanted, distilled, env, cure).text


def export_method_as_python(study: str, workspace: Workspace, method: str | None, folder: Path) -> str:
    manifest = _manifest(workspace, study, method or default_method(workspace, study))
    return export_python(folder, manifest, as_evaluated(workspace, study).controllers)


def _onnx_cure(workspace: Workspace, study: str, method: str) -> str:
    """Say how to export a method that no ONNX file can hold. Only the selected policy is ever distilled."""
    cure = f"Use `--format llmens`, which holds {method} itself."
    if not _is_selected(workspace, study, method):
        return cure
    if skipped := [notice for notice in _choices(workspace, study).notices if notice.startswith(SKIPPED)]:
        return f"{skipped[0]} {cure}"
    return (
        f"{cure} Or distil it into one network: add `{DISTILLED}` to evaluate.methods in params.yaml, run "
        f"`llmens evaluate {study}`, and export it again."
    )


def _is_selected(workspace: Workspace, study: str, method: str) -> bool:
    return evaluated_spec(workspace, study, method).key == _choices(workspace, study).recipes["selected"].key


@contextmanager
def export_budget(workspace: Workspace, study: str) -> Iterator[None]:
    """Allow the check of an exported file what a given budget has left, and log the steps that it plays."""
    log, budget = workspace.export_steps(study), as_evaluated(workspace, study).budget
    logs = [*workspace.studies.glob(f"{study}/*"), log]
    rows = [row for one in logs for row in read_table(one, "spending").to_pylist()]
    with counting_steps(budget and max(budget - sum(row["steps"] for row in rows if row["repeat"] == 0), 0)) as count:
        try:
            yield
        except OutOfStepsError:
            raise UserError(
                f"the {count.limit:,} steps that the budget has left do not suffice to score the ONNX file. Run the "
                "study again with a larger `budget`, or export the format `llmens`, which is the policy itself."
            ) from None
        finally:
            if count.played:
                row = {"study": study, "repeat": 0, "phase": "export", "method": "onnx", "steps": count.played}
                write_table(log, "spending", [row], uuid.uuid4().hex)


def recordings(workspace: Workspace, study: str, method: str) -> list[Recording]:
    """Return a method's test episodes of the first repeat, where their observations are all stored."""
    rows = Experience([workspace.finished(study, "evaluate")]).rows()
    wanted = _scored_phase(workspace, study), method
    rows = sorted((row for row in rows if (row["phase"], row["method"]) == wanted), key=itemgetter("episode"))
    info, found = _env_info(workspace, study), []
    space = rebuild(info.space)
    for stored in read_episodes(rows if all(row["observed"] for row in rows) else []):
        states = [StoredState(row, info, space) for row in stored.observations]
        masks = [np.ones(info.actions, bool) if one.action_mask is None else one.action_mask for one in states]
        seen = [state.state for state in states], masks, ()
        found.append(Recording(*seen, stored.actions))
    return found


def _env_info(workspace: Workspace, study: str) -> EnvInfo:
    return EnvInfo.model_validate(read_json(workspace.finished(study, "train") / "pool.json", "pool")["env"])


def distilled_candidate(workspace: Workspace, study: str, method: str = "selected") -> Candidate | None:
    """Load the network that was distilled from this method's policy, if there is one."""
    if DISTILLED not in _choices(workspace, study).recipes or not _is_selected(workspace, study, method):
        return None
    policy = _as_exported(workspace, study, DISTILLED)
    return Candidate(_manifest(workspace, study, DISTILLED), lambda: policy)


def _as_exported(workspace: Workspace, study: str, method: str) -> Policy:
    """Return the policy that `llmens.load` would give, so that both formats hold the same one."""

    def refuse(name: str) -> NoReturn:
        raise NotExactError(f"{name} is code")

    with TemporaryDirectory() as scratch:
        export_method(study, workspace, method, folder := Path(scratch))
        manifest = Manifest.load(folder)
        return manifest.recipe.build(stored_resources(folder, manifest, refuse, None, "cpu"))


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
    live = spec.calls_llm
    return Manifest(
        method=method,
        recipe=spec,
        members=[
            ExportedMember(**dict(one)) if isinstance(one, FunctionMember) else ExportedMember(name=one.name)
            for one in members
        ],
        member_temperatures=plan.evaluate.member_temperatures,
        env=plan.env,
        env_info=_env_info(workspace, study),
        max_steps=plan.evaluate.max_steps,
        description=(plan.description or "") if live else "",
        situations=stored_situations(workspace.finished(study, "situations"), "llm")[0] if live else [],
        origin=_origin(workspace, plan, method),
    )


def _scored_phase(workspace: Workspace, study: str) -> str:
    """An export is scored and checked on the environment that its README runs."""
    return "reference" if as_evaluated(workspace, study).test_env else "test"


def _test_measures(workspace: Workspace, plan: EvaluatePlan, method: str) -> list[Measures]:
    episodes = scored_episodes(workspace.finished(plan.study, "evaluate"), plan.objective)
    tested = episodes.query(f"phase == '{_scored_phase(workspace, plan.study)}' and repeat == 0")
    names = dict.fromkeys(["return", plan.objective.measure, *(f"info:{key}" for key in plan.objective.limits)])
    return list(tested.loc[tested["method"] == method, list(names)].to_dict("records"))


def _origin(workspace: Workspace, plan: EvaluatePlan, method: str) -> Origin:
    measures, best_measures = (_test_measures(workspace, plan, one) for one in (method, "best_single"))
    scores, best_scores = ([one["return"] for one in episodes] for episodes in (measures, best_measures))
    own, best = (Score.of(one, plan.seed) if one else None for one in (scores, best_scores))
    made_of = evaluated_spec(workspace, plan.study, "selected" if method == DISTILLED else method)
    needed, given = made_of.sources([one.name for one in plan.members]), as_given(workspace)

    def source(member: TrainedMember | FileMember | FunctionMember) -> str:
        if isinstance(member, TrainedMember):
            return f"trained here by {member.settings.learner} for {member.settings.steps:,} steps"
        return given(member.file) if isinstance(member, FileMember) else member.function

    sources = {one.name: source(one) for one in plan.members if one.name in needed}
    first_seed = read_json(workspace.finished(plan.study, "evaluate") / "notes.json", "notes").get("first_seed", 0)
    return Origin(
        seed=plan.seed,
        score=own,
        best_single=best,
        scores=scores,
        first_seed=first_seed,
        sources=sources,
        objective=plan.objective,
        measures=measures * (plan.objective != RETURN),
        best_measures=best_measures * (plan.objective != RETURN),
        has_test_env=bool(plan.test_env),
    )


def _whole(path: Path) -> Path:
    """Return the path of a stage's file. Damage is found now, and not where the export is deployed."""
    output = next(folder for folder in path.parents if (folder / "made_from.json").exists())
    if (listed := read_contents(output)) and not is_untouched(output, path.relative_to(output).as_posix(), listed):
        raise DamagedFileError(path, "it is not the file that was written")
    return path
