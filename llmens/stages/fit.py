"""`llmens.fit`: the stages of one study, its report and its export, in this process and without Prefect or DVC."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from llmens.agents.agent import FileMember, FunctionMember
from llmens.agents.functions import random_walk
from llmens.core.errors import UserError, error_prefix, without_backticks
from llmens.core.files import write_text
from llmens.core.settings import parse
from llmens.core.user_code import import_function, scope_objects
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig
from llmens.envs.make import is_factory
from llmens.envs.step_count import counting_steps
from llmens.experience.budget import CHECK_STEPS, refuse_if_tiny
from llmens.experience.budget import SCORES as SCORES_SHARE
from llmens.export.ensemble import Ensemble
from llmens.export.loading import load_ensemble
from llmens.methods.settings import Evaluation
from llmens.report.answer import Answer, load_answers
from llmens.report.text import markdown, one_line
from llmens.stages.export import EvaluatedMethod, export_budget
from llmens.stages.fit_arguments import fit_params
from llmens.stages.host import host_left_as_found
from llmens.stages.local_workers import LocalWorkers
from llmens.stages.progress import RunProgress, showing_progress
from llmens.stages.report import report_studies
from llmens.stages.runner import run_stage
from llmens.stages.stage_run import ENVIRONMENT, SCORES, TEST_ENVIRONMENT, Spending
from llmens.workspace.agent_import import code_references, prepare_workspace
from llmens.workspace.episode_counts import EpisodeCounts
from llmens.workspace.migrations import migrate_params
from llmens.workspace.params import Sections
from llmens.workspace.paths import Workspace
from llmens.workspace.plans import SURVIVORS
from llmens.workspace.project import Project
from llmens.workspace.stage_graph import STAGES
from llmens.workspace.views import workspace_views

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What `llmens.fit` returns."""

    policy: Ensemble
    """The selected policy, or the best member if that scored more. It has the `predict` of Stable-Baselines3."""
    results: "pd.DataFrame"
    """The rows of the `results` view: each method's test score, and its gain over the best single agent."""
    report: Path
    """The report's page. Without `out`, it is deleted when this result and its policy are gone."""
    answer: str
    """The report's table and conclusion, as Markdown."""
    steps: int
    """The environment steps that the study took. Those that an earlier call stored, and this one reused, count."""
    _brief: Answer
    _is_temporary: bool

    def __repr__(self) -> str:
        notices = "".join(f"notice: {without_backticks(one_line(notice))}\n" for notice in self._brief.notices)
        use = "The policy to use is this result's .policy. It has predict(observation) and save(folder)."
        return f"{notices}{self._brief.as_text()}\n\n{use}\n{self._where()}"

    def _repr_markdown_(self) -> str:
        return f"{self.answer.strip()}\n\n{markdown(self._where())}"

    def _where(self) -> str:
        return f"The whole report: {self.report}" + " (temporary: pass out= to keep it)" * self._is_temporary


def fit_study(agents: Any, env: EnvConfig, out: Path | None, settings: Mapping[str, Any], progress: bool) -> Fitted:
    """Do what `llmens ensemble` does. Call it within the `object_scope` in which `env` was made."""
    with ExitStack() as on_failure, host_left_as_found(), showing_progress(progress) as run:
        folder = out or Path(tempfile.mkdtemp(prefix="llmens-"))
        if out is None:
            on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
        if is_factory(env.id):
            _add_to_scope(env.id)
        for wrapper in env.references[1:]:
            _add_to_scope(wrapper)
        with tempfile.TemporaryDirectory() as scratch, _counting_checks(env, settings) as spending:
            name, content = fit_params(agents, env, settings, Path(scratch), out)
            workspace = prepare_workspace(folder, name, content, _create_workspace, "llmens.fit", Path(scratch))
        project = Project(workspace.root)
        with workspace.locked():
            _run(project, name, run, spending)
            policy = _exported_policy(project, name)
        with workspace_views(workspace) as views:
            results = views.sql("FROM results").df()
            [(steps,)] = views.sql("SELECT sum(steps)::BIGINT FROM spending").fetchall()
        if out is None:
            weakref.finalize(policy, shutil.rmtree, folder, ignore_errors=True)
        on_failure.pop_all()
        answer = workspace.report_table.read_text(encoding="utf-8")
        return Fitted(
            policy, results, workspace.report_page, answer, steps, load_answers(workspace.report)[0], out is None
        )


@contextmanager
def _counting_checks(env: EnvConfig, settings: Mapping[str, Any]) -> Iterator[Spending]:
    """Live models are checked as they become members, before the first stage."""
    given = migrate_params(dict(settings)).get("budget")
    budget = parse(Sections, {"budget": given.item() if isinstance(given, np.generic) else given}, "llmens.fit").budget
    if budget and budget < CHECK_STEPS:  # so small that the number of members adds little to the smallest budget
        refuse_if_tiny(budget, env, EpisodeCounts(Evaluation(env=env, members=[])).fewest_episodes + SURVIVORS)
    with counting_steps() as count:
        random_walk(env)
    spending = Spending({ENVIRONMENT: count.played})
    if "test_env" in settings:
        config = EnvConfig(id=settings["test_env"], kwargs=settings["test_env_kwargs"], wrappers=env.wrappers)
        with error_prefix("test_env"), counting_steps() as count:
            checked_env(config)
        spending[TEST_ENVIRONMENT] = count.played
    with counting_steps(budget and min(SCORES_SHARE * budget, budget - spending.total())) as count:
        yield spending
    spending[SCORES] += count.played


def _run(project: Project, name: str, run: RunProgress, spending: Spending) -> None:
    workspace, runtime, study = project.workspace, project.params.runtime, project.params.study(name)
    if runtime.engine != "local":
        raise UserError("llmens.fit runs on this machine only. For a cluster, use `llmens ensemble`.")
    for reference in [*code_references(study), *(env.id for env in study.envs[1:] if is_factory(env.id))]:
        _add_to_scope(reference)
    project.check_run()
    project.check_models([name])
    with closing(LocalWorkers(runtime, study)) as workers:
        for stage in STAGES:
            own = spending if stage == "train" else Spending()
            run_stage(project, name, stage, partial(workers.run_jobs, spending=own), spending=own)
        run.begin("report")
        report_studies([project.plan(name).report], workspace)


def _add_to_scope(reference: str) -> None:
    """Put code that was named as text among the scope's objects, so that `take_snapshot` covers it too."""
    scope_objects()[reference] = import_function(reference)


def _create_workspace(folder: Path, params: str) -> None:
    """Make a workspace without git and DVC."""
    workspace = Workspace(folder.resolve())
    workspace.check_is_new()
    write_text(workspace.params, params)


def _exported_policy(project: Project, name: str) -> Ensemble:
    workspace, study = project.workspace, project.params.study(name)
    method = EvaluatedMethod(workspace, name)
    method.export(workspace.export)
    named = {one.name: one.function for one in study.members if isinstance(one, FunctionMember)}
    named |= study.settings.evaluate.combiners
    named |= {one: one for member in study.members if isinstance(member, FileMember) for one in member.references}
    functions = scope_objects() | {key: import_function(reference) for key, reference in named.items()}
    policy = load_ensemble(workspace.export, functions, project.content.get("llm"), "cpu")
    policy._env, policy._env_objects = method.plan.env, dict(scope_objects())
    policy._distilled, policy._recordings = method.distilled(), method.recordings()
    policy._export_budget = lambda: export_budget(workspace, name) if workspace.studies.exists() else counting_steps()
    return policy
