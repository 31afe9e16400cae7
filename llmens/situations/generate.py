"""A language model defines an environment's situations from its description: it names them, or writes rules."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, create_model

from llmens.core.errors import UserError
from llmens.core.typed_files import read_yaml
from llmens.envs.config import EnvInfo
from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from llmens.rules.formula import Variable
from llmens.rules.rule_set import ParsedRules, Rule, RuleSet
from llmens.rules.situation import MAX_SITUATIONS, Situation, check_situations
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.proposals import Named
from llmens.situations.rules_file import shipped_rule_set


@cache
def shipped_description(env_name: str) -> str | None:
    """Return the shipped paragraph on an environment's task, actions, rewards and end, by its `EnvInfo.name`."""
    return dict(read_yaml(Path(__file__).with_name("descriptions.yaml"))).get(env_name)


_SERVER_PROMPT = """\
Several agents have learnt to play {env_name}, and each is good at different parts of it. We want to hand control to \
the best agent for the situation at hand.

About {env_name}:
{description}

Divide the game into situations that call for different behaviour. Use as few as will do, and at least two. Every \
moment of play should belong to exactly one, and it must be possible to tell which from a single picture of the \
screen. Give each a short name, and a description of one sentence that says what is on the screen."""

# A small model follows examples, not instructions. Neither example is a game that llmens ships.
_LOCAL_PROMPT = """\
Say when the player of each game has to play differently, and name each such situation.

Game: The agent drives a racing car around a track. Hitting another car ends the race. The goal is to finish quickly.
 {"situations": [ {"when": "The car is alone on the track.", "name": "speeding"}, \
{"when": "The car is about to hit another car.", "name": "avoiding a crash"} ]}

Game: The agent steers a diver who catches fish while sharks chase him. The goal is to survive and score.
 {"situations": [ {"when": "The diver is close to a fish.", "name": "catching fish"}, \
{"when": "A shark is close to the diver.", "name": "escaping"}, {"when": "The water is empty.", "name": "searching"} ]}

Game: """


# These classes are the schema of the reply. Their fields and docstrings are part of the key of stored replies.
class SituationsReply(BaseModel):
    situations: Annotated[list[Situation], Field(min_length=2, max_length=MAX_SITUATIONS)]

    def named(self) -> list[Situation]:
        return self.situations


class _LocalSituation(BaseModel):
    when: str
    name: str


class LocalSituationsReply(BaseModel):
    """A small model does better if it says what is happening first, and names that afterwards."""

    situations: Annotated[list[_LocalSituation], Field(min_length=2, max_length=3)]

    def named(self) -> list[Situation]:
        return [Situation(name=each.name, description=each.when) for each in self.situations]


def situations_question(
    settings: LlmSettings, env_name: str, description: str
) -> tuple[str, type[SituationsReply | LocalSituationsReply]]:
    """Return the prompt that asks for situations, and the type that its reply must have."""
    if settings.backend == "openai":
        return _SERVER_PROMPT.format(env_name=env_name, description=description.strip()), SituationsReply
    # Told of the actions, a small model lists them as the situations.
    sentences = re.split(r"(?<=[a-z]{2}\.) |(?<=\d\.) ", " ".join(description.split()))
    kept = [sentence for sentence in sentences if not re.search(r"\bactions\b", sentence)]
    return _LOCAL_PROMPT + " ".join(kept or sentences), LocalSituationsReply


def generate_situations(llm: Llm, env_name: str, description: str) -> list[Situation]:
    def check(reply: SituationsReply | LocalSituationsReply) -> None:
        check_situations(situations := reply.named())
        if not all(situation.description for situation in situations):
            raise ValueError("every situation needs a description")

    prompt, reply_type = situations_question(llm.settings, env_name, description)
    return llm.generate(prompt, reply_type, check).named()


_MAX_CONDITIONS = 4
_TRIED_STATES = 20_000

_RULES_PROMPT = """\
Several agents have learnt this task, and each is better in some situations than in others:

{description}

Divide the task into as few situations as will do, each calling for a different kind of play. Give each a short name, \
a description of one sentence, and conditions on these variables (usual range in brackets):

{variables}

A situation applies when all its conditions hold, and the first that applies is taken. The situation under \
"otherwise" applies when no other does. Every situation must be able to occur."""


def write_rules(llm: Llm, env: EnvInfo, description: str) -> RulesLabeller:
    """Have the model write rules, after which labels cost nothing.

    It fills in comparisons of a variable with a number, since a schema can enforce that form but not a formula's.
    """
    shipped = shipped_rule_set(env)
    if shipped is None:
        raise UserError(
            f"the LLM cannot write rules for {env.name}, whose state variables have no shipped names. "
            "Set the study's `rules` to a file of your own."
        )
    variables = shipped.variables
    ranges = {variable.name: variable.range for variable in variables if variable.range}  # every shipped one has it

    def labeller(reply: Any) -> RulesLabeller:
        rules = []
        for each in reply.situations:
            when = " and ".join(f"{one.variable} {one.comparison} {one.threshold!r}" for one in each.conditions)
            rules.append(Rule(name=each.name, description=each.description, when=when))
        rules.append(Rule(name=reply.otherwise.name, description=reply.otherwise.description, when="otherwise"))
        return RulesLabeller(RuleSet(variables=variables, rules=rules, size=shipped.size))

    def check(reply: Any) -> None:
        _check_all_occur(reply, labeller(reply).rule_set.rules, ranges)

    meanings = {variable.name: variable.description for variable in variables}
    listed = [f"- {name} ({low:g} to {high:g}): {meanings[name]}" for name, (low, high) in ranges.items()]
    prompt = _RULES_PROMPT.format(description=description, variables="\n".join(listed))
    return labeller(llm.generate(prompt, _reply_type(variables), check))


def _reply_type(variables: Sequence[Variable]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        "variable": Literal[tuple(variable.name for variable in variables)],
        "comparison": Literal["<", "<=", ">", ">="],
        "threshold": Annotated[float, Field(allow_inf_nan=False)],
    }
    condition = create_model("Condition", **fields)
    situation = create_model("Situation", __base__=Named, conditions=_list_of(condition, _MAX_CONDITIONS))
    return create_model("Rules", situations=_list_of(situation, MAX_SITUATIONS - 1), otherwise=Named)


def _list_of(item: Any, most: int) -> Any:
    return Annotated[list[item], Field(min_length=1, max_length=most)]


def _check_all_occur(reply: Any, rules: list[Rule], ranges: Mapping[str, list[float]]) -> None:
    """Try states drawn from the cells into which the thresholds cut the ranges, so that a narrow cell is not missed."""
    rng = np.random.default_rng(0)  # the same reply must always get the same verdict
    conditions, columns = [one for situation in reply.situations for one in situation.conditions], []
    for name, (low, high) in ranges.items():
        cuts = [one.threshold for one in conditions if one.variable == name]
        edges = np.unique(np.clip([low, high, *cuts], low, high))
        columns.append(rng.choice([*edges, *(edges[1:] + edges[:-1]) / 2], _TRIED_STATES))
    fields = [Variable(name=name, value=f"state[{place}]") for place, name in enumerate(ranges)]
    occurring, _ = ParsedRules(RuleSet(variables=fields, rules=rules, size=len(fields))).apply(np.column_stack(columns))
    for index, situation in enumerate(reply.situations):
        if index not in occurring:
            raise ValueError(
                f'"{situation.name}" can never occur: its conditions contradict each other or the ranges, '
                "or earlier situations cover them."
            )
    if len(reply.situations) not in occurring:
        raise ValueError('"otherwise" can never occur, as the others cover everything. Move the last of them there.')
