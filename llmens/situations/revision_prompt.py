"""The request for a round of controllers. Its numbers are rounded, so that a rerun finds its stored reply."""

from collections.abc import Sequence

import numpy as np

from llmens.rules.controller import wanted_form
from llmens.rules.formula import GRAMMAR
from llmens.rules.rule_set import ParsedRules, RuleSet
from llmens.situations.advantages import Estimate
from llmens.situations.proposals import PROPOSALS, Evidence, Outcome, Proposal
from llmens.situations.responses import Response, responses
from llmens.situations.variables import quantiles, rounded, variable_values

_LEVELS = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
_SHOWN_EPISODES = 2  # of the best controllers so far, each its worst
_SHOWN_STEPS, _LAST_STEPS = 14, 4
_SHOWN_VARIABLES = 24

_PROMPT = """\
Several agents have learnt one task, but not well. Write controllers that do it better. A controller is a short list \
of situations. In each, either formulas give the action or one of the agents acts.

# The task
{description}

The aim is the highest {objective}.{limits}

# The variables of the state
Each has its quantiles in play: 1%, 10%, 25%, 50%, 75%, 90%, 99%.
{variables}
{responses}
# The agents
Their scores in a few episodes each: {scores}.{failures}
{episode}
# Results so far
All play the same seeds, and one that falls behind stops early. ± is a standard error.

{results}

# What to write
This is round {number} of {rounds}. {advice}

- Write {count} controllers. Each has its idea in one sentence, up to 10 constants, up to 10 derived variables, and 1 \
to 6 situations. It has no memory, and is applied afresh at every step.
- The first situation whose `when` holds is taken. The last one's `when` must be "otherwise". Give each a short name, \
and a description of one sentence for an engineer.
- A situation's `action` is a list of {form}.{masks} Then its `agent` is "". To let an agent act instead, give its \
name as `agent`, and an empty `action`.
- A constant has your best guess as its `value`. The best controller's constants are then tuned between `low` and \
`high`, in few episodes. So make constants only of the numbers that matter and that you are unsure of.
- A formula may use {grammar}, and constants by their names. A comparison counts as 1 or 0.
- A derived variable is a formula of the state's variables, the constants, and earlier ones of the same controller."""

_FIRST_ADVICE = "Think about how the task works and where the agents fail, and make the controllers unlike each other."
_LATER_ADVICE = (
    "Work out why the worst episodes went wrong. Keep what worked, mend what did not, and try one new idea. The best "
    "controller of all rounds is used, so do not repeat one."
)


def revision_prompt(
    evidence: Evidence, known: Sequence[Proposal], ranking: Sequence[Proposal], alone: Outcome, number: int, rounds: int
) -> str:
    """`known` holds all proposals so far, `ranking` the usable ones, and `alone` the best member's play."""
    values, best = variable_values(evidence.variables, evidence.states), [*evidence.scores]
    variables = [
        f"- {one.name} ({', '.join(f'{value:g}' for value in quantiles(values[one.name], _LEVELS))})"
        + (f": {one.description}" if one.description else "")
        for one in evidence.variables
    ]
    changes = responses(evidence.traces, evidence.variables, evidence.env.action_space)
    limits = [f"The mean total of {key} may be at most {limit:g}." for key, limit in evidence.objective.limits.items()]
    results = [f"{best[0]} alone: {_scores(alone, evidence)}."]
    results += [_results(one, evidence, alone, one in ranking[:_SHOWN_EPISODES]) for one in known]
    return _PROMPT.format(
        description=evidence.description,
        objective=evidence.objective.in_words,
        limits="".join(f" {one}" for one in limits),
        variables="\n".join(variables),
        responses=_responses(changes),
        scores=", ".join(f"{name} {_mean_of(own)}" for name, own in evidence.scores.items()),
        failures="".join(f"\n- {one}" for one in evidence.failures),
        episode=f"\n{_worst_episode(f'The worst episode of {best[0]}', alone, evidence)}\n" if alone.traces else "",
        results="\n\n".join(results),
        number=number,
        rounds=rounds,
        advice=_FIRST_ADVICE if number == 1 else _LATER_ADVICE,
        count=PROPOSALS,
        form=wanted_form(evidence.env.action_space),
        masks=" An action that is not allowed gives way to the nearest or next best." * evidence.env.masked,
        grammar=GRAMMAR,
    )


def _responses(changes: dict[str, Response]) -> str:
    lines = []
    for name, (terms, offset, explained) in changes.items():
        parts = [f"{weight:+.3g} * {term}" for term, weight in terms.items()] + [f"{offset:+.3g}"] * bool(offset)
        if parts and explained:
            lines.append(f"- {name}: {' '.join(parts)} ({explained:.0%})\n")
    heading = "\nLinear fits of how each changes in one step, with the share of its variance that they explain:\n"
    return heading * bool(lines) + "".join(lines)


def _results(proposal: Proposal, evidence: Evidence, alone: Outcome, is_leader: bool) -> str:
    rules, outcome = proposal.rules, proposal.outcome
    title = f"Your controller {proposal.number} of round {proposal.round}" if proposal.round else "Where agents differ"
    lines = [f"## {title}: {proposal.idea}"]
    if not rules:
        return f"{lines[0]}\nIt could not be used: {proposal.problem}"
    if not proposal.round:
        assert evidence.trials
        for rule, found in zip(rules.rules, proposal.findings, strict=True):
            each = zip(evidence.trials.members, map(_in_words, found.advantages), strict=True)
            lines.append(f"- When {rule.description} ({found.share:.0%} of steps): {', '.join(map(' '.join, each))}.")
        return "\n".join([*lines, f"These are each agent's gain over the average in {evidence.trials.steps} steps."])
    lines += [", ".join(f"{one.name} = {one.value:g}" for one in rules.constants)] * bool(rules.constants)
    lines += [f"{one.name} = {one.value}" for one in rules.variables if one.name in rules.fused_inputs]
    parsed = ParsedRules(rules)
    met = [parsed.apply(one.states)[0] for one in outcome.traces]
    for place, rule in enumerate(rules.rules):
        share = f" ({np.mean(np.concatenate(met) == place):.0%} of its steps)" if met else ""
        lines.append(f'- "{rule.name}", when {rule.when}: {"agent " * bool(rule.member)}{rule.action_in_words}{share}')
    lines.append(f"It scored {_scores(outcome, evidence)}." if outcome.scores else "It finished no episode in time.")
    if (shared := min(len(outcome.scores), len(alone.scores))) > 1:
        ours, theirs = (evidence.objective.terms(one.scores[:shared]) for one in (outcome, alone))
        lead = _in_words(Estimate.of(ours - theirs))
        lines[-1] += f" It led {next(iter(evidence.scores))} by {lead} in the {shared} that both played."
    if is_leader and outcome.traces:
        lines.append(_worst_episode("Its worst episode", outcome, evidence, rules))
    return "\n".join(lines)


def _scores(outcome: Outcome, evidence: Evidence) -> str:
    count, objective = len(outcome.scores), evidence.objective
    words = f"{_mean_of(objective.terms(outcome.scores))} in {count} episode{'s' * (count != 1)}"
    for key in objective.limits if count else ():
        words += (
            f", with a mean total of {key} of {np.mean([one.get(f'info:{key}', 0) for one in outcome.measures]):.3g}"
        )
    return words


def _worst_episode(title: str, outcome: Outcome, evidence: Evidence, rules: RuleSet | None = None) -> str:
    """Show evenly spread steps, and the last few."""
    states, actions, rewards = min(outcome.traces, key=lambda one: one.rewards.sum())
    spread = np.linspace(0, len(states) - 1, _SHOWN_STEPS).round().astype(int).tolist()
    steps = sorted({*spread, *range(len(states))[-_LAST_STEPS:]})
    values = variable_values(evidence.variables[:_SHOWN_VARIABLES], states)
    columns = {"step": list(map(str, steps))}
    for name, own in (*values.items(), ("action", actions), ("reward", rewards)):
        shown = rounded(own[steps], own).reshape(len(steps), -1)
        columns[name + " " * (name in columns)] = [" ".join(f"{value:g}" for value in row) for row in shown]
    if rules:
        columns["its situation"] = [rules.rules[place].name for place in ParsedRules(rules).apply(states[steps])[0]]
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return "\n".join([f"{title} scored {rewards.sum():.3g}:", *(" | ".join(row) for row in rows)])


def _mean_of(values: Sequence[float] | np.ndarray) -> str:
    return f"{values[0]:.3g}" if len(values) == 1 else _in_words(Estimate.of(np.asarray(values)))


def _in_words(estimate: Estimate) -> str:
    """Write an estimate to the first digit of its error, or to two where that digit is a 1 or a 2."""
    mean, error = estimate
    if not np.isfinite(error):
        return "unknown"
    if error <= 1e-9 * abs(mean):
        return f"{mean + 0.0:.3g}"
    decimals = -int(np.floor(np.log10(error / 3)))
    return " ± ".join(f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}" for value in estimate)
