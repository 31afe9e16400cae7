"""`evaluate`: make every choice on search and validation episodes, then play the test episodes once."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from llmens.config.plans import EvaluatePlan
from llmens.config.subsets import Subset, split_method, subsets_of
from llmens.ensemble.choices import Choices
from llmens.ensemble.recipe import Recipe
from llmens.envs.game import can_restore
from llmens.envs.make import make_game
from llmens.errors import UserError, did_you_mean
from llmens.files import write_json
from llmens.logs.parquet import read_table
from llmens.seeds import episode_seed
from llmens.stages.contest import Contest, Evidence
from llmens.stages.jobs import RunJobs
from llmens.stages.label import LabelSummary
from llmens.stages.play import PlayJob, Venue
from llmens.workspace import Workspace

logger = logging.getLogger(__name__)

MAX_REPLAYED_STEPS = 2_000


def choices_path(evaluate: Path, repeat: int) -> Path:
    return evaluate / "choices" / f"r{repeat}.json"


def evaluated_recipe(plan: EvaluatePlan, workspace: Workspace, method: str) -> Recipe:
    """Of the first repeat."""
    recipes = Choices.load(choices_path(workspace.finished(plan.study, "evaluate"), 0)).every_recipe()
    if method not in recipes:
        raise UserError(f'{plan.study} has no method "{method}". {did_you_mean(method, recipes)}')
    return recipes[method]


def evaluate_pool(plan: EvaluatePlan, workspace: Workspace, draft: Path, run_jobs: RunJobs) -> None:
    audits = LabelSummary.load(workspace.finished(plan.study, "label")).audits
    rewards = read_table(workspace.finished(plan.study, "aggregate"), "reward_distribution").to_pylist()
    obstacle = _lookahead_obstacle(plan, workspace) if plan.evaluate.wants("lookahead") else None
    notices = [f"`lookahead` is skipped: {obstacle}."] if obstacle else []
    trial_steps: Counter[str] = Counter()
    for repeat in range(plan.repeats):
        venue = Venue(workspace, plan, repeat, plan.evaluate.max_steps, draft)
        choices = _choose(venue, plan, Evidence(audits, rewards, {}, {}), run_jobs, with_lookahead=not obstacle)
        choices.save(choices_path(draft, repeat))
        notices += [notice for notice in choices.notices if notice not in notices]
        jobs = _test_jobs(venue, plan, choices)
        for job, played in zip(jobs, run_jobs(jobs), strict=True):
            trial_steps.update(dict.fromkeys(job.episodes, played.trial_steps))
    for notice in notices:
        logger.warning("%s", notice)
    write_json(draft / "notes.json", "notes", {"notices": notices, "trial_steps": +trial_steps})


def _choose(
    venue: Venue, plan: EvaluatePlan, evidence: Evidence, run_jobs: RunJobs, *, with_lookahead: bool
) -> Choices:
    names = [member.name for member in plan.members]
    whole = Contest(venue, plan, Subset("", names), evidence, run_jobs).hold(with_lookahead=with_lookahead)
    subsets = {
        subset.name: Contest(venue, plan, subset, evidence, run_jobs).hold(with_lookahead=False)
        for subset in subsets_of(names, plan.subsets, np.random.default_rng([plan.seed, venue.repeat]))
    }
    return whole.model_copy(update={"subsets": subsets})


def _test_jobs(venue: Venue, plan: EvaluatePlan, choices: Choices) -> list[PlayJob]:
    recipes = choices.every_recipe()
    counts = {method: plan.evaluate.test_episodes(split_method(method)[0]) for method in recipes}
    rivals = [method for method in recipes if split_method(method)[0] in ("best_single", "random")]
    counts |= dict.fromkeys(rivals, max(counts.values()))  # every method is paired with these
    # A table that never switches is its one actor. Live labels are still asked for: they are the method's cost.
    plain = {method: recipe if recipe.labeller == "llm" else recipe.simplest() for method, recipe in recipes.items()}
    alike: dict[str, dict[str, range]] = defaultdict(dict)
    for method, recipe in plain.items():
        alike[recipe.model_dump_json()][method] = range(counts[method])
    jobs = [PlayJob(venue, plain[next(iter(episodes))], "test", episodes) for episodes in alike.values()]
    return sorted(jobs, key=lambda job: job.recipe.rule != "lookahead")  # the longest job starts first


def _lookahead_obstacle(plan: EvaluatePlan, workspace: Workspace) -> str | None:
    game = make_game(plan.env)
    if game.info.kind == "atari":
        return None
    sampled = read_table(workspace.finished(plan.study, "sample"), "episodes").to_pydict()
    limit = min(plan.evaluate.max_steps, getattr(game.env.spec, "max_episode_steps", None) or plan.evaluate.max_steps)
    if (limit if any(sampled["truncated"]) else min(limit, max(sampled["steps"]))) > MAX_REPLAYED_STEPS:
        return f"a state is restored by replaying its episode, too slow beyond {MAX_REPLAYED_STEPS:,} steps"
    if not can_restore(game, make_game(plan.env), episode_seed(plan.seed, 0, "sample", 0)):
        return f"{plan.env.id} does not repeat an episode from its seed, so its state cannot be restored"
    return None
