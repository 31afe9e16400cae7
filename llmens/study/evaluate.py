"""`evaluate`: choose and test every method of a study."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from llmens.config.plans import EvaluatePlan
from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import write_json
from llmens.envs.checking import checked_env
from llmens.logs.parquet import read_table
from llmens.methods.choices import Choices
from llmens.methods.evaluation import Evaluator
from llmens.methods.jobs import PoolJob, Result
from llmens.methods.method import Profile
from llmens.methods.settings import Evaluation
from llmens.policies.spec import PolicySpec
from llmens.study.jobs import JobStore, RunJobs
from llmens.study.label import LabelSummary
from llmens.study.pool_record import PoolRecord, with_playing_members
from llmens.study.run_context import RunContext
from llmens.study.workspace import Workspace, choices_path

logger = logging.getLogger(__name__)


def evaluate_pool(plan: EvaluatePlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs) -> None:
    """Make every choice on search and validation episodes, then play the test episodes once."""
    plan = with_playing_members(plan, workspace)
    store = JobStore(workspace.jobs / plan.study / "evaluate", run_jobs)
    choices, simulated_steps, withdrawn = [], Counter[str](), dict[str, str]()
    for repeat in range(plan.repeats):
        run = RunContext(workspace, plan, repeat, plan.evaluate.max_steps, staging_dir)

        def run_pool_jobs(jobs: Sequence[PoolJob[Result]], run: RunContext = run) -> list[Result]:
            return store.run([(run, job) for job in jobs])

        evaluator = Evaluator(Evaluation.of(plan), run_pool_jobs, _profile(workspace, plan.study, repeat), repeat)
        choices.append(evaluator.choose())
        specs = {name: spec for name, spec in choices[-1].every_spec().items() if name not in withdrawn}
        for name, stats in evaluator.test(specs).items():
            simulated_steps[name] += stats.simulated_steps
            if stats.gave_up:
                withdrawn[name] = stats.gave_up
    for repeat, chosen in enumerate(choices):
        kept = {name: spec for name, spec in chosen.recipes.items() if name not in withdrawn}
        chosen.model_copy(update={"recipes": kept}).save(choices_path(staging_dir, repeat))
    for name in withdrawn:  # the episodes that it finished are its short ones, so their mean is biased
        del simulated_steps[name]
        for part in list(staging_dir.glob(f"*/r*-test-{name}-*.parquet")):
            part.unlink()
    notices = [f"`{name}` is skipped: {reason}." for name, reason in withdrawn.items()]
    if not checked_env(plan.env).reproducible:
        notices.append(
            f"{plan.env.id} does not repeat an episode from its seed, so another run will give other scores."
        )
    notices += dict.fromkeys(notice for chosen in choices for notice in chosen.notices)
    for notice in notices:
        logger.warning("%s", notice)
    write_json(staging_dir / "notes.json", "notes", {"notices": notices, "trial_steps": +simulated_steps})
    store.delete_unused()


def evaluated_spec(workspace: Workspace, study: str, method: str) -> PolicySpec:
    """Return the policy that a method played in the first repeat."""
    specs = Choices.load(choices_path(workspace.finished(study, "evaluate"), 0)).every_spec()
    if method not in specs:
        raise UserError(f'{study} has no method "{method}". {did_you_mean(method, specs)}')
    return specs[method]


def _profile(workspace: Workspace, study: str, repeat: int) -> Profile:
    labelled = LabelSummary.load(workspace.finished(study, "label"))
    rewards = read_table(workspace.finished(study, "aggregate"), "reward_distribution").to_pylist()
    sampled = read_table(workspace.finished(study, "sample"), "episodes", ["steps", "truncated"]).to_pydict()
    files = PoolRecord.load(workspace.finished(study, "train"))
    return Profile(
        {audit.labeller: audit for audit in labelled.audits},
        [row for row in rewards if row["repeat"] == repeat],
        math.inf if any(sampled["truncated"]) else max(sampled["steps"]),
        last=files.last,
        runs=files.runs,
        suggestions=labelled.suggestions,
        fused_inputs=labelled.fused_inputs,
        discovery_steps=labelled.discovery_steps,
    )
