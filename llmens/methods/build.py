"""From a recipe to the policy that plays it."""

from llmens.agents.pool import Pool
from llmens.envs.checking import Games
from llmens.methods.controls import ChanceChooser
from llmens.methods.gate import Gate, GateChooser, Panel
from llmens.methods.llm_ens import OnlineChooser
from llmens.methods.lookahead import LookaheadChooser
from llmens.policies.policy import Chooser, Policy
from llmens.policies.selectors import Table, TableChooser
from llmens.policies.spec import Recipe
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
