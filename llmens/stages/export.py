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
from llmens.core.objective import RETURN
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
from llmens.workspace.provenance import as_evaluated, identity


def export_method(study: str, workspace: Workspace, method: str | None, folder: Path) -> None:
    """Export a method, or the default one. An earlier export is replaced, and the user's files beside it stay."""
    EvaluatedMethod(workspace, study, method).export(folder)


def export_method_as_onnx(
    study: str, workspace: Workspace, method: str | None, folder: Path, file_format: str = "onnx"
) -> str:
    """Write a method as `policy.onnx`, or else its distilled network. Return what was done."""
    evaluated = EvaluatedMethod(workspace, study, method)
    wanted, distilled = Candidate(evaluated.manifest, evaluated.policy, evaluated.recordings()), evaluated.distilled()
    with export_budget(workspace, study):
        return export_onnx(folder, file_format, wanted, distilled, evaluated.plan.env, evaluated.onnx_cure()).text


def export_method_as_python(study: str, workspace: Workspace, method: str | None, folder: Path) -> str:
    evaluated = EvaluatedMethod(workspace, study, method)
    return export_python(folder, evaluated.manifest, evaluated.plan.controllers)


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


class EvaluatedMethod:
    """What a study stored of one method. Without a `name`, it is the method that the test speaks for."""

    def __init__(self, workspace: Workspace, study: str, name: str | None = None) -> None:
        self._workspace, self._study, self._output = workspace, study, partial(workspace.finished, study)
        self.plan = as_evaluated(workspace, study)
        self._choices = Choices.load(choices_path(self._output("evaluate"), 0))
        self._episodes = episodes = scored_episodes(self._output("evaluate"), self.plan.objective)
        tested = episodes[(episodes["phase"] == "test") & ~episodes["method"].str.contains("/")]
        self.name = name or PairedScores(tested).method_to_use
        self._spec = evaluated_spec(workspace, study, self.name)
        self._is_selected = self._spec.key == self._choices.recipes["selected"].key
        self._phase = "reference" if self.plan.test_env else "test"
        """An export is scored and checked on the environment that its README runs."""
        self.manifest = self._manifest()

    def export(self, folder: Path) -> None:
        manifest, spec, learnt = self.manifest, self.manifest.recipe, self._output("evaluate")
        sources = {manifest.weights_file: weights_path(learnt, spec.weights_name)} if spec.weights_name else {}
        if spec.labeller_name and not spec.calls_llm:
            sources[LABELLER] = labeller_path(self._output("label"), spec.labeller_name)
        copies = {name: partial(shutil.copyfile, _whole(source)) for name, source in sources.items()}
        checkpoints = {one.name: self._checkpoint(one.name) for one in manifest.members if one.function is None}
        earlier = {self._study: identity(self._workspace, self._study, "evaluate")}
        write_export(folder, manifest, checkpoints, copies, earlier=earlier)

    def policy(self) -> Policy:
        """Return the policy that `llmens.load` would give, so that both formats hold the same one."""

        def refuse(name: str) -> NoReturn:
            raise NotExactError(f"{name} is code")

        with TemporaryDirectory() as scratch:
            self.export(folder := Path(scratch))
            manifest = Manifest.load(folder)
            return manifest.recipe.build(stored_resources(folder, manifest, refuse, None, "cpu"))

    def distilled(self) -> Candidate | None:
        """Load the network that was distilled from this method's policy, if there is one."""
        if DISTILLED not in self._choices.recipes or not self._is_selected:
            return None
        network = EvaluatedMethod(self._workspace, self._study, DISTILLED)
        policy = network.policy()
        return Candidate(network.manifest, lambda: policy)

    def recordings(self) -> list[Recording]:
        """Return its test episodes of the first repeat, where their observations are all stored."""
        rows, wanted = Experience([self._output("evaluate")]).rows(), (self._phase, self.name)
        rows = sorted((row for row in rows if (row["phase"], row["method"]) == wanted), key=itemgetter("episode"))
        info, found = self.manifest.env_info, []
        space = rebuild(info.space)
        for stored in read_episodes(rows if all(row["observed"] for row in rows) else []):
            states = [StoredState(row, info, space) for row in stored.observations]
            masks = [np.ones(info.actions, bool) if one.action_mask is None else one.action_mask for one in states]
            found.append(Recording([state.state for state in states], masks, (), stored.actions))
        return found

    def onnx_cure(self) -> str:
        """Say how to export it if no ONNX file can hold it. Only the selected policy is ever distilled."""
        cure = f"Use `--format llmens`, which holds {self.name} itself."
        if not self._is_selected:
            return cure
        if skipped := [notice for notice in self._choices.notices if notice.startswith(SKIPPED)]:
            return f"{skipped[0]} {cure}"
        return (
            f"{cure} Or distil it into one network: add `{DISTILLED}` to evaluate.methods in params.yaml, run "
            f"`llmens evaluate {self._study}`, and export it again."
        )

    def _checkpoint(self, member: str) -> Checkpoint:
        train = self._output("train")
        if isinstance(self._spec, WeightAverageSpec):
            return average([Checkpoint.load(_whole(agent_path(train, 0, one))) for one in self._spec.members])
        if isinstance(self._spec, LearntNetworkSpec):
            return Checkpoint.load(_whole(weights_path(self._output("evaluate"), self._spec.weights)))
        return Checkpoint.load(_whole(agent_path(train, 0, member)))

    def _manifest(self) -> Manifest:
        plan, spec = self.plan, self._spec.for_export()
        if not spec.deployable:
            raise UserError(f"{self.name} is a reference for comparison, and cannot be deployed. Export `selected`.")
        needed = consulted(spec.actors, (one.name for one in plan.members))
        members = [
            ExportedMember(**dict(one)) if isinstance(one, FunctionMember) else ExportedMember(name=one.name)
            for one in plan.members
            if one.name in needed
        ]
        if isinstance(self._spec, WeightAverageSpec | LearntNetworkSpec):
            members = [ExportedMember(name=spec.actors[0].name)]
        return Manifest(
            method=self.name,
            recipe=spec,
            members=members,
            member_temperatures=plan.evaluate.member_temperatures,
            env=plan.env,
            env_info=EnvInfo.model_validate(read_json(self._output("train") / "pool.json", "pool")["env"]),
            max_steps=plan.evaluate.max_steps,
            description=(plan.description or "") if spec.calls_llm else "",
            situations=stored_situations(self._output("situations"), "llm")[0] if spec.calls_llm else [],
            origin=self._origin(),
        )

    def _origin(self) -> Origin:
        plan, tested = self.plan, self._episodes.query(f"phase == '{self._phase}' and repeat == 0")
        names = dict.fromkeys(["return", plan.objective.measure, *(f"info:{key}" for key in plan.objective.limits)])
        measures, best_measures = (
            tested.loc[tested["method"] == one, list(names)].to_dict("records") for one in (self.name, "best_single")
        )
        scores, best_scores = ([one["return"] for one in episodes] for episodes in (measures, best_measures))
        own, best = (Score.of(one, plan.seed) if one else None for one in (scores, best_scores))
        made_of = self._choices.recipes["selected"] if self.name == DISTILLED else self._spec
        needed, given = made_of.sources([one.name for one in plan.members]), as_given(self._workspace)

        def source(member: TrainedMember | FileMember | FunctionMember) -> str:
            if isinstance(member, TrainedMember):
                return f"trained here by {member.settings.learner} for {member.settings.steps:,} steps"
            return given(member.file) if isinstance(member, FileMember) else member.function

        return Origin(
            seed=plan.seed,
            score=own,
            best_single=best,
            scores=scores,
            first_seed=read_json(self._output("evaluate") / "notes.json", "notes").get("first_seed", 0),
            sources={one.name: source(one) for one in plan.members if one.name in needed},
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
