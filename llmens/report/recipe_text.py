"""How a method plays, in plain words."""

from llmens.policies.spec import Actor, PolicySpec
from llmens.report.findings import Findings
from llmens.report.text import counted

_SITUATIONS_IN_WORDS = 8


def actor_name(actor: Actor) -> str:
    if actor.kind == "random":
        return "random play"
    name = f"the pool's {actor.name}" if actor.kind == "committee" else actor.name
    return name if actor.temperature is None else f"{name} at temperature {actor.temperature:g}"


def situation_names(findings: Findings, labeller: str | None) -> dict[int, str]:
    own = findings.situations[findings.situations["labeller"] == labeller].sort_values("situation")
    return dict(zip(own["situation"], own["name"], strict=True))


def describe(recipe: PolicySpec, names: dict[int, str]) -> str:
    """For the rules that can be selected, which the references' cannot."""
    every = "At every step" if recipe.interval == 1 else f"Every {recipe.interval} steps"
    opening = f'{every} the labeller "{recipe.labeller}" names the situation'
    if sole := sole_actor(recipe):
        words = f"Every action comes from {actor_name(sole)}."
    elif recipe.rule == "gate":
        words = (
            f"At every step each of {counted(len(recipe.actors), 'member')} proposes an action, and a gate that "
            'reads their features picks one, as index.html shows under "Whom the gate trusts, and why".'
        )
    elif recipe.rule == "online":
        words = f"{opening}, and the agent with the highest mean reward in it so far acts."
    elif len(recipe.table) > _SITUATIONS_IN_WORDS:
        words = (
            f"{opening}, one of {len(recipe.table)}, and one of {len(set(recipe.table))} actors takes over, "
            'as index.html shows under "Who is best in which situation".'
        )
    else:
        duties: dict[str, list[str]] = {}
        for situation, actor in enumerate(recipe.table):
            duties.setdefault(actor_name(recipe.actors[actor]), []).append(f'"{names.get(situation, situation)}"')
        words = f"{opening}: {'; '.join(f'{actor} acts in ' + ', '.join(own) for actor, own in duties.items())}."
    return words + (f" With probability {recipe.epsilon:g} an action is random instead." if recipe.epsilon else "")


def sole_actor(recipe: PolicySpec) -> Actor | None:
    return None if recipe.switches else recipe.actors[recipe.table[0] if recipe.table else 0]
