"""A study's conclusion in plain words: what to use, what it gains, and whether the situations helped."""

import math
from dataclasses import dataclass

import pandas as pd

from llmens.core.statistics import Interval, corrected_level
from llmens.methods.names import parse_name
from llmens.methods.registry import method_of
from llmens.report.answer import Answer, answer_sentence, best_methods, needs_of, neither_beats_random
from llmens.report.comparison import PairedScores, count_comparisons, interval_of, verdict_of
from llmens.report.learning_controls import source_of_gain
from llmens.report.ranking import Entry, rank_methods
from llmens.report.results import StudyResults
from llmens.report.study_data import StudyData
from llmens.report.text import counted, decimals_for, number, span

_NAMED_FILES = 20


@dataclass(frozen=True)
class Conclusion:
    """Every part is plain text, which each format escapes in its own way."""

    answer: Answer
    ranking: list[Entry]
    headline: str
    use: str
    gain: str
    situations: str
    notices: list[str]
    source: str = ""
    files: str = ""
    last_checkpoint: str = ""
    screening: str = ""

    @property
    def parts(self) -> list[tuple[str, str]]:
        """The parts that say something, each with its title."""
        titles = ("Selected", "Files", "Gain", "Source of the gain", "Last checkpoint", "Screening", "Situations")
        texts = (self.use, self.files, self.gain, self.source, self.last_checkpoint, self.screening, self.situations)
        return [(title, text) for title, text in zip(titles, texts, strict=True) if text]


def conclude(data: StudyData, results: StudyResults) -> Conclusion:
    rows = results.rows.set_index("method")
    decimals = decimals_for(rows["mean"])
    unchanged = all(choice.recipes["selected"].key == choice.recipes["best_single"].key for choice in data.choices)
    situations = _situations(data, results, decimals)
    source, notices = source_of_gain(data, results, decimals), _notices(data, rows, situations)
    ranking = rank_methods(data, results)
    method = "best_single" if rows.at["selected", "verdict"] == "worse" else "selected"
    functions, inputs = needs_of(data, method)
    answer = Answer(
        study=data.study,
        sentence=answer_sentence(data, rows, unchanged),
        best=best_methods(ranking),
        remarks=[remark for remark in (source.brief, _distilled(data, results.scores, decimals)) if remark],
        notices=notices,
        method=method,
        functions=functions,
        calls_llm=data.choices[0].recipes[method].simplest().calls_llm,
        inputs=inputs,
    )
    return Conclusion(
        answer=answer,
        ranking=ranking,
        headline=_headline(data, rows, unchanged),
        use=_use(data),
        gain=_gain(rows, decimals, len(data.choices), unchanged),
        source=source.full,
        situations=situations,
        notices=notices,
        files=_files(data),
        last_checkpoint=_against_last(data, results, decimals, unchanged),
        screening=_screening(data),
    )


def _notices(data: StudyData, rows: pd.DataFrame, already_said: str) -> list[str]:
    notices = list(data.notices)
    for audit in data.audits:
        if audit.verdict == "untrusted" and not any(audit.summary in said for said in [already_said, *data.notices]):
            notices.append(f'The labeller "{audit.labeller}" is untrusted. {audit.summary}')
    if rows.at["best_single", "mean"] <= rows.at["random", "mean"]:
        cure = "Check that the environment has the wrappers that the agents were trained with."
        cause = f". {cure}" if data.untrained else ": the pool has learnt too little."
        notices.append(f"The best single agent scores no more than random play{cause}")
    # Choices stored by an earlier version could let a method explore less than the protocol.
    if any(spec.epsilon < own.recipes["best_single"].epsilon for own in data.choices for spec in own.recipes.values()):
        notices.append(
            "best_single_tuned explored less than `evaluate.epsilon`, so its gain is not a fair one. "
            f"Run `llmens evaluate {data.study}` again."
        )
    return notices


def _headline(data: StudyData, rows: pd.DataFrame, unchanged: bool) -> str:
    if neither_beats_random(rows):
        subject = "The best single agent does not beat" if unchanged else "Neither the best agent nor selected beats"
        return f"{subject} random play"
    if unchanged:
        return "Keep the best single agent"
    subject, rival = "The ensemble", "the best single agent"
    if not data.selected_an_ensemble:
        subject, rival = "Tuned exploration", "the agent as it was"
    if rows.at["selected", "verdict"] == "better":
        return f"{subject} beats {rival}"
    if rows.at["selected", "verdict"] == "worse":
        return f"{subject} did worse on test: keep {rival}"
    return f"{subject} is not clearly better than {'random play' if rows.at['selected', 'gain_low'] > 0 else rival}"


def _use(data: StudyData) -> str:
    first = data.choices[0]
    spec = first.recipes["selected"]
    words = f"{first.selected}. {spec.in_words(data.situation_names(spec.labeller_name))} {first.reason}"
    if len(data.choices) == 1:
        return words
    chosen = ", ".join(f"{method} in {count}" for method, count in data.winners)
    pool = "its own pool" if data.trained else "the same agents"
    return f"Each of {len(data.choices)} repeats chose for {pool} ({chosen}). The first uses {words}"


def _distilled(data: StudyData, scores: PairedScores, decimals: int) -> str:
    """Say what the one network that was taught to play as `selected` scores, and how large it is.

    A repeat that selected a single agent has no such network, so the gains are taken where both played.
    """
    if "distilled" not in scores.table or not (network := data.choices[0].distilled):
        return ""
    both = scores.table[["distilled", "selected", "best_single"]].dropna()
    student, teacher, best = both.mean()
    size = f"{network.bytes / 1e6:.1f} MB" if network.bytes >= 1e6 else f"{math.ceil(network.bytes / 1e3)} KB"
    words = f"Distilled into one network of {size}, it scores {number(scores.table['distilled'].mean(), decimals)}"
    words += f" and keeps {(student - best) / (teacher - best):z.0%} of the gain" if teacher > best else ""
    taught = sum(choice.distilled is not None for choice in data.choices)
    return words + f", in {taught} of the {len(data.choices)} repeats" * (taught < len(data.choices)) + "."


def _files(data: StudyData) -> str:
    """Name the user's own files of the best single agent and of the members that `selected` is made of."""
    recipes = data.choices[0].recipes
    best = recipes["best_single"].actors[0].name
    members = recipes["selected"].simplest().needs([*data.untrained, *data.trained])
    if data.files.keys().isdisjoint([best, *members]):
        return ""
    words = f"The best single agent{' of the first repeat' * (len(data.choices) > 1)} is {data.file_of(best)}."
    if members == [best]:
        return words
    more = f", and {len(members) - _NAMED_FILES} more" * (len(members) > _NAMED_FILES)
    return f"{words} selected is made of {', '.join(map(data.file_of, members[:_NAMED_FILES]))}{more}."


def _against_last(data: StudyData, results: StudyResults, decimals: int, unchanged: bool) -> str:
    """Say what was gained over shipping the last checkpoint. These comparisons are secondary, and not corrected."""
    if "last_checkpoint" not in results.scores.table:
        return ""

    def lead(method: str) -> str:
        gain = interval_of(results.scores.lead(method, "last_checkpoint"), results.seed)
        level = "95% interval " * math.isfinite(gain.low)
        return f"{number(gain.mean, decimals, signed=True)} ({level}{_interval_in_words(gain, decimals)})"

    lasts = [choice.recipes["last_checkpoint"] for choice in data.choices]
    files = " or ".join(dict.fromkeys(data.file_of(spec.actors[0].name) for spec in lasts))
    words = f"{files} scores {number(results.scores.of('last_checkpoint').mean(), decimals)}."
    if all(spec.key == choice.recipes["best_single"].key for spec, choice in zip(lasts, data.choices, strict=True)):
        return f"{words} It is also the best single agent, so the gain over it is the one above."
    best = "" if unchanged else f", and the best single agent {lead('best_single')}"
    return f"{words} Over it, selected gains {lead('selected')}{best}."


def _screening(data: StudyData) -> str:
    if (rows := data.screening).empty:
        return ""
    return (
        f"{len(rows):,} checkpoints were screened in {rows['episodes'].sum():,} episodes ({rows['steps'].sum():,} "
        f"steps) on seeds of their own, and {rows['went_on'].sum()} went on to validation."
    )


def _gain(rows: pd.DataFrame, decimals: int, repeats: int, unchanged: bool) -> str:
    selected = rows.loc["selected"]
    score, best, random = (number(rows.at[name, "mean"], decimals) for name in ("selected", "best_single", "random"))
    played = counted(selected["n"], "test episode") + (f" of {repeats} repeats" if repeats > 1 else "")
    if unchanged:
        return f"No ensemble was selected. The best agent scores {score} over {played}, and random play {random}."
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


def _interval_in_words(gain: Interval, decimals: int) -> str:
    bounds = span(gain.low, gain.high, decimals, signed=True) if math.isfinite(gain.low) else "too few episodes"
    return f"{bounds}, {verdict_of(gain)}"


def _situations(data: StudyData, results: StudyResults, decimals: int) -> str:
    chosen = {repeat: choice.semantic for repeat, choice in enumerate(data.choices) if choice.semantic}
    if not chosen:
        return "Not tested: no method switched on named situations."
    specs = [data.choices[repeat].recipes[method] for repeat, method in chosen.items()]
    methods = " or ".join(sorted(set(chosen.values())))
    sources = " ".join(
        _source_in_words(data, labeller) for labeller in sorted({str(spec.labeller_name) for spec in specs})
    )
    still = sum(not spec.switches for spec in specs)
    if still == len(specs):
        return (
            f"They play no part. The best method on named situations, {methods}, does not switch at all: "
            f"its table gives every situation to the same actor. {sources}"
        )
    partly = f" In {still} of {len(specs)} repeats its table does not switch at all." if still else ""
    leads = _leads_over_controls(data, results.scores, chosen)
    return f"{_against_controls(leads, methods, decimals, results.seed)}{partly} {sources}"


def _against_controls(leads: dict[str, pd.Series], methods: str, decimals: int, seed: int) -> str:
    if not leads:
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
        f"{number(gain.mean, decimals, signed=True)} against {name} ({_interval_in_words(gain, decimals)})"
        for name, gain in gains.items()
    )
    return f"{outcome} {methods} scores {details}."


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
            own = (scores.table.loc[[repeat], list(pair)] for repeat, pair in pairs.items())
            leads[name] = pd.concat([both.iloc[:, 0] - both.iloc[:, 1] for both in own])
    return leads


def _source_in_words(data: StudyData, labeller: str) -> str:
    sources = data.situations.loc[data.situations["labeller"] == labeller, "source"].dropna().unique()
    words = f'The situations are those of the labeller "{labeller}"'
    words += f" (source: {', '.join(sources)})." if len(sources) else "."
    for audit in data.audits:
        if audit.labeller == labeller and audit.verdict == "untrusted":
            words += f" That labeller is untrusted, so its names may not describe the frames. {audit.summary}"
    return words
