"""A study's conclusion: its verdict in words, the policy to use, and what the scores hold for."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from llmens.core.statistics import are_all_equal, interval_decimals
from llmens.experience.names import AGENT_PREFIX, BEST
from llmens.report.answer import Answer
from llmens.report.explanation import explain, source_of_gain
from llmens.report.measures import SAME_EPISODE, cells_beside, measure_notices, measure_remarks
from llmens.report.method_names import phrase_of, title_of
from llmens.report.ranking import Entry, rank_methods, validation_ranking
from llmens.report.results import StudyResults
from llmens.report.study_data import StudyData
from llmens.report.text import counted, decimals_for, gain_in_words, number, shortened
from llmens.situations.labellers.user import is_reference

_LISTED = 5
_SKIPPED = re.compile(r"(`[^`]+`) is skipped: (.*)", re.DOTALL)
_RAISED = re.compile(r"`[^`]+` is raised from ")


class Conclusion(NamedTuple):
    """Every part is plain text, which each format escapes in its own way. Backticks mark code."""

    answer: Answer
    ranking: list[Entry]
    validated: list[list[str]]
    """The cells of the whole table of validation scores, of which the answer has the top."""
    parts: dict[str, str]
    """What was selected and why, by title."""


def conclude(data: StudyData, results: StudyResults) -> Conclusion:
    ranking, parts = rank_methods(data, results), explain(data, results)
    [selected] = [entry for entry in ranking if entry.is_selected]
    method = results.scores.method_to_use
    validated = _validation_table(data, results)
    functions, inputs = needs_of(data, method)
    remarks = [
        *_what_the_scores_hold_for(data, results, method),
        _advice(data, selected, ranking),
        source_of_gain(data, results),
        _distilled(data, results),
        *measure_remarks(data, results.scores, results.seed),
    ]
    answer = Answer(
        study=data.study,
        sentence=_sentence(data, results, selected, ranking),
        best=_test_table(ranking, _heading(results)),
        validated=validated[: 1 + _LISTED],
        remarks=list(filter(None, remarks)),
        costs=list(_costs(data)),
        notices=[*measure_notices(data, results.scores), *_notices(data, results)],
        method=method,
        functions=functions,
        calls_llm=data.choices[0].recipes[method].simplest().calls_llm,
        inputs=inputs,
    )
    return Conclusion(answer, ranking, validated, parts)


def needs_of(data: StudyData, method: str) -> tuple[list[str], list[str]]:
    """Return the functions that a method's export must be loaded with, and the further inputs of its `predict`."""
    spec, members = data.choices[0].recipes[method].simplest(), data.members_of(method)
    functions = [name for name in members if name in data.functions]
    functions += dict.fromkeys(actor.name for actor in spec.actors if actor.function)
    functions += dict.fromkeys(wrapper for name in members for wrapper in data.wrappers.get(name, []))
    functions += filter(is_reference, [spec.for_export().labeller_name or ""])
    reads_ram = any(actor.controller for actor in spec.actors)
    reads_emulator = data.env.kind == "atari" and (reads_ram or not data.files.keys().isdisjoint(members))
    labels_more = spec.labeller_name and (data.env.kind == "atari" or spec.labeller_name in ("student", "llm"))
    needs_env = bool(data.env.masked or reads_emulator or labels_more)
    return functions, ["env"] * needs_env + ["reward"] * spec.reads_rewards


def _sentence(data: StudyData, results: StudyResults, selected: Entry, ranking: list[Entry]) -> str:
    """Say what was gained, by what, and over which agent. This is the only place that words the verdict."""
    means, gain = results.scores.table[[BEST, "selected", "random"]].mean(), selected.gain
    decimals = interval_decimals([gain], _score_decimals(means[[BEST, "selected"]]))
    before, after, random = (number(mean, decimals) for mean in means)
    best = data.files.get(data.best_member, data.best_member)
    below_random = results.scores.trails_random(BEST) and results.scores.trails_random("selected")
    method, objective = results.scores.method_to_use, results.scores.objective
    member = method.removeprefix(AGENT_PREFIX)
    if data.kept_the_best_member:
        agent = f"{best or 'the best agent of each repeat'} ({before})"
        if selected.breaks_limit:
            instead = f", so the policy is {data.files.get(member, member)}" * (method != "selected")
            return f"Validation kept {agent}, but it breaks a limit in the test{instead}."
        if below_random:
            return f"No ensemble led {agent}, which is itself no better than random play ({random})."
        if winner := _better_rival(selected, ranking):
            return f"Validation kept {agent}, but {winner.method} beat it in the test."
        return f"No ensemble led {agent} in validation: use that agent."

    subject, kind = _subject(data)
    rival = f"the best {kind}, {best}" if best else f"the best {kind} of each repeat"
    if selected.breaks_limit:
        outcome = f"{subject} breaks a limit in the test"
        other = rival if method == BEST else data.files.get(member, member)
        outcome += f", and so does {rival}" if method == "selected" else f", so the policy is {other}"
    elif results.scores.excess(BEST):
        outcome = f"{subject} keeps the limits in the test, which {rival}{',' * bool(best)} breaks"
    elif gain.mean < 0:
        outcome = f"{subject} {'did worse' if selected.verdict == 'worse' else 'scored less'} in the test"
        outcome += f", so the policy is {rival}"
    elif below_random:
        outcome = f"neither {subject} nor {rival}{',' * bool(best)} beats random play ({random})"
    elif selected.verdict == "better":
        outcome = f"{subject} beats {rival}"
    elif gain.low == gain.high:
        outcome = f"{subject} scores just as {rival}{',' * bool(best)} does"
    elif gain.low > 0:
        outcome = f"{subject} leads {rival}, but is not clearly better than random play ({random})"
    else:
        outcome = f"{subject} is not clearly better than {rival}"
    figures = gain_in_words(gain, decimals, "95% interval")
    if data.same_episode or gain.low == gain.high:
        episodes = "one episode" if data.same_episode else f"each of {selected.n:,} episodes"
        figures = f"{number(gain.mean, decimals, signed=True)}, on {episodes}"
    label = f"{objective.in_words[0].upper()}{objective.in_words[1:]} " * (objective.name != "return")
    return f"{label}{before} -> {after} ({figures}): {outcome}."


def _subject(data: StudyData) -> tuple[str, str]:
    """Return what was selected, and the word that then stands for an agent."""
    if not data.selected_an_ensemble:
        return "added randomness, with no ensemble,", "agent"
    size, phrases = max(len(data.untrained + data.trained), len(data.screening)), set()
    for repeat, choice in enumerate(data.choices):
        used = len(data.sources_of_selected(repeat))
        agents = f"{used} of " * (0 < used < size) + f"your {counted(size, 'agent')}"
        phrases.add(phrase_of(choice.selected, choice.recipes["selected"], agents))
    if len(phrases) > 1:
        return f"the policy that each of {len(data.choices)} repeats selected", "agent"
    phrase = phrases.pop()
    return phrase, "one" if "agent" in phrase else "agent"


def _better_rival(selected: Entry, ranking: list[Entry]) -> Entry | None:
    """Return the best method that clearly beat the best agent in the test, unless `selected` did so too."""
    rivals = (entry for entry in ranking if entry.verdict == "better" and not entry.is_control)
    return None if selected.verdict == "better" else next(rivals, None)


def _advice(data: StudyData, selected: Entry, ranking: list[Entry]) -> str:
    if winner := _better_rival(selected, ranking):
        return (
            f"`{winner.method}` was not selected, but clearly beat the best agent in the test "
            f"({gain_in_words(winner.gain)}). To use it, run `llmens export {data.study} DIR --method {winner.method}`."
        )
    if math.isnan(needed := selected.episodes_to_settle):
        return ""
    repeats = len(data.choices)
    more = f" ({math.ceil(needed * repeats / selected.n)} repeats of this length)" if repeats > 1 else ""
    return f"The test had {counted(selected.n, 'episode')}. About {needed:,}{more} would settle the verdict."


def _what_the_scores_hold_for(data: StudyData, results: StudyResults, method: str) -> Iterator[str]:
    lead = results.scores.lead("selected").dropna()
    if data.same_episode:
        cure = (
            " The policy was also chosen on that episode, so a gain may be overfitting. To test on other data, such as "
            "a later period, give it as `test_env` or `test_env_kwargs`."
        )
        yield SAME_EPISODE + cure * (not data.test_env)
    elif results.scores.objective.share == 1 and are_all_equal(lead.to_numpy()) and len(lead) > 3:
        yield (
            f"The gain was the same in all {len(lead):,} test episodes. "
            f"Failures rarer than about 3 in {len(lead):,} episodes would not have shown."
        )
    played = data.episodes[data.episodes["method"] != "selected"] if data.kept_the_best_member else data.episodes
    if len(cut := played[played["cut"].fillna(False)]):
        words = f"{len(cut):,} of the {len(played):,} test episodes were cut at {cut['steps'].max():,} steps"
        cure = " Their scores leave out what comes later. Raise it to score whole episodes."
        yield f"{words} by `evaluate.max_steps`.{cure * (data.env.kind != 'atari')}"
    if data.env.masked and not set(data.untrained).isdisjoint(data.members_of(method)):
        yield (
            "The score holds only with the environment's action mask, which llmens applied to your agents. The "
            "exported policy applies it too. An agent's own `predict` may not, and can then score less."
        )


def _distilled(data: StudyData, results: StudyResults) -> str:
    """Say what the one network that was taught to play as `selected` scores, and how large it is."""
    if not (network := data.choices[0].distilled):
        return ""
    size = f"{network.bytes / 1e6:.1f} MB" if network.bytes >= 1e6 else f"{math.ceil(network.bytes / 1e3)} KB"
    words, scores = f"Distilled into one network of {size}, it scores", results.scores.table
    if "distilled" not in scores:
        return f"It is also distilled into one network of {size}, which was not tested."
    # A repeat that selected a single agent has no such network, so the gains are taken where both played.
    student, teacher, best = scores[["distilled", "selected", BEST]].dropna().mean()
    words += f" {number(scores['distilled'].mean(), results.decimals)}"
    words += f" and keeps {(student - best) / (teacher - best):z.0%} of the gain" if teacher > best else ""
    taught = sum(choice.distilled is not None for choice in data.choices)
    return words + f", in {taught} of the {len(data.choices)} repeats" * (taught < len(data.choices)) + "."


def _costs(data: StudyData) -> Iterator[str]:
    if data.budget is not None:
        each = f" for each of {len(data.choices)} repeats" * (len(data.choices) > 1)
        yield f"Played {data.costs['steps'].sum():,} environment steps, of a budget of {data.budget:,}{each}."
    skipped: dict[str, list[str]] = {}
    for found in filter(None, map(_SKIPPED.fullmatch, data.notices)):
        skipped.setdefault(found[2], []).append(found[1])
    if skipped:
        yield " ".join(f"{', '.join(own)} {'are' if own[1:] else 'is'} skipped: {why}" for why, own in skipped.items())
    yield from [*filter(_RAISED.match, data.notices), *data.notes]


def _notices(data: StudyData, results: StudyResults) -> list[str]:
    """Keep what the user should act on. An untrusted labeller is that only if the policy uses it."""
    notices = [notice for notice in data.notices if not (_SKIPPED.fullmatch(notice) or _RAISED.match(notice))]
    used = data.choices[0].recipes[results.scores.method_to_use].simplest().labeller_name
    for audit in (audit for audit in data.audits if audit.labeller == used):
        if audit.verdict == "untrusted" and not any(audit.summary in said for said in notices):
            notices.append(f'The labeller "{audit.labeller}" is untrusted. {audit.summary}')
    if results.scores.trails_random(BEST):
        cure = "Check that the environment has the wrappers that the agents were trained with."
        cause = f". {cure}" if data.untrained else ": the pool has learnt too little."
        is_return = results.scores.objective.name == "return"
        cause = cause if is_return else f", by the {results.scores.objective.in_words}."
        notices.append(f"The best single agent scores no more than random play{cause}")
    # Choices stored by an earlier version could let a method explore less than the protocol.
    if any(spec.epsilon < own.recipes[BEST].epsilon for own in data.choices for spec in own.recipes.values()):
        notices.append(
            "best_single_tuned explored less than `evaluate.epsilon`, so its gain is not a fair one. "
            f"Run `llmens evaluate {data.study}` again."
        )
    return notices


def _heading(results: StudyResults) -> str:
    return "score" if (name := results.scores.objective.name) == "return" else name


def _test_table(ranking: list[Entry], heading: str) -> list[list[str]]:
    """Return the cells of a table of the best methods that are no controls, as `--method` names them."""
    best = [entry for entry in ranking if not entry.is_control][:_LISTED]
    fewest = _score_decimals(pd.Series([entry.score.mean for entry in best]))
    decimals = interval_decimals([entry.gain for entry in best if entry.is_selected], fewest)
    rows = [["method", heading, *best[0].beside, "gain", "verdict", ""]]
    for entry in best:
        gain = "" if entry.is_baseline else number(entry.gain.mean, decimals, signed=True)
        what = shortened(entry.title, 40) + ", selected" * entry.is_selected
        what += f", on {entry.n} of the {max(one.n for one in ranking)} seeds" * entry.played_fewer
        score = number(entry.score.mean, decimals)
        rows.append([entry.method, score, *entry.beside.values(), gain, entry.verdict, what])
    return rows


def _validation_table(data: StudyData, results: StudyResults) -> list[list[str]]:
    rows = validation_ranking(data)
    if rows.index.isin([*results.scores.table, *dict(data.winners)]).all():
        return []
    decimals = _score_decimals(rows["mean"][:_LISTED])
    # A measure that a whole repeat lacks counts as 0, since an environment may report success only on success.
    measures = pd.concat(
        pd.DataFrame(one.validate_measures, columns=list(one.validate_means)).T for one in data.choices
    ).fillna(0)
    beside = cells_beside(results.scores.objective, measures.groupby(level=0).mean().reindex(rows.index))
    return [["validation, not the test", _heading(results), *beside, "episodes", ""]] + [
        [method, number(mean, decimals), *beside.loc[method], number(episodes, 0), shortened(title_of(method), 40)]
        for method, mean, episodes in rows.itertuples()
    ]


def _score_decimals(scores: pd.Series) -> int:
    """Show the largest score with three digits."""
    return 0 if scores.abs().max() >= 100 else decimals_for(scores)
