"""A language model writes rules from evidence of where the members differ, and revises them from their results."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from llmens.llm.client import Llm, NoUsableReplyError
from llmens.situations.advantages import (
    Comparison,
    Condition,
    Estimate,
    Finding,
    Trials,
    findings,
    first_match,
    fit_thresholds,
    held_out_lead,
)
from llmens.situations.formula import GRAMMAR, Variable, parse_formula
from llmens.situations.labellers.rules import Rule, RulesLabeller
from llmens.situations.variables import Floats, needed_by, quantiles, variable_values

logger = logging.getLogger(__name__)

SETS = 4
"""The sets of rules that a reply is asked for."""
LEADERS = 2
"""The sets of a round that play whole episodes."""
_FINALISTS = 3
_LEVELS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
_LIMIT_FACTOR = 30  # a reply may have this many times llm.max_tokens


# These classes are the schema of the reply, and so part of the key of stored replies. A docstring would enter it.
class _Derived(BaseModel):
    name: str
    formula: str
    description: str


class _Condition(BaseModel):
    formula: str
    comparison: Comparison
    threshold: Annotated[float, Field(allow_inf_nan=False)]


class Named(BaseModel):
    name: str
    description: str


class _Situation(Named):
    conditions: Annotated[list[_Condition], Field(min_length=1, max_length=4)]


class _RuleSet(BaseModel):
    idea: str
    variables: Annotated[list[_Derived], Field(max_length=8)]
    situations: Annotated[list[_Situation], Field(min_length=1, max_length=7)]
    otherwise: Named


class _Reply(BaseModel):
    sets: Annotated[list[_RuleSet], Field(min_length=1, max_length=2 * SETS)]


@dataclass(eq=False)
class Proposal:
    """One set of rules, with its thresholds fitted, and what is known of it."""

    round: int
    """The round in which the model wrote the set, counted from 1. It is 0 for the tree."""
    number: int
    """The set's place in its reply, counted from 1."""
    idea: str
    rules: RulesLabeller | None = None
    problem: str | None = None
    """Why the set could not be used. It then has no rules."""
    findings: list[Finding] = field(default_factory=list)
    lead: Estimate = Estimate(np.nan, np.nan)  # noqa: RUF009  # immutable
    """The held-out lead of its table over the member that is best alone, at each switch."""
    scores: list[float] = field(default_factory=list)
    """The scores of the whole episodes that its table played, on consecutive seeds."""

    @property
    def table(self) -> list[int]:
        return [finding.best for finding in self.findings]

    def estimate_advantages(self, trials: Trials) -> None:
        """Fill in `findings` and `lead`."""
        assert self.rules
        labels = np.array([-1 if one is None else one for one in self.rules.situations_of(trials.states)])
        self.findings = findings(trials, labels, len(self.rules.situations))
        self.lead = held_out_lead(trials, labels, self.table)


class Evidence(NamedTuple):
    """What the model is shown of the task and the members."""

    description: str
    variables: Sequence[Variable]
    scores: Mapping[str, Floats]
    """The scores of each member's sampled episodes."""
    failures: Sequence[str]
    """Sentences on how the members' episodes end badly."""
    trials: Trials
    tree: RulesLabeller | None


class Revision(NamedTuple):
    proposals: list[Proposal]
    """The tree, if there is one, and then every set that the model wrote."""
    prompts: list[str]
    first: Proposal
    """The best set of the first round."""
    final: Proposal
    """The best set of all rounds."""
    notices: list[str]


Play = Callable[[Sequence[Proposal | None], range], list[list[float]]]
"""Play each proposal's table on the given `search` episodes, and return the scores. None plays the best member."""


def revise_rules(llm: Llm, evidence: Evidence, play: Play, rounds: int, episodes: int) -> Revision:
    """Ask for sets of rules once a round, and show the model the results of all earlier rounds.

    The best few sets finally play twice as many new episodes, since the highest of many means is partly luck.
    """
    trials, seeds = evidence.trials, range(episodes)
    trees = [Proposal(0, 1, "A decision tree.", evidence.tree)] if evidence.tree else []
    for tree in trees:
        tree.estimate_advantages(trials)
    alone, *scores = play([None, *trees], seeds)
    for tree, own in zip(trees, scores, strict=True):
        tree.scores = own
    proposals, prompts, notices = list[Proposal](), list[str](), list[str]()
    for number in range(1, rounds + 1):
        prompts.append(_prompt(evidence, [*trees, *proposals], alone, number, rounds))
        try:
            new = _ask(llm, prompts[-1], evidence, number)
        except NoUsableReplyError:
            if not proposals:
                raise
            notices.append(f"The model gave no usable rules in round {number}, so its earlier rounds' best are used.")
            break
        usable = [one for one in new if one.rules]
        leaders = sorted(usable, key=lambda one: -np.nan_to_num(one.lead.mean))[:LEADERS]
        for leader, own in zip(leaders, play(leaders, seeds), strict=True):
            leader.scores = own
        proposals += new
        best = max(np.mean(one.scores) for one in leaders)
        logger.info(
            "Round %d of rules: the best set scored %.4g, and the best member %.4g.", number, best, np.mean(alone)
        )
    played = sorted((one for one in proposals if one.scores), key=lambda one: -np.mean(one.scores))
    first, finalists = next(one for one in played if one.round == 1), played[:_FINALISTS]
    if len(finalists) > 1:
        for finalist, own in zip(finalists, play(finalists, range(episodes, 3 * episodes)), strict=True):
            finalist.scores = finalist.scores + own
    final = max(finalists, key=lambda one: np.mean(one.scores))
    return Revision([*trees, *proposals], prompts, first, final, notices)


def _ask(llm: Llm, prompt: str, evidence: Evidence, number: int) -> list[Proposal]:
    """Return the sets of one reply. Only a reply without any usable set is asked for again."""
    proposals: list[Proposal] = []

    def check(reply: _Reply) -> None:
        proposals[:] = [Proposal(number, place, _one_line(one.idea)) for place, one in enumerate(reply.sets, start=1)]
        for proposal, written in zip(proposals, reply.sets, strict=True):
            try:
                proposal.rules = _fitted_rules(written, evidence)
                proposal.estimate_advantages(evidence.trials)
            except ValidationError as error:  # its own text holds pydantic's version, which would enter the next key
                proposal.problem = "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())
            except ValueError as error:
                proposal.problem = _one_line(str(error))
        if all(one.problem for one in proposals):
            raise ValueError(" ".join(f"Set {one.number}: {one.problem}" for one in proposals))

    llm.generate(prompt, _Reply, check, _LIMIT_FACTOR)
    return proposals


def _fitted_rules(written: _RuleSet, evidence: Evidence) -> RulesLabeller:
    """Parse a set and fit its thresholds, or raise ValueError with the cause. No text of the model's is run."""
    trials, variables = evidence.trials.pick(~evidence.trials.held_out), list(evidence.variables)
    for one in written.variables:
        variable = Variable(name=one.name, value=_one_line(one.formula, None), description=_one_line(one.description))
        if variable.name in [known.name for known in variables]:
            raise ValueError(f'there is a variable "{variable.name}" already. Give yours another name.')
        variables.append(variable)
    rules = [
        [Condition(_one_line(one.formula, None), one.comparison, one.threshold) for one in situation.conditions]
        for situation in written.situations
    ] + [[]]
    values = variable_values(variables, trials.states)
    columns = {one.formula: _column(one.formula, values, trials.states) for rule in rules for one in rule}
    rules = fit_thresholds(rules, columns, trials.weighted_advantages)
    named = [*written.situations, written.otherwise]
    occurring = np.unique(first_match(rules, columns)).tolist()
    if len(occurring) < 2:
        raise ValueError(f'every state is "{named[occurring[0]].name}". Look at the quantiles of the variables.')
    whens = [" and ".join(map(str, rules[place])) for place in occurring[:-1]] + ["otherwise"]
    kept = [
        Rule(name=_one_line(named[place].name), description=_one_line(named[place].description), when=when)
        for place, when in zip(occurring, whens, strict=True)
    ]
    known = len(evidence.variables)
    derived = [
        one.model_copy(update={"range": quantiles(values[one.name], [0.001, 0.999]).tolist()})
        for one in variables[known:]
    ]
    names = [one.name for one in derived]
    return RulesLabeller(needed_by(whens + names, variables[:known] + derived), kept, trials.states.shape[1], names)


def _column(text: str, values: dict[str, Floats], states: Floats) -> Floats:
    size = states.shape[1]
    formula = parse_formula(text, {name: place for place, name in enumerate(values, start=size)}, size)
    return np.array([formula(row) for row in np.column_stack([states, *values.values()]).tolist()])


def _one_line(text: str, length: int | None = 400) -> str:
    return " ".join(text.split())[:length]


_PROMPT = """\
Several agents have learnt one task. Every few steps we look at the state, name its situation by rules, and hand \
control to the agent that is best in that situation. Write rules that make this score as high as possible.

# The task
{description}

# The variables of the state
Each has its quantiles in play: 1%, 10%, 25%, 50%, 75%, 90%, 99%.
{variables}

# The agents
Their mean scores alone, in a few episodes each: {scores}.{failures}

# Results so far
We played {episodes} episodes in which an agent was drawn at random every {steps} steps. An agent's advantage in a \
situation is the reward gained, compared with the average agent, each time that it takes over there. Thresholds and \
each situation's best agent were fitted on some of the episodes. Advantages are measured on the others, and ± is a \
standard error. Whole episodes are played on shared seeds, and are the better guide. On those, {best} alone scores \
{alone}.

{results}

# What to write
This is round {number} of {rounds}. {advice}

- Write {sets} sets. Each has its idea in one sentence, 2 to 8 derived variables, and 1 to 7 situations besides the \
one under "otherwise". Few and common situations are measured best.
- A situation applies when all its conditions hold, and the first that applies is taken. Give it a short name, and a \
description of one sentence without its thresholds.
- A condition compares a formula with a threshold. Give your best guess of the threshold, which we then fit. We also \
choose the agents. A situation that never occurs is dropped.
- A formula may use {grammar}. There are no powers and no other functions. A comparison counts as 1 or 0.
- A derived variable is a formula of the variables above and of earlier ones in its own set. Those of the winning set \
are also given to a neural network that learns the task, so define quantities that matter for control."""

_FIRST_ADVICE = "Think about where and why the agents differ, and make the sets unlike each other."
_LATER_ADVICE = (
    "Keep what worked, merge situations that have the same best agent, split those in which no agent clearly leads, "
    "and try one new idea. The best set of all rounds is used, so do not repeat one."
)


def _prompt(evidence: Evidence, known: Sequence[Proposal], alone: Sequence[float], number: int, rounds: int) -> str:
    """Write a round's request. Its numbers are rounded, so that a rerun writes the same text and finds its reply."""
    trials = evidence.trials
    values = variable_values(evidence.variables, trials.states)
    variables = [
        f"- {one.name} ({', '.join(f'{value:g}' for value in quantiles(values[one.name], _LEVELS))})"
        + (f": {one.description}" if one.description else "")
        for one in evidence.variables
    ]
    return _PROMPT.format(
        description=evidence.description,
        variables="\n".join(variables),
        scores=", ".join(f"{name} {_in_words(Estimate.of(evidence.scores[name]))}" for name in trials.members),
        failures="".join(f"\n- {one}" for one in evidence.failures),
        episodes=len(np.unique(trials.episodes)),
        steps=trials.steps,
        best=trials.members[0],
        alone=_in_words(Estimate.of(np.array(alone))),
        results="\n\n".join(_results(one, trials.members, alone) for one in known) or "There are none yet.",
        number=number,
        rounds=rounds,
        advice=_FIRST_ADVICE if number == 1 else _LATER_ADVICE,
        sets=SETS,
        grammar=GRAMMAR,
    )


def _results(proposal: Proposal, members: Sequence[str], alone: Sequence[float]) -> str:
    title = f"Your set {proposal.number} of round {proposal.round}" if proposal.round else "Our own attempt"
    lines = [f"## {title}: {proposal.idea}"]
    if not (rules := proposal.rules):
        return f"{lines[0]}\nIt could not be used: {proposal.problem}"
    lines += [f"{one.name} = {one.value}" for one in rules.variables if one.name in rules.fused_inputs]
    for rule, found in zip(rules.rules, proposal.findings, strict=True):
        advantages = ", ".join(f"{name} {_in_words(one)}" for name, one in zip(members, found.advantages, strict=True))
        lines.append(
            f'- "{rule.name}", when {rule.when}: {found.share:.0%} of steps. Best agent: {members[found.best]}. '
            f"Advantages: {advantages}."
        )
    lines.append(f"Lead over {members[0]} at each switch: {_in_words(proposal.lead)}.")
    if proposal.scores:
        score, gain = Estimate.of(np.array(proposal.scores)), Estimate.of(np.subtract(proposal.scores, alone))
        lines.append(f"Whole episodes: {_in_words(score)}, a gain of {_in_words(gain)} over {members[0]} alone.")
    return "\n".join(lines)


def _in_words(estimate: Estimate) -> str:
    """Write an estimate to the first digit of its error, or to two where that digit is a 1 or a 2."""
    mean, error = estimate
    if not np.isfinite(error):
        return "unknown"
    if error <= 1e-9 * abs(mean):
        return f"{mean + 0.0:.3g}"
    decimals = -int(np.floor(np.log10(error / 3)))
    return " ± ".join(f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}" for value in estimate)
