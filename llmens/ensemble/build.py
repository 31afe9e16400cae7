"""From a recipe to the policy that plays it."""

from llmens.agents.pool import Pool
from llmens.ensemble.gate import Gate, GateChooser, Panel
from llmens.ensemble.llm_ens import OnlineChooser
from llmens.ensemble.lookahead import LookaheadChooser
from llmens.ensemble.policy import Chooser, Policy
from llmens.ensemble.recipe import Recipe
from llmens.ensemble.references import ChanceChooser
from llmens.ensemble.switching import Table, TableChooser
from llmens.rollout import Games
from llmens.situations.labeller import Labeller


def build_policy(
    recipe: Recipe, pool: Pool, labeller: Labeller | None = None, games: Games | None = None, gate: Gate | None = None
) -> Policy:
    chooser: Chooser | None = None
    match recipe.rule:
        case "table":
            assert labeller
            chooser = TableChooser(labeller, Table(tuple(recipe.table), recipe.interval))
        case "online":
            assert labeller and recipe.memory
            chooser = OnlineChooser(labeller, recipe.memory, recipe.interval)
        case "gate":
            assert gate
            chooser = GateChooser(Panel(pool, recipe, labeller), gate)
        case "random_switch":
            chooser = ChanceChooser(range(len(recipe.actors)), [1] * len(recipe.actors), recipe.interval)
        case "shuffled":
            chooser = ChanceChooser(recipe.table, recipe.shares, recipe.interval)
        case "lookahead":
            assert games
            chooser = LookaheadChooser(pool, recipe, games)
    return Policy(pool, recipe.actors, recipe.epsilon, chooser)
