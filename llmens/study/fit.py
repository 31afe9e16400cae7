"""`llmens.fit`: the stages of one study, its report and its export, in this process and without Prefect or DVC."""

import multiprocessing
import os
import shutil
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, assert_never

from tqdm import tqdm

from llmens.agents.agent import FileMember, FunctionMember
from llmens.config.plans import StudyPlan
from llmens.core import telemetry
from llmens.core.errors import UserError, without_backticks
from llmens.core.files import write_text
from llmens.core.user_code import import_function, scope_objects
from llmens.envs.config import EnvConfig
from llmens.envs.generators import borrowed_globals
from llmens.envs.make import is_factory
from llmens.policies.ensemble import Ensemble
from llmens.report.answer import Answer, load_answers
from llmens.report.text import markdown, one_line
from llmens.study.agent_import import code_references, prepare_workspace
from llmens.study.aggregate import aggregate_sample
from llmens.study.evaluate import evaluate_pool
from llmens.study.export import distilled_candidate, export_method
from llmens.study.exported import load_ensemble
from llmens.study.fit_arguments import fit_params
from llmens.study.jobs import RunJobs
from llmens.study.label import label_sample
from llmens.study.local_workers import LocalWorkers
from llmens.study.project import Project
from llmens.study.provenance import begin_stage
from llmens.study.report import report_studies
from llmens.study.run_context import forget_loaded_pool
from llmens.study.run_progress import RunProgress, StageProgress, showing_progress
from llmens.study.sample import sample_pool
from llmens.study.situations import define_situations
from llmens.study.stages import STAGES
from llmens.study.train import build_pool
from llmens.study.views import workspace_views
from llmens.study.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

_PYGAME_VARIABLES = ("SDL_NO_SIGNAL_HANDLERS", "PYGAME_HIDE_SUPPORT_PROMPT")


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What `llmens.fit` returns."""

    policy: Ensemble
    """The selected policy, with the `predict` of Stable-Baselines3."""
    results: "pd.DataFrame"
    """The rows of the `results` view: each method's test score, and its gain over the best single agent."""
    report: Path
    """The report's page. Without `out`, it is deleted when this result and its policy are gone."""
    answer: str
    """The report's table and conclusion, as Markdown."""
    _brief: Answer
    _is_temporary: bool

    def __repr__(self) -> str:
        notices = "".join(f"notice: {without_backticks(one_line(notice))}\n" for notice in self._brief.notices)
        use = "The selected policy is this result's .policy. It has predict(observation) and save(folder)."
        return f"{notices}{self._brief.as_text()}\n\n{use}\n{self._where()}"

    def _repr_markdown_(self) -> str:
        return f"{self.answer.strip()}\n\n{markdown(self._where())}"

    def _where(self) -> str:
        return f"The whole report: {self.report}" + " (temporary: pass out= to keep it)" * self._is_temporary


def fit_study(agents: Any, env: EnvConfig, out: Path | None, settings: Mapping[str, Any], progress: bool) -> Fitted:
    """Do what `llmens ensemble` does. Call it within the `object_scope` in which `env` was made."""
    with ExitStack() as on_failure, _host_left_as_found(), showing_progress(progress) as run:
        folder = out or Path(tempfile.mkdtemp(prefix="llmens-"))
        if out is None:
            on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        if is_factory(env.id):
            _add_to_scope(env.id)
        for wrapper in env.references[1:]:
            _add_to_scope(wrapper)
        with tempfile.TemporaryDirectory() as scratch:
            name, content = fit_params(agents, env, settings, Path(scratch))
            workspace = prepare_workspace(folder, name, content, _create_workspace, "llmens.fit", Path(scratch))
        project = Project(workspace.root)
        with workspace.locked():
            _run(project, name, run)
            policy = _load_policy(project, name)
        with workspace_views(workspace) as views:
            results = views.sql("FROM results").df()
        if out is None:
            weakref.finalize(policy, shutil.rmtree, folder, ignore_errors=True)
        on_failure.pop_all()
        answer = workspace.report_table.read_text(encoding="utf-8")
        return Fitted(policy, results, workspace.report_page, answer, load_answers(workspace.report)[0], out is None)


def _run(project: Project, name: str, run: RunProgress) -> None:
    from llmens.study.validation import validate_output  # Great Expectations reads its telemetry setting on import

    workspace, runtime, study = project.workspace, project.params.runtime, project.params.study(name)
    if runtime.engine != "local":
        raise UserError("llmens.fit runs on this machine only. For a cluster, use `llmens ensemble`.")
    for reference in code_references(study):
        _add_to_scope(reference)
    project.check_run()
    project.check_models([name])
    run.expect(project)
    with closing(LocalWorkers(runtime, study)) as workers:
        _drop_jobs_of_other_code(workspace, workers.code_digest)
        for stage in STAGES:
            with run.stage(name, stage) as progress:
                plan = getattr(project.plan(name), stage)
                staging_dir = begin_stage(workspace, stage, plan)
                run_jobs = progress.watching(workers.run_jobs)
                _build(progress, project.plan(name), workspace, staging_dir, run_jobs, runtime.device)
                validate_output(plan, workspace, staging_dir)
                workspace.publish(staging_dir)
        run.begin_report()
        report_studies([project.plan(name).report], workspace)
    export_method(name, workspace, "selected", workspace.export)


def _build(
    progress: StageProgress, plans: StudyPlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs, device: str
) -> None:
    match stage := progress.stage:
        case "train":
            build_pool(plans.train, workspace, staging_dir, run_jobs)
        case "situations":
            define_situations(plans.situations, workspace, staging_dir, device)
        case "sample":
            sample_pool(plans.sample, workspace, staging_dir, run_jobs)
        case "label":
            label_sample(plans.label, workspace, staging_dir, device, partial(progress.count, "label"), run_jobs)
        case "aggregate":
            aggregate_sample(plans.aggregate, workspace, staging_dir)
        case "evaluate":
            evaluate_pool(plans.evaluate, workspace, staging_dir, run_jobs)
        case _:
            assert_never(stage)


def _add_to_scope(reference: str) -> None:
    """Put code that was named as text among the scope's objects, so that `CodeSnapshot` covers it too."""
    scope_objects()[reference] = import_function(reference)


def _drop_jobs_of_other_code(workspace: Workspace, code_digest: str) -> None:
    """A job's key holds the references of objects, and cannot show that the objects themselves have changed."""
    stamp = workspace.jobs / "code_digest.txt"
    if not stamp.is_file() or stamp.read_bytes() != code_digest.encode():
        if workspace.jobs.exists():
            shutil.rmtree(workspace.jobs)
        write_text(stamp, code_digest)


def _create_workspace(folder: Path, params: str) -> None:
    """Make a workspace without git and DVC."""
    workspace = Workspace(folder.resolve())
    workspace.check_is_new()
    write_text(workspace.params, params)


def _load_policy(project: Project, name: str) -> Ensemble:
    study = project.params.study(name)
    named = {one.name: one.function for one in study.members if isinstance(one, FunctionMember)}
    named |= study.settings.evaluate.combiners
    named |= {one: one for member in study.members if isinstance(member, FileMember) for one in member.references}
    functions = scope_objects() | {key: import_function(reference) for key, reference in named.items()}
    policy = load_ensemble(project.workspace.export, functions, project.content.get("llm"), "cpu")
    assert policy._manifest and policy._manifest.env
    policy._env, policy._env_objects = policy._manifest.env, dict(scope_objects())
    policy._distilled = distilled_candidate(project.workspace, name)
    return policy


@contextmanager
def _host_left_as_found() -> Iterator[None]:
    """Set up the process as the command line does, and put everything back afterwards."""
    path, added = list(sys.path), [name for name in _PYGAME_VARIABLES if name not in os.environ]
    sys.path.append(str(Path.cwd()))
    os.environ.update(dict.fromkeys(added, "1"))
    # Any bar of tqdm's, even a hidden one, would start a lasting thread, and fix the start method with its lock.
    start_method, monitor_interval = multiprocessing.get_start_method(allow_none=True), tqdm.monitor_interval
    tqdm.monitor_interval = 0
    try:
        with telemetry.switched_off(), warnings.catch_warnings(), borrowed_globals(seed=0):
            yield
    finally:
        forget_loaded_pool()
        sys.path[:], tqdm.monitor_interval = path, monitor_interval
        multiprocessing.set_start_method(start_method, force=True)
        for name in added:
            os.environ.pop(name, None)
