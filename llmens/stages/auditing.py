"""Gathering the evidence on which a labeller is audited."""

from collections.abc import Mapping, Sequence

import numpy as np

from llmens.situations.agreement import agreement
from llmens.situations.audit import audit
from llmens.situations.audit_result import Agreement, Audit
from llmens.situations.label_sheet import read_sheet
from llmens.situations.labelled_frames import LabelledFrames
from llmens.situations.labeller import Label, Labeller, Situation
from llmens.situations.shipped_labels import has_shipped_labels, shipped_labels
from llmens.stages.labellers import LabellerMaker, Made


def audit_labeller(
    maker: LabellerMaker, name: str, made: Mapping[str, Made], labels: Mapping[str, Sequence[Label]]
) -> Audit:
    """`labels` holds each labeller's labels of the maker's drawn moments."""
    labeller = made[name].labeller
    found, reordered = made[name].held_out, []
    if name in ("llm", "student") and "rules" in made and _same(labeller, made["rules"].labeller.situations):
        found = _against_rules(maker, labeller, labels[name], labels["rules"])
    elif name == "llm" and (given := _given_labels(maker, labeller)):
        found = _against_given(maker, labeller, given)
    if name == "llm":
        reordered = _reordered(maker, labeller.situations, labels[name])
    result = audit(
        name,
        made[name].source,
        labeller.situations,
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


def _same(labeller: Labeller, situations: Sequence[Situation]) -> bool:
    return [one.name.casefold() for one in labeller.situations] == [one.name.casefold() for one in situations]


def _given_labels(maker: LabellerMaker, labeller: Labeller) -> LabelledFrames | None:
    sheets = [read_sheet(maker.root / sheet)] if (sheet := maker.plan.student.sheet) else []
    if has_shipped_labels(maker.env.name):
        sheets.append(shipped_labels(maker.env.name))
    return next((given for given in sheets if _same(labeller, given.situations)), None)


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
    for situation in range(count):
        places = rng.permutation([place for place, label in enumerate(given.labels) if label == situation])
        truth |= dict.fromkeys(map(int, places[: maker.plan.audit.frames // count]), situation)
    answers = [label.situation for label in labeller.label([given.moments[place] for place in truth])]
    groups = [given.episodes[place] for place in truth]
    return agreement(list(truth.values()), answers, groups, count, given.source, rng) if truth else None


def _reordered(
    maker: LabellerMaker, situations: list[Situation], labels: Sequence[Label]
) -> list[tuple[int | None, int | None]]:
    """Options are rotated, so that none keeps its place."""
    places: list[int] = maker.rng("reorder").permutation(len(labels))[: maker.plan.audit.frames].tolist()
    order: list[int] = np.roll(np.arange(len(situations)), 1).tolist()
    again = maker.llm_labeller([situations[index] for index in order]).label(maker.drawn.pick(places).moments)
    return [
        (labels[place].situation, None if label.situation is None else order[label.situation])
        for place, label in zip(places, again, strict=True)
    ]
