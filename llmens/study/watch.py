"""`watch`: a test episode of a method beside the same episode of the best single agent."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from llmens.config.plans import EvaluatePlan
from llmens.core.errors import UserError
from llmens.envs.failures import playing
from llmens.envs.state import decode_png, encode_png
from llmens.logs.parquet import read_table
from llmens.methods.subsets import join_method, split_method
from llmens.policies.rollout import advance
from llmens.policies.spec import PolicySpec
from llmens.report.video import Shot, is_our_video, write_video
from llmens.study.arena import PolicyLoader
from llmens.study.evaluate import evaluated_recipe
from llmens.study.play import RunContext
from llmens.study.provenance import as_evaluated
from llmens.study.workspace import Workspace


def record_video(plan: EvaluatePlan, workspace: Workspace, method: str, episode: int, path: Path) -> None:
    if path.exists() and path != workspace.video(plan.study) and not is_our_video(path):
        raise UserError(f"{path} is not a video that this command wrote, and is left as it is. Give another --out.")
    today, plan = plan, as_evaluated(workspace, plan.study)
    best = join_method("best_single", split_method(method)[1])
    recipes = {name: evaluated_recipe(plan, workspace, name) for name in (method, best)}
    logged = read_table(workspace.finished(plan.study, "evaluate"), "episodes").to_pylist()
    tested = sum((row["repeat"], row["phase"], row["method"]) == (0, "test", method) for row in logged)
    if not 0 <= episode < tested:
        raise UserError(f"--episode {episode}: the test episodes of {method} are 0 to {tested - 1}.")
    if recipes[method].labeller == "llm":
        now, then = (one.llm and one.llm.model_dump(exclude={"base_url"}) for one in (today, plan))
        if now != then:
            raise UserError(f"{method} was tested with other settings of llm. Give the same ones to film it.")
        plan = plan.model_copy(update={"llm": today.llm})  # today's address and caps
    arena = PolicyLoader(RunContext(workspace, plan, 0, plan.evaluate.max_steps, None), "cpu")
    env = arena.games.info
    if not env.renders:
        raise UserError(f"{plan.env.id} does not render `rgb_array` frames, so there is nothing to film.")
    sides = {name: _shots(arena, name, recipe, episode) for name, recipe in recipes.items()}
    if not arena.games.checked.side_by_side:
        sides = {name: _played_out(shots) for name, shots in sides.items()}
    write_video(path, sides, fps=max(1, 60 // env.frame_skip) if env.frame_skip else 30)


def _played_out(shots: Iterator[Shot]) -> Iterator[Shot]:
    """Play the whole episode now, and keep its frames compressed until they are filmed."""
    kept = [(encode_png(shot.frame), shot[1:]) for shot in shots]
    return (Shot(decode_png(png), *rest) for png, rest in kept)


def _shots(arena: PolicyLoader, method: str, recipe: PolicySpec, index: int) -> Iterator[Shot]:
    episode = arena.venue.episode("test", index)
    with playing(method), closing(arena.games.take()) as game, arena.labeller(recipe.labeller) as labeller:
        episode.env_state = game
        game.reset(episode.seed)
        policy = arena.policy(recipe, labeller)
        running = [(episode, game)]
        while running:
            running, _ = advance(policy, running, arena.venue.max_steps)
            found = episode.situation
            situation = labeller.situations[found].name if labeller and found is not None else None
            yield Shot(game.frame, situation, recipe.actors[episode.actor].name, episode.score)
