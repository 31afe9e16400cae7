"""A controller as a model writes it, and what becomes known of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from llmens.core.errors import did_you_mean
from llmens.core.objective import Measures, Objective
from llmens.envs.config import EnvInfo
from llmens.rules.controller import Controller
from llmens.rules.formula import Floats, Variable, state_size
from llmens.rules.rule_set import Constant, ParsedRules, Rule, RuleSet
from llmens.situations.advantages import Finding, Trials, findings
from llmens.situations.responses import Trace
from llmens.situations.variables import quantiles

PROPOSALS = 4
"""The controllers that a reply is asked for."""

_Number = Annotated[float, Field(allow_inf_nan=False)]


# These classes are the schema of the reply, and so part of the key of stored replies. A docstring would enter it.
class Named(BaseModel):
    name: str
    description: str


class _Constant(Named):
    value: _Number
    low: _Number
    high: _Number


class _Derived(Named):
    formula: str


class _Situation(Named):
    when: str
    action: list[str]
    agent: str


class Written(BaseModel):
    idea: str
    constants: Annotated[list[_Constant], Field(max_length=20)]
    variables: Annotated[list[_Derived], Field(max_length=20)]
    situations: Annotated[list[_Situation], Field(min_length=1, max_length=8)]


class Reply(BaseModel):
    controllers: Annotated[list[Written], Field(min_length=1, max_length=2 * PROPOSALS)]


class Outcome(NamedTuple):
    """The episodes that a policy played on consecutive seeds."""

    scores: Sequence[float] = ()
    measures: Sequence[Measures] = ()
    traces: Sequence[Trace] = ()
    """They are empty where observations are not stored."""


@dataclass(eq=False)
class Proposal:
    round: int
    """The round in which the model wrote it, counted from 1. It is 0 for the tree."""
    number: int
    """Its place in its reply, counted from 1."""
    idea: str
    rules: RuleSet | None = None
    problem: str | None = None
    """Why it could not be used. It then has no rules."""
    findings: list[Finding] = field(default_factory=list)
    """What the trials say of each situation, if any were played."""
    outcome: Outcome = field(default_factory=Outcome)

    def estimate_advantages(self, trials: Trials | None) -> None:
        if self.rules and trials:
            self.findings = findings(trials, ParsedRules(self.rules).apply(trials.states)[0], len(self.rules.rules))


class Evidence(NamedTuple):
    """What the model is shown of the task and the members."""

    description: str
    env: EnvInfo
    objective: Objective
    variables: Sequence[Variable]
    states: Floats
    """A sample of those that the members met."""
    scores: dict[str, Floats]
    """The scores of each member's sampled episodes, the best member first."""
    failures: Sequence[str]
    """Sentences on how the members' episodes end badly."""
    traces: Sequence[Trace]
    """Stored episodes of the members and of random play."""
    trials: Trials | None
    tree: RuleSet | None


def as_rule_set(written: Written, evidence: Evidence) -> RuleSet:
    """Parse a controller, or raise ValueError with the cause. No text of the model's is run."""
    constants = [
        Constant(
            name=one.name,
            value=one.value,
            range=[min(one.low, one.high, one.value), max(one.low, one.high, one.value)],
            description=one_line(one.description),
        )
        for one in written.constants
    ]
    variables = list(evidence.variables)
    for one in written.variables:
        variable = Variable(name=one.name, value=one_line(one.formula, None), description=one_line(one.description))
        if variable.name in [known.name for known in variables]:
            raise ValueError(f'there is a variable "{variable.name}" already. Give yours another name.')
        variables.append(variable)
    rules = [_rule(one, list(evidence.scores)) for one in written.situations]
    rule_set = RuleSet(variables=variables, rules=rules, size=state_size(evidence.env), constants=constants)
    controller = Controller(rule_set, evidence.env.action_space)
    values, known = controller.variables.by_name(evidence.states, controller.constants), len(evidence.variables)
    derived = [
        one.model_copy(update={"range": quantiles(values[one.name], [0.001, 0.999]).tolist()})
        for one in variables[known:]
    ]
    offered = {"variables": variables[:known] + derived, "fused_inputs": [one.name for one in derived]}
    return rule_set.model_copy(update=offered).without_unread()


def _rule(written: _Situation, members: Sequence[str]) -> Rule:
    name, agent = one_line(written.name, 100), one_line(written.agent)
    action = [one_line(text, None) for text in written.action if text.strip()]
    if bool(agent) == bool(action):
        raise ValueError(f'situation "{name}": give either its "action" or its "agent", and leave the other empty.')
    if agent and agent not in members:
        raise ValueError(f'situation "{name}": no agent "{agent}". {did_you_mean(agent, members)}')
    description, when = one_line(written.description), one_line(written.when, None)
    return Rule(name=name, description=description, when=when, member=agent or None, action=action)


def one_line(text: str, length: int | None = 400) -> str:
    return " ".join(text.split())[:length]
