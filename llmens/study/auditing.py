"""Gathering the evidence on which a model is examined and a labeller is audited."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from llmens.config.plans import LabelPlan
from llmens.envs.make import env_info
from llmens.situations.audit import Agreement, Audit, agreement, audit
from llmens.situations.exam import USUAL_FRAMES, ExamResult, by_situation, label_reordered, take_exam
from llmens.situations.label_sheet import LabelledFrames, has_shipped_labels, read_sheet, shipped_labels
from llmens.situations.labeller import Label, Situation
from llmens.situations.labellers.base import FittedLabeller, LabellerContext
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import needs_llm
from llmens.situations.labellers.rules import RulesLabeller


def examine_model(context: LabellerContext) -> ExamResult:
    """Examine the plan's model. It draws frames as the audit does, so that the two share their stored replies."""
    situations, _ = context.defined("llm")
    ruled = []
    if _same(context.defined("rules")[0], situations):
        ruled.append(
            _ruled(context, situations, RulesLabeller.load(context.rules_path).label(context.sample.snapshots))
        )
    references = [one for one in ruled + _sheets(context) if len(set(one.labels) - {None}) > 1]
    known = min(references, key=lambda one: not _same(one.situations, situations), default=None)
    sampled = context.sample.pick(_reorder_places(context)).snapshots
    return take_exam(partial(LlmLabeller.for_study, context), situations, sampled, known, context.rng("agreement"))


def exam_calls(plan: LabelPlan) -> int:
    """Estimate the calls that a capable model's exam adds to those of the labels and the audit."""
    if plan.llm is None or not plan.audit.exam:
        return 0
    known = USUAL_FRAMES if plan.student.sheet or has_shipped_labels(env_info(plan.env).name) else 0
    live = any(map(needs_llm, plan.labellers))
    return known + (max(0, USUAL_FRAMES - plan.audit.frames) if live else 2 * USUAL_FRAMES)


def audit_labeller(
    context: LabellerContext,
    name: str,
    fitted: Mapping[str, FittedLabeller],
    labels: Mapping[str, Sequence[Label]],
    frames: int,
) -> Audit:
    """Audit one labeller on `labels` of the context's sample. Each check asks an LLM for at most `frames` frames."""
    labeller, live = fitted[name].labeller, needs_llm(name)
    situations, rng = labeller.situations, context.rng("agreement")
    found, reordered = fitted[name].held_out, []
    rules = next((other for other in fitted if other != name and "rules" in fitted[other].labeller.needs), None)
    if rules and labeller.named_situations and _same(situations, fitted[rules].labeller.situations):
        found = _compare(_ruled(context, situations, labels[rules]), dict(enumerate(labels[name])), rng)
    elif live and (given := next((one for one in _sheets(context) if _same(situations, one.situations)), None)):
        # Calls may be paid for, so the model gets only a few frames of each situation.
        places = [place for places in by_situation(given, rng) for place in places[: frames // len(situations)]]
        answers = labeller.label([given.snapshots[place] for place in places])
        found = _compare(given, dict(zip(places, answers, strict=True)), rng)
    if live:
        places = _reorder_places(context)[:frames]
        snapshots = context.sample.pick(places).snapshots
        again = label_reordered(partial(LlmLabeller.for_study, context), situations, snapshots)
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
    if result.verdict == "trusted" and found is fitted[name].held_out and fitted[name].llm_requests:
        summary = f"It copies its teacher well, which does not show that the teacher is right. {result.summary}"
        return result.model_copy(update={"verdict": "unverified", "summary": summary})
    return result


def _same(first: Sequence[Situation], second: Sequence[Situation]) -> bool:
    return [one.name.casefold() for one in first] == [one.name.casefold() for one in second]


def _sheets(context: LabellerContext) -> list[LabelledFrames]:
    """Return the user's sheet and then the shipped frames, where there are any."""
    sheets = [read_sheet(context.root / sheet)] if (sheet := context.student.sheet) else []
    if has_shipped_labels(context.env.name):
        sheets.append(shipped_labels(context.env.name))
    return sheets


def _ruled(context: LabellerContext, situations: list[Situation], labels: Sequence[Label]) -> LabelledFrames:
    """Make a reference of the context's sample and the rules' labels of it."""
    sample, truth = context.sample, [label.situation for label in labels]
    return LabelledFrames(situations, sample.snapshots, truth, sample.episodes, "the rules, on sampled frames")


def _reorder_places(context: LabellerContext) -> list[int]:
    places: list[int] = context.rng("reorder").permutation(len(context.sample.snapshots)).tolist()
    return places


def _compare(reference: LabelledFrames, answers: Mapping[int, Label], rng: np.random.Generator) -> Agreement | None:
    """Compare answers, keyed by their frames' places in the reference, wherever the reference has a label."""
    truth = {place: label for place in answers if (label := reference.labels[place]) is not None}
    given, groups = [answers[place].situation for place in truth], [reference.episodes[place] for place in truth]
    count = len(reference.situations)
    return agreement(list(truth.values()), given, groups, count, reference.source, rng) if truth else None
