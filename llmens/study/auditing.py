"""Gathering the evidence on which a model is examined and a labeller is audited."""

from collections.abc import Mapping, Sequence
from functools import partial

from llmens.config.plans import LabelPlan
from llmens.envs.make import env_info
from llmens.situations.audit import Agreement, Audit, agreement, audit
from llmens.situations.exam import USUAL_FRAMES, ExamResult, by_situation, label_reordered, take_exam
from llmens.situations.label_sheet import LabelledFrames, has_shipped_labels, read_sheet, shipped_labels
from llmens.situations.labeller import Label, Labeller, Situation
from llmens.situations.labellers.base import FitContext, FittedLabeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import needs_llm
from llmens.situations.labellers.rules import RulesLabeller


def examine_model(context: FitContext) -> ExamResult:
    """Examine the plan's model. It draws frames as the audit does, so that the two share their stored replies."""
    situations, _ = context.defined("llm")
    references = [one for one in (*_ruled_frames(context, situations), *_sheets(context)) if _names_two(one)]
    known = min(references, key=lambda one: not _same(one.situations, situations), default=None)
    sampled = context.sample.pick(_reorder_places(context)).snapshots
    return take_exam(partial(LlmLabeller.for_study, context), situations, sampled, known, context.rng("agreement"))


def exam_calls(plan: LabelPlan) -> int:
    """Estimate the calls that a capable model's exam adds to those of the labels and the audit."""
    if plan.llm is None or not plan.audit.exam:
        return 0
    known = USUAL_FRAMES if plan.student.sheet or has_shipped_labels(env_info(plan.env).name) else 0
    return known + (
        max(0, USUAL_FRAMES - plan.audit.frames) if any(map(needs_llm, plan.labellers)) else 2 * USUAL_FRAMES
    )


def audit_labeller(
    context: FitContext,
    name: str,
    fitted: Mapping[str, FittedLabeller],
    labels: Mapping[str, Sequence[Label]],
    frames: int,
) -> Audit:
    """Audit one labeller on `labels` of the context's sample. Each check asks an LLM for at most `frames` frames."""
    labeller, live = fitted[name].labeller, needs_llm(name)
    situations = labeller.situations
    found, reordered = fitted[name].held_out, []
    rules = next((other for other in fitted if other != name and "rules" in fitted[other].labeller.needs), None)
    if rules and labeller.named_situations and _same(situations, fitted[rules].labeller.situations):
        found = _against_rules(context, labeller, labels[name], labels[rules])
    elif live and (given := next((one for one in _sheets(context) if _same(situations, one.situations)), None)):
        found = _against_given(context, labeller, given, frames)
    if live:
        places = _reorder_places(context)[:frames]
        again = label_reordered(
            partial(LlmLabeller.for_study, context), situations, context.sample.pick(places).snapshots
        )
        reordered = [(labels[name][place].situation, one.situation) for place, one in zip(places, again, strict=True)]
    result = audit(
        name,
        fitted[name].source,
        situations,
        context.sample.snapshots,
        labels[name],
        reordered=reordered,
        agreement=found,
        has_frames=context.env.renders,
    )
    if result.verdict == "trusted" and found is fitted[name].held_out and context.student.teacher == "llm":
        summary = f"It copies its teacher well, which does not show that the teacher is right. {result.summary}"
        return result.model_copy(update={"verdict": "unverified", "summary": summary})
    return result


def _same(first: Sequence[Situation], second: Sequence[Situation]) -> bool:
    return [one.name.casefold() for one in first] == [one.name.casefold() for one in second]


def _names_two(reference: LabelledFrames) -> bool:
    return len(set(reference.labels) - {None}) > 1


def _sheets(context: FitContext) -> list[LabelledFrames]:
    """Return the user's sheet and then the shipped frames, where there are any."""
    sheets = [read_sheet(context.root / sheet)] if (sheet := context.student.sheet) else []
    if has_shipped_labels(context.env.name):
        sheets.append(shipped_labels(context.env.name))
    return sheets


def _ruled_frames(context: FitContext, situations: list[Situation]) -> list[LabelledFrames]:
    """Return the sampled frames with the rules' labels, if the rules define these situations."""
    rules, drawn = RulesLabeller.load(context.rules_path) if context.rules_path.exists() else None, context.sample
    if rules is None or not _same(rules.situations, situations):
        return []
    labels = [label.situation for label in rules.label(drawn.snapshots)]
    return [LabelledFrames(situations, drawn.snapshots, labels, drawn.episodes, "the rules, on sampled frames")]


def _reorder_places(context: FitContext) -> list[int]:
    places: list[int] = context.rng("reorder").permutation(len(context.sample.snapshots)).tolist()
    return places


def _against_rules(
    context: FitContext, labeller: Labeller, own: Sequence[Label], ruled: Sequence[Label]
) -> Agreement | None:
    truth = {place: label.situation for place, label in enumerate(ruled) if label.situation is not None}
    episodes = context.sample.episodes
    given, groups = [own[place].situation for place in truth], [episodes[place] for place in truth]
    count, rng = len(labeller.situations), context.rng("agreement")
    return agreement(list(truth.values()), given, groups, count, "the rules, on sampled frames", rng) if truth else None


def _against_given(context: FitContext, labeller: Labeller, given: LabelledFrames, frames: int) -> Agreement | None:
    """Compare a model with given labels. Calls may be paid for, so it gets a few frames of each situation."""
    rng, count = context.rng("agreement"), len(labeller.situations)
    truth: dict[int, int] = {}
    for situation, places in enumerate(by_situation(given, rng)):
        truth |= dict.fromkeys(places[: frames // count], situation)
    answers = [label.situation for label in labeller.label([given.snapshots[place] for place in truth])]
    groups = [given.episodes[place] for place in truth]
    return agreement(list(truth.values()), answers, groups, count, given.source, rng) if truth else None
