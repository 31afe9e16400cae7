"""`evaluate`: make every choice on search and validation episodes, then play the test episodes once."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from llmens.config.plans import EvaluatePlan
from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import write_json
from llmens.envs.checking import checked_env
from llmens.logs.parquet import read_table
from llmens.methods.choices import Choices
from llmens.methods.subsets import Subset, split_method, subsets_of
from llmens.policies.spec import PolicySpec
from llmens.study.contest import Contest, Evidence
from llmens.study.episode_counts import EpisodeCounts
from llmens.study.jobs import RunJobs
from llmens.study.label import LabelSummary
from llmens.study.play import MAX_REPLAYED_STEPS, RolloutJob, RunContext
from llmens.study.workspace import Workspace, choices_path

logger = logging.getLogger(__name__)

_TOO_LONG = f"a state is restored by replaying its episode, too slow beyond {MAX_REPLAYED_STEPS:,} steps"


def evaluated_recipe(plan: EvaluatePlan, workspace: Workspace, method: str) -> PolicySpec:
    """Of the first repeat."""
    recipes = Choices.load(choices_path(workspace.finished(plan.study, "evaluate"), 0)).every_recipe()
    if method not in recipes:
        raise UserError(f'{plan.study} has no method "{method}". {did_you_mean(method, recipes)}')
    return recipes[method]


def evaluate_pool(plan: EvaluatePlan, workspace: Workspace, staging_dir: Path, run_jobs: RunJobs) -> None:
    audits = LabelSummary.load(workspace.finished(plan.study, "label")).audits
    rewards = read_table(workspace.finished(plan.study, "aggregate"), "reward_distribution").to_pylist()
    obstacle = _lookahead_obstacle(plan, workspace) if plan.evaluate.wants("lookahead") else None
    notices = []
    if not checked_env(plan.env).repeats:
        notices.append(
            f"{plan.env.id} does not repeat an episode from its seed, so a seed does not give a score again."
        )
    trial_steps: Counter[str] = Counter()
    for repeat in range(plan.repeats):
        venue = RunContext(workspace, plan, repeat, plan.evaluate.max_steps, staging_dir)
        choices = _choose(venue, plan, Evidence(audits, rewards, {}, {}), run_jobs, with_lookahead=not obstacle)
        choices.save(choices_path(staging_dir, repeat))
        notices += [notice for notice in choices.notices if notice not in notices]
        jobs = _test_jobs(venue, plan, choices)
        for job, played in zip(jobs, run_jobs(jobs), strict=True):
            trial_steps.update(dict.fromkeys(job.episodes, played.trial_steps))
            if played.abandoned:
                obstacle = _TOO_LONG
                _withdraw_lookahead(staging_dir, repeat + 1)
    if obstacle:
        notices.insert(0, f"`lookahead` is skipped: {obstacle}.")
        del trial_steps["lookahead"]
    for notice in notices:
        logger.warning("%s", notice)
    write_json(staging_dir / "notes.json", "notes", {"notices": notices, "trial_steps": +trial_steps})


def _choose(
    venue: RunContext, plan: EvaluatePlan, evidence: Evidence, run_jobs: RunJobs, *, with_lookahead: bool
) -> Choices:
    names = [member.name for member in plan.members]
    whole = Contest(venue, plan, Subset("", names), evidence, run_jobs).hold(with_lookahead=with_lookahead)
    subsets = {
        subset.name: Contest(venue, plan, subset, evidence, run_jobs).hold(with_lookahead=False)
        for subset in subsets_of(names, plan.subsets, np.random.default_rng([plan.seed, venue.repeat]))
    }
    return whole.model_copy(update={"subsets": subsets})


def _test_jobs(venue: RunContext, plan: EvaluatePlan, choices: Choices) -> list[RolloutJob]:
    recipes = choices.every_recipe()
    planned = EpisodeCounts(plan)
    counts = {method: planned.test(method) for method in recipes}
    rivals = [method for method in recipes if split_method(method)[0] in ("best_single", "random")]
    counts |= dict.fromkeys(rivals, max(counts.values()))  # every method is paired with these
    # A table that never switches is its one actor. Live labels are still asked for: they are the method's cost.
    plain = {method: recipe if recipe.labeller == "llm" else recipe.simplest() for method, recipe in recipes.items()}
    alike: dict[str, dict[str, range]] = defaultdict(dict)
    for method, recipe in plain.items():
        alike[recipe.model_dump_json()][method] = range(counts[method])
    jobs = [RolloutJob(venue, plain[next(iter(episodes))], "test", episodes) for episodes in alike.values()]
    return sorted(jobs, key=lambda job: job.recipe.rule != "lookahead")  # the longest job starts first


def _lookahead_obstacle(plan: EvaluatePlan, workspace: Workspace) -> str | None:
    checked = checked_env(plan.env)
    if not checked.maker.env_type.restores_by_replay:
        return None
    if not checked.repeats:
        return f"{plan.env.id} does not repeat an episode from its seed, so its state cannot be restored"
    if not checked.side_by_side:
        return f"instances of {plan.env.id} cannot play side by side, so a trial would disturb the episode"
    sampled = read_table(workspace.finished(plan.study, "sample"), "episodes").to_pydict()
    limit = min(plan.evaluate.max_steps, checked.maker.time_limit or plan.evaluate.max_steps)
    if (limit if any(sampled["truncated"]) else min(limit, max(sampled["steps"]))) > MAX_REPLAYED_STEPS:
        return _TOO_LONG
    return None


def _withdraw_lookahead(staging_dir: Path, repeats: int) -> None:
    """Remove it from every repeat so far. The episodes that it finished are its short ones, so their mean is biased."""
    for repeat in range(repeats):
        choices = Choices.load(choices_path(staging_dir, repeat))
        recipes = {method: recipe for method, recipe in choices.recipes.items() if method != "lookahead"}
        choices.model_copy(update={"recipes": recipes}).save(choices_path(staging_dir, repeat))
        for part in list(staging_dir.glob(f"*/r{repeat}-test-lookahead-*.parquet")):
            part.unlink()
