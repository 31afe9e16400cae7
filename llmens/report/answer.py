"""A study's answer in plain words: what to use, what it gains, and whether the situations helped."""

import math
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from llmens.core.statistics import Interval, corrected_level
from llmens.methods.names import settings_name
from llmens.policies.spec import PolicySpec
from llmens.report.comparison import PairedScores, count_comparisons, interval_of, verdict_of
from llmens.report.findings import Findings, situation_names
from llmens.report.text import counted, decimals_for, number, span


@dataclass(frozen=True)
class Answer:
    """Every part is plain text, which each format escapes in its own way."""

    headline: str
    use: str
    gain: str
    situations: str
    notices: list[str]


def answer_for(findings: Findings, results: pd.DataFrame, seed: int) -> Answer:
    """`results` holds this study's rows."""
    rows = results.set_index("method")
    decimals = decimals_for(rows["mean"])
    unchanged = all(
        _same_play(choice.recipes["selected"], choice.recipes["best_single"]) for choice in findings.choices
    )
    situations = _situations(findings, decimals, seed)
    return Answer(
        headline=_headline(findings, rows, unchanged),
        use=_use(findings),
        gain=_gain(rows, decimals, len(findings.choices), unchanged) + _against_longer(findings, decimals, seed),
        situations=situations,
        notices=_notices(findings, rows, situations),
    )


def _same_play(first: PolicySpec, second: PolicySpec) -> bool:
    return first.key == second.key


def _notices(findings: Findings, rows: pd.DataFrame, already_said: str) -> list[str]:
    notices = list(findings.notices)
    for audit in findings.audits:
        if audit.verdict == "untrusted" and not any(
            audit.summary in said for said in [already_said, *findings.notices]
        ):
            notices.append(f'The labeller "{audit.labeller}" is untrusted. {audit.summary}')
    if rows.at["best_single", "mean"] <= rows.at["random", "mean"]:
        cure = "Check that the environment has the wrappers that the agents were trained with."
        cause = f". {cure}" if findings.untrained else ": the pool has learnt too little."
        notices.append(f"The best single agent scores no more than random play{cause}")
    if any(_explores_less(own.recipes) for own in findings.choices):
        notices.append(
            "best_single_tuned explored less than `evaluate.epsilon`, so its gain is not a fair one. "
            f"Run `llmens evaluate {findings.study}` again."
        )
    return notices


def _explores_less(recipes: dict[str, PolicySpec]) -> bool:
    """Tell whether stored choices let a method explore less than the protocol, as an earlier version could."""
    return min(recipe.epsilon for recipe in recipes.values()) < recipes["best_single"].epsilon


def _headline(findings: Findings, rows: pd.DataFrame, unchanged: bool) -> str:
    if rows.loc[["best_single", "selected"], "gain"].max() <= rows.at["random", "gain"]:
        subject = "The best single agent does not beat" if unchanged else "Neither the best agent nor selected beats"
        return f"{subject} random play"
    if unchanged:
        return "Keep the best single agent"
    # The same agent with more randomness is no ensemble, and must not be credited as one.
    alone = all(own.selected in ("best_single", "best_single_tuned") for own in findings.choices)
    subject, rival = (
        ("Tuned exploration", "the agent as it was") if alone else ("The ensemble", "the best single agent")
    )
    if rows.at["selected", "verdict"] == "better":
        return f"{subject} beats {rival}"
    if rows.at["selected", "verdict"] == "worse":
        return f"{subject} did worse on test: keep {rival}"
    return f"{subject} is not clearly better than {'random play' if rows.at['selected', 'gain_low'] > 0 else rival}"


def _use(findings: Findings) -> str:
    first = findings.choices[0]
    recipe = first.recipes["selected"]
    words = f"{first.selected}. {recipe.in_words(situation_names(findings, recipe.labeller_name))} {first.reason}"
    if len(findings.choices) == 1:
        return words
    counts = Counter(choice.selected for choice in findings.choices).most_common()
    chosen = ", ".join(f"{method} in {count}" for method, count in counts)
    pool = "its own pool" if findings.trained else "the same agents"
    return f"Each of {len(findings.choices)} repeats chose for {pool} ({chosen}). The first uses {words}"


def _gain(rows: pd.DataFrame, decimals: int, repeats: int, unchanged: bool) -> str:
    selected = rows.loc["selected"]
    score, best, random = (number(rows.at[name, "mean"], decimals) for name in ("selected", "best_single", "random"))
    played = counted(selected["n"], "test episode") + (f" of {repeats} repeats" if repeats > 1 else "")
    if unchanged:
        return f"None. It scores {score} over {played}; random play scores {random}."
    bounds = span(selected["gain_low"], selected["gain_high"], decimals, signed=True)
    interval = "too few episodes for an interval" if math.isnan(selected["gain_low"]) else f"95% interval {bounds}"
    words = (
        f"{number(selected['gain'], decimals, signed=True)} ({interval}): {score} against {best} for the best single "
        f"agent and {random} for random play, over {played}. Verdict: {selected['verdict']}."
    )
    if selected["verdict"] != "unclear":
        return words
    if pd.isna(needed := selected["episodes_to_settle"]):
        return f"{words} These scores point to no number of episodes that would settle it."
    more = f" ({math.ceil(needed * repeats / selected['n'])} repeats of this length)" if repeats > 1 else ""
    return f"{words} About {needed:,} episodes{more} would settle it."


def _against_longer(findings: Findings, decimals: int, seed: int) -> str:
    scores = PairedScores(findings.episodes)
    if "trained_longer" not in scores.table:
        return ""
    lead = interval_of(scores.lead("selected", "trained_longer"), seed)
    return (
        f" Against the best member trained on for {max(one.longer_steps for one in findings.choices):,} steps it "
        f"scores {number(lead.mean, decimals, signed=True)} ({_judged(lead, decimals)})."
    )


def _judged(gain: Interval, decimals: int) -> str:
    bounds = span(gain.low, gain.high, decimals, signed=True) if math.isfinite(gain.low) else "too few episodes"
    return f"{bounds}, {verdict_of(gain)}"


def _situations(findings: Findings, decimals: int, seed: int) -> str:
    chosen = {repeat: choice.semantic for repeat, choice in enumerate(findings.choices) if choice.semantic}
    if not chosen:
        return "Not tested: no method switched on named situations."
    recipes = [findings.choices[repeat].recipes[method] for repeat, method in chosen.items()]
    methods = " or ".join(sorted(set(chosen.values())))
    whose = " ".join(
        _whose(findings, labeller) for labeller in sorted({str(recipe.labeller_name) for recipe in recipes})
    )
    still = sum(not recipe.switches for recipe in recipes)
    if still == len(recipes):
        return (
            f"They play no part. The best method on named situations, {methods}, does not switch at all: "
            f"its table gives every situation to the same actor. {whose}"
        )
    partly = f" In {still} of {len(recipes)} repeats its table does not switch at all." if still else ""
    return f"{_against_controls(findings, chosen, methods, decimals, seed)}{partly} {whose}"


def _against_controls(findings: Findings, chosen: dict[int, str], methods: str, decimals: int, seed: int) -> str:
    if not (leads := _leads_over_controls(findings, chosen)):
        return f"Not tested: {methods} was not played against a control."
    level = corrected_level(count_comparisons(leads.values()))
    gains = {name: interval_of(lead, seed, level) for name, lead in leads.items()}
    verdicts = {verdict_of(gain) for gain in gains.values()}
    if verdicts == {"better"}:
        outcome = "They beat the controls."
    elif "worse" in verdicts:
        outcome = "They lose to a control."
    else:
        outcome = "They beat only some controls." if "better" in verdicts else "They do not clearly beat the controls."
    details = "; ".join(
        f"{number(gain.mean, decimals, signed=True)} against {name} ({_judged(gain, decimals)})"
        for name, gain in gains.items()
    )
    return f"{outcome} {methods} scores {details}."


def _leads_over_controls(findings: Findings, chosen: dict[int, str]) -> dict[str, pd.Series]:
    """Pair the method of each repeat with that method's own controls, and join the repeats for each kind of control."""
    scores = PairedScores(findings.episodes)
    kinds: dict[str, dict[int, tuple[str, str]]] = {}
    for repeat, method in chosen.items():
        for control in findings.choices[repeat].controls:
            if method in scores.table and control in scores.table:
                kind = settings_name(control).rpartition(":")[2]
                kinds.setdefault(kind, {})[repeat] = method, control
    leads = {}
    for pairs in kinds.values():
        name = " or ".join(sorted({control for _, control in pairs.values()}))
        if len(set(pairs.values())) == 1 and len(pairs) == len(findings.choices):
            leads[name] = scores.lead(*pairs[0])
        else:
            own = (scores.table.loc[[repeat], list(pair)] for repeat, pair in pairs.items())
            leads[name] = pd.concat([both.iloc[:, 0] - both.iloc[:, 1] for both in own])
    return leads


def _whose(findings: Findings, labeller: str) -> str:
    sources = findings.situations.loc[findings.situations["labeller"] == labeller, "source"].dropna().unique()
    words = f'The situations are those of the labeller "{labeller}"'
    words += f" (source: {', '.join(sources)})." if len(sources) else "."
    for audit in findings.audits:
        if audit.labeller == labeller and audit.verdict == "untrusted":
            words += f" That labeller is untrusted, so its names may not describe the frames. {audit.summary}"
    return words
