"""What was selected, and what its controls say of where a gain came from: the pool, the learning or the situations."""

import pandas as pd

from llmens.core.statistics import Interval, corrected_level
from llmens.experience.names import BEST, LAST, LEARNING_CONTROLS, parse_name
from llmens.methods.registry import method_of
from llmens.report.comparison import PairedScores, count_comparisons, gain_of, verdict_of
from llmens.report.results import StudyResults
from llmens.report.study_data import StudyData
from llmens.report.text import gain_in_words, number

_NAMED_FILES = 20


def explain(data: StudyData, results: StudyResults) -> dict[str, str]:
    """Return the parts that say something, by their titles."""
    parts = {
        "Selected": _selected(data),
        "Files": _files(data),
        "Controls of the learning": _against(_leads_over_learners(results), "selected", results.decimals),
        "Last checkpoint": _against_last(data, results),
        "Screening": _screening(data.screening),
        "Situations": _situations(data, results),
    }
    return {title: words for title, words in parts.items() if words}


def source_of_gain(data: StudyData, results: StudyResults) -> str:
    """Say whether the pool helped or only the steps of learning did, and name a control that scores more.

    The pool gets the credit only if `selected` beats every control, so the intervals need no correction.
    """
    steps, leads = max(choice.learnt_steps for choice in data.choices), _leads_over_learners(results)
    verdicts = set(map(verdict_of, leads.values()))
    if not leads:
        words = f"It learnt from {steps:,} further steps. Whether the pool helped, or only those steps, was not tested"
        return f"{words}; `evaluate.learning_controls` tests it." * bool(steps)
    if results.rows.set_index("method").at["selected", "verdict"] != "better":
        words = f"The test shows no clear gain from the {steps:,} steps of learning on the pool."
    elif verdicts == {"better"}:
        words = f"The pool helped: with the same {steps:,} steps of learning, the best agent alone did clearly worse."
    elif "worse" in verdicts:
        words = f"The pool did not help, only the extra steps did: the best agent alone got further in {steps:,} steps."
    else:
        words = f"The extra steps may explain the gain: given {steps:,} too, the best agent is not clearly behind."
    sentences, best = [words] * bool(steps), min(leads, key=lambda name: leads[name].mean)
    if leads[best].mean < 0 and not results.scores.excess(best) and best in data.choices[0].recipes:
        how = "is clearly better than" if verdict_of(leads[best]) == "worse" else "has a higher mean than"
        sentences.append(f"{best} {how} selected. To use it, run `llmens export {data.study} DIR --method {best}`.")
    return " ".join(sentences)


def _leads_over_learners(results: StudyResults) -> dict[str, Interval]:
    """Return the lead of `selected` over each control that learnt with one member, in the repeats where that played."""
    played = [name for name in LEARNING_CONTROLS if name in results.scores.table]
    return {name: gain_of(results.scores.lead("selected", name).dropna(), results.seed) for name in played}


def _against(gains: dict[str, Interval], method: str, decimals: int) -> str:
    each = [f"{name}: {gain_in_words(gain, decimals)}, {verdict_of(gain)}" for name, gain in gains.items()]
    return f"The gain of {method} over {'; over '.join(each)}." if gains else ""


def _selected(data: StudyData) -> str:
    first = data.choices[0]
    spec = first.recipes["selected"]
    words = f"{first.selected}. {spec.in_words(data.situation_names(spec.labeller_name))} {first.reason}"
    if len(data.choices) == 1:
        return words
    chosen = ", ".join(f"{method} in {count}" for method, count in data.winners)
    pool = "its own pool" if data.trained else "the same agents"
    return f"Each of {len(data.choices)} repeats chose for {pool} ({chosen}). The first uses {words}"


def _files(data: StudyData) -> str:
    """Name the user's own files of the best single agent and of the members that `selected` is made of."""
    best, members = data.choices[0].recipes[BEST].actors[0].name, data.sources_of_selected()
    if data.files.keys().isdisjoint([best, *members]):
        return ""
    words = f"The best single agent{' of the first repeat' * (len(data.choices) > 1)} is {data.file_of(best)}."
    if members in ([best], []):
        return words
    more = f", and {len(members) - _NAMED_FILES} more" * (len(members) > _NAMED_FILES)
    return f"{words} selected is made from {', '.join(map(data.file_of, members[:_NAMED_FILES]))}{more}."


def _against_last(data: StudyData, results: StudyResults) -> str:
    """Say what was gained over shipping the last checkpoint. This comparison is secondary, and not corrected."""
    if LAST not in results.scores.table:
        return ""
    files = " or ".join(dict.fromkeys(data.file_of(choice.recipes[LAST].actors[0].name) for choice in data.choices))
    gain = {"it": gain_of(results.scores.lead("selected", LAST), results.seed)}
    score = number(results.scores.table[LAST].mean(), results.decimals)
    return f"{files} scores {score}. {_against(gain, 'selected', results.decimals)}"


def _screening(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    return (
        f"{len(rows):,} checkpoints were screened in {rows['episodes'].sum():,} episodes ({rows['steps'].sum():,} "
        f"steps) on seeds of their own, and {rows['went_on'].sum()} went on to validation."
    )


def _situations(data: StudyData, results: StudyResults) -> str:
    chosen = {repeat: choice.semantic for repeat, choice in enumerate(data.choices) if choice.semantic}
    if not chosen:
        return "Not tested: no method switched on named situations."
    specs = [data.choices[repeat].recipes[method] for repeat, method in chosen.items()]
    methods = " or ".join(sorted(set(chosen.values())))
    sources = " ".join(_source_in_words(data, name) for name in sorted({str(spec.labeller_name) for spec in specs}))
    if (still := sum(not spec.switches for spec in specs)) == len(specs):
        return (
            f"They play no part. The best method on named situations, {methods}, does not switch at all: "
            f"its table gives every situation to the same actor. {sources}"
        )
    if not (leads := _leads_over_controls(data, results.scores, chosen)):
        return f"Not tested: {methods} was not played against a control. {sources}"
    level = corrected_level(count_comparisons(leads.values()))
    gains = {name: gain_of(lead, results.seed, level) for name, lead in leads.items()}
    verdicts = set(map(verdict_of, gains.values()))
    if verdicts == {"better"}:
        outcome = "They beat the controls."
    elif "worse" in verdicts:
        outcome = "They lose to a control."
    else:
        outcome = "They beat only some controls." if "better" in verdicts else "They do not clearly beat the controls."
    partly = f" In {still} of {len(specs)} repeats its table does not switch at all." if still else ""
    return f"{outcome} {_against(gains, methods, results.decimals)}{partly} {sources}"


def _leads_over_controls(data: StudyData, scores: PairedScores, chosen: dict[int, str]) -> dict[str, pd.Series]:
    """Pair the method of each repeat with that method's own controls, and join the repeats for each kind of control."""
    kinds: dict[str, dict[int, tuple[str, str]]] = {}
    for repeat, method in chosen.items():
        for control in data.choices[repeat].controls:
            if method in scores.table and control in scores.table:
                parsed = parse_name(control)
                kind = parsed.family if method_of(control).role == "control" else parsed.argument or control
                kinds.setdefault(kind, {})[repeat] = method, control
    leads = {}
    for pairs in kinds.values():
        name = " or ".join(sorted({control for _, control in pairs.values()}))
        if len(set(pairs.values())) == 1 and len(pairs) == len(data.choices):
            leads[name] = scores.lead(*pairs[0])
        else:
            leads[name] = pd.concat([scores.differences(*pair).loc[[repeat]] for repeat, pair in pairs.items()])
    return leads


def _source_in_words(data: StudyData, labeller: str) -> str:
    sources = data.situations.loc[data.situations["labeller"] == labeller, "source"].dropna().unique()
    words = f'The situations are those of the labeller "{labeller}"'
    words += f" (source: {', '.join(sources)})." if len(sources) else "."
    for audit in data.audits:
        if audit.labeller == labeller and audit.verdict == "untrusted":
            words += f" That labeller is untrusted, so its names may not describe the frames. {audit.summary}"
    return words
