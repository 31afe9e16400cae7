"""A language model writes rules once, after which labels cost nothing.

It fills in comparisons of a variable with a number, not free text: a server can enforce that shape, and the
local model can be led through it.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, create_model

from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo
from llmens.llm.client import Llm
from llmens.situations.formula import Variable
from llmens.situations.labeller import MAX_SITUATIONS
from llmens.situations.labellers.rules import Rule, RulesLabeller, shipped_rules

_MAX_CONDITIONS = 4
_TRIED_STATES = 20_000
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}

_PROMPT = """\
Several agents have learnt this task, and each is better in some situations than in others:

{description}

Divide the task into as few situations as will do, each calling for a different kind of play. Give each a short name, \
a description of one sentence, and conditions on these variables (usual range in brackets):

{variables}

A situation applies when all its conditions hold, and the first that applies is taken. The situation under \
"otherwise" applies when no other does. Every situation must be able to occur."""


class _Named(BaseModel):
    name: str
    description: str


def write_rules(llm: Llm, env: EnvInfo, description: str) -> RulesLabeller:
    shipped = shipped_rules(env)
    if shipped is None:
        raise UserError(
            f"the LLM cannot write rules for {env.name}, whose state variables have no shipped names. "
            "Set the study's `rules` to a file of your own."
        )
    variables = shipped.variables

    def labeller(reply: Any) -> RulesLabeller:
        rules = [
            Rule(name=each.name, description=each.description, when=" and ".join(map(_as_text, each.conditions)))
            for each in reply.situations
        ]
        rules.append(Rule(name=reply.otherwise.name, description=reply.otherwise.description, when="otherwise"))
        return RulesLabeller(variables, rules, shipped.size)

    def check(reply: Any) -> None:
        labeller(reply)
        _check_all_occur(reply, variables)

    prompt = _PROMPT.format(description=description, variables="\n".join(map(_listed, variables)))
    return labeller(llm.generate(prompt, _reply_shape(variables), check))


def _range(variable: Variable) -> list[float]:
    assert variable.range, "every shipped variable has one"
    return variable.range


def _listed(variable: Variable) -> str:
    low, high = _range(variable)
    return f"- {variable.name} ({low:g} to {high:g}): {variable.description}"


def _as_text(condition: Any) -> str:
    return f"{condition.variable} {condition.comparison} {condition.threshold!r}"


def _reply_shape(variables: Sequence[Variable]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        "variable": Literal[tuple(variable.name for variable in variables)],
        "comparison": Literal[tuple(_COMPARISONS)],
        "threshold": Annotated[float, Field(allow_inf_nan=False)],
    }
    condition = create_model("Condition", **fields)
    situation = create_model("Situation", __base__=_Named, conditions=_some(condition, _MAX_CONDITIONS))
    return create_model("Rules", situations=_some(situation, MAX_SITUATIONS - 1), otherwise=_Named)


def _some(item: Any, most: int) -> Any:
    return Annotated[list[item], Field(min_length=1, max_length=most)]


def _check_all_occur(reply: Any, variables: Sequence[Variable]) -> None:
    """Try states drawn from the cells into which the thresholds cut the ranges, so that a narrow cell is not missed."""
    rng = np.random.default_rng(0)  # the same reply must always get the same verdict
    conditions = [condition for situation in reply.situations for condition in situation.conditions]
    values = {}
    for variable in variables:
        low, high = _range(variable)
        cuts = [condition.threshold for condition in conditions if condition.variable == variable.name]
        edges = np.unique(np.clip([low, high, *cuts], low, high))
        values[variable.name] = rng.choice([*edges, *(edges[1:] + edges[:-1]) / 2], _TRIED_STATES)
    unclaimed = np.ones(_TRIED_STATES, bool)
    for situation in reply.situations:
        holds = np.all([_COMPARISONS[c.comparison](values[c.variable], c.threshold) for c in situation.conditions], 0)
        if not (holds & unclaimed).any():
            raise ValueError(
                f'"{situation.name}" can never occur: its conditions contradict each other or the ranges, '
                "or earlier situations cover them."
            )
        unclaimed &= ~holds
    if not unclaimed.any():
        raise ValueError('"otherwise" can never occur, as the others cover everything. Move the last of them there.')
