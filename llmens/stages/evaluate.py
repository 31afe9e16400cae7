"""`evaluate`: make every choice on search and validation episodes, then play the test episodes once."""

import logging
from collections import Counter, defaultdict
from pathlib import Path

from llmens.config.plans import EvaluatePlan
from llmens.ensemble.choices import Choices
from llmens.ensemble.recipe import Recipe
from llmens.envs.game import can_restore
from llmens.envs.make import make_game
from llmens.errors import UserError, did_you_mean
from llmens.files import write_json
from llmens.logs.parquet import read_table
from llmens.seeds import episode_seed
from llmens.stages.contest import Contest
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
    choices = Choices.load(choices_path(workspace.finished(plan.study, "evaluate"), 0))
    recipes = choices.recipes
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
        choices = Contest(venue, plan, audits, rewards, run_jobs).hold(with_lookahead=not obstacle)
        choices.save(choices_path(draft, repeat))
        jobs = _test_jobs(venue, plan, choices)
        for job, played in zip(jobs, run_jobs(jobs), strict=True):
            trial_steps.update(dict.fromkeys(job.episodes, played.trial_steps))
    for notice in notices:
        logger.warning("%s", notice)
    write_json(draft / "notes.json", "notes", {"notices": notices, "trial_steps": +trial_steps})


def _test_jobs(venue: Venue, plan: EvaluatePlan, choices: Choices) -> list[PlayJob]:
    counts = {method: plan.evaluate.test_episodes(method) for method in choices.recipes}
    for rival in ("best_single", "random"):  # every method is paired with these
        counts[rival] = max(counts.values())
    # A table that never switches is its one actor. Live labels are still asked for: they are the method's cost.
    plain = {
        method: recipe if recipe.labeller == "llm" else recipe.simplest() for method, recipe in choices.recipes.items()
    }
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
