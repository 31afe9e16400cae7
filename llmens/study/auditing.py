"""Gathering the evidence on which a model is examined and a labeller is audited."""

from collections.abc import Mapping, Sequence

from llmens.config.plans import LabelPlan
from llmens.envs.make import env_info
from llmens.situations.audit import Agreement, Audit, agreement, audit
from llmens.situations.exam import USUAL_FRAMES, ExamResult, by_situation, label_reordered, take_exam
from llmens.situations.label_sheet import LabelledFrames, has_shipped_labels, read_sheet, shipped_labels
from llmens.situations.labeller import Label, Labeller, Situation
from llmens.study.labellers import FittedLabeller, LabellerMaker


def examine_model(maker: LabellerMaker) -> ExamResult:
    """Examine the plan's model. It draws frames as the audit does, so that the two share their stored replies."""
    situations, _ = maker.llm_situations()
    references = [one for one in (*_ruled_frames(maker, situations), *_sheets(maker)) if _names_two(one)]
    known = min(references, key=lambda one: not _same(one.situations, situations), default=None)
    sampled = maker.drawn.pick(_reorder_places(maker)).moments
    return take_exam(maker.llm_labeller, situations, sampled, known, maker.rng("agreement"))


def exam_calls(plan: LabelPlan) -> int:
    """Estimate the calls that a capable model's exam adds to those of the labels and the audit."""
    if plan.llm is None or not plan.audit.exam:
        return 0
    known = USUAL_FRAMES if plan.student.sheet or has_shipped_labels(env_info(plan.env).name) else 0
    return known + (max(0, USUAL_FRAMES - plan.audit.frames) if "llm" in plan.labellers else 2 * USUAL_FRAMES)


def audit_labeller(
    maker: LabellerMaker, name: str, made: Mapping[str, FittedLabeller], labels: Mapping[str, Sequence[Label]]
) -> Audit:
    """`labels` holds each labeller's labels of the maker's drawn moments."""
    labeller = made[name].labeller
    situations = labeller.situations
    found, reordered = made[name].held_out, []
    if name in ("llm", "student") and "rules" in made and _same(situations, made["rules"].labeller.situations):
        found = _against_rules(maker, labeller, labels[name], labels["rules"])
    elif name == "llm" and (given := next((one for one in _sheets(maker) if _same(situations, one.situations)), None)):
        found = _against_given(maker, labeller, given)
    if name == "llm":
        places = _reorder_places(maker)[: maker.plan.audit.frames]
        again = label_reordered(maker.llm_labeller, situations, maker.drawn.pick(places).moments)
        reordered = [(labels[name][place].situation, one.situation) for place, one in zip(places, again, strict=True)]
    result = audit(
        name,
        made[name].source,
        situations,
        maker.drawn.moments,
        labels[name],
        reordered=reordered,
        agreement=found,
        has_frames=maker.env.renders,
    )
    if result.verdict == "trusted" and found is made[name].held_out and maker.plan.student.teacher == "llm":
        summary = f"It copies its teacher well, which does not show that the teacher is right. {result.summary}"
        return result.model_copy(update={"verdict": "unverified", "summary": summary})
    return result


def _same(first: Sequence[Situation], second: Sequence[Situation]) -> bool:
    return [one.name.casefold() for one in first] == [one.name.casefold() for one in second]


def _names_two(reference: LabelledFrames) -> bool:
    return len(set(reference.labels) - {None}) > 1


def _sheets(maker: LabellerMaker) -> list[LabelledFrames]:
    """Return the user's sheet and then the shipped frames, where there are any."""
    sheets = [read_sheet(maker.root / sheet)] if (sheet := maker.plan.student.sheet) else []
    if has_shipped_labels(maker.env.name):
        sheets.append(shipped_labels(maker.env.name))
    return sheets


def _ruled_frames(maker: LabellerMaker, situations: list[Situation]) -> list[LabelledFrames]:
    """Return the sampled frames with the rules' labels, if the rules define these situations."""
    rules, drawn = maker.rules(), maker.drawn
    if rules is None or not _same(rules.situations, situations):
        return []
    labels = [label.situation for label in rules.label(drawn.moments)]
    return [LabelledFrames(situations, drawn.moments, labels, drawn.episodes, "the rules, on sampled frames")]


def _reorder_places(maker: LabellerMaker) -> list[int]:
    places: list[int] = maker.rng("reorder").permutation(len(maker.drawn.moments)).tolist()
    return places


def _against_rules(
    maker: LabellerMaker, labeller: Labeller, own: Sequence[Label], ruled: Sequence[Label]
) -> Agreement | None:
    truth = {place: label.situation for place, label in enumerate(ruled) if label.situation is not None}
    episodes = maker.drawn.episodes
    given, groups = [own[place].situation for place in truth], [episodes[place] for place in truth]
    count, rng = len(labeller.situations), maker.rng("agreement")
    return agreement(list(truth.values()), given, groups, count, "the rules, on sampled frames", rng) if truth else None


def _against_given(maker: LabellerMaker, labeller: Labeller, given: LabelledFrames) -> Agreement | None:
    """Each call may be paid for, so only a few frames are asked, evenly over the situations."""
    rng, count = maker.rng("agreement"), len(labeller.situations)
    truth: dict[int, int] = {}
    for situation, places in enumerate(by_situation(given, rng)):
        truth |= dict.fromkeys(places[: maker.plan.audit.frames // count], situation)
    answers = [label.situation for label in labeller.label([given.moments[place] for place in truth])]
    groups = [given.episodes[place] for place in truth]
    return agreement(list(truth.values()), answers, groups, count, given.source, rng) if truth else None
