"""From a recipe to the policy that plays it."""

from llmens.agents.pool import Pool
from llmens.envs.checking import EnvPool
from llmens.methods.controls import ChanceChooser
from llmens.methods.gate import Gate, GateChooser, Panel
from llmens.methods.llm_ens import OnlineChooser
from llmens.methods.lookahead import LookaheadChooser
from llmens.policies.policy import Policy, Selector
from llmens.policies.selectors import Table, TableChooser
from llmens.policies.spec import PolicySpec
from llmens.situations.labeller import Labeller


def build_policy(
    recipe: PolicySpec,
    pool: Pool,
    labeller: Labeller | None = None,
    games: EnvPool | None = None,
    gate: Gate | None = None,
) -> Policy:
    selector: Selector | None = None
    match recipe.rule:
        case "table":
            assert labeller
            selector = TableChooser(labeller, Table(tuple(recipe.table), recipe.interval))
        case "online":
            assert labeller and recipe.memory
            selector = OnlineChooser(labeller, recipe.memory, recipe.interval)
        case "gate":
            assert gate
            selector = GateChooser(Panel(pool, recipe, labeller), gate)
        case "random_switch":
            selector = ChanceChooser(range(len(recipe.actors)), [1] * len(recipe.actors), recipe.interval)
        case "shuffled":
            selector = ChanceChooser(recipe.table, recipe.shares, recipe.interval)
        case "lookahead":
            assert games
            selector = LookaheadChooser(pool, recipe, games)
    return Policy(pool, recipe.actors, recipe.epsilon, selector)
