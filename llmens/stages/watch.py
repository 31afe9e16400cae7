"""`watch`: a test episode of a method beside the same episode of the best single agent."""

from collections.abc import Iterator
from pathlib import Path

from llmens.config.plans import EvaluatePlan
from llmens.config.subsets import join_method, split_method
from llmens.ensemble.recipe import Recipe
from llmens.errors import UserError
from llmens.report.video import Shot, write_video
from llmens.rollout import advance
from llmens.stages.arena import Arena
from llmens.stages.evaluate import evaluated_recipe
from llmens.stages.play import Venue
from llmens.stages.provenance import as_evaluated
from llmens.workspace import Workspace


def film(plan: EvaluatePlan, workspace: Workspace, method: str, episode: int, path: Path) -> None:
    today, plan = plan, as_evaluated(workspace, plan)
    best = join_method("best_single", split_method(method)[1])
    recipes = {name: evaluated_recipe(plan, workspace, name) for name in (method, best)}
    if not 0 <= episode < (tested := plan.evaluate.test_episodes(split_method(method)[0])):
        raise UserError(f"--episode {episode}: the test episodes of {method} are 0 to {tested - 1}.")
    if recipes[method].labeller == "llm":
        now, then = (one.llm and one.llm.model_dump(exclude={"base_url"}) for one in (today, plan))
        if now != then:
            raise UserError(f"{method} was tested with other settings of llm. Give the same ones to film it.")
        plan = plan.model_copy(update={"llm": today.llm})  # today's address and caps
    arena = Arena(Venue(workspace, plan, 0, plan.evaluate.max_steps, None), "cpu")
    env = arena.games.info
    if not env.renders:
        raise UserError(f"{plan.env.id} does not render `rgb_array` frames, so there is nothing to film.")
    sides = {name: _shots(arena, recipe, episode) for name, recipe in recipes.items()}
    write_video(path, sides, fps=max(1, 60 // env.frame_skip) if env.frame_skip else 30)


def _shots(arena: Arena, recipe: Recipe, index: int) -> Iterator[Shot]:
    episode = arena.venue.episode("test", index)
    episode.scene = game = arena.games.take()
    game.reset(episode.seed)
    with arena.labeller(recipe.labeller) as labeller:
        policy = arena.policy(recipe, labeller)
        running = [(episode, game)]
        while running:
            running, _ = advance(policy, running, arena.venue.max_steps)
            found = episode.situation
            situation = labeller.situations[found].name if labeller and found is not None else None
            yield Shot(game.frame, situation, recipe.actors[episode.actor].name, episode.score)
