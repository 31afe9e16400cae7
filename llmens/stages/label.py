"""The `label` stage: examine the model, fit each labeller, label the sampled steps, and audit the labels."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from pydantic import Field

from llmens.core.errors import UserError
from llmens.core.files import read_json, write_json
from llmens.core.settings import Settings, omitted, parse
from llmens.envs.make import env_info
from llmens.experience.parquet import read_table, write_table
from llmens.experience.snapshots import draw_frames, frame_parts, stored_situations
from llmens.methods.method import Suggestion
from llmens.rules.formula import Variable, needed_by
from llmens.rules.rule_set import RuleSet
from llmens.rules.situation import Situation
from llmens.situations.audit import Audit, audit, compare
from llmens.situations.exam import ExamResult, by_situation, label_reordered, take_exam
from llmens.situations.label_sheet import LabelledFrames, has_shipped_labels, read_sheet, shipped_labels
from llmens.situations.labeller import Label
from llmens.situations.labellers.base import FittedLabeller, FrameSample, LabellerContext
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.registry import labeller_class, needs_llm, needs_to_fit
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.rules_file import shipped_rule_set
from llmens.situations.variables import NetworkInputs, with_other_fields
from llmens.stages.discovery import discover, write_advantages
from llmens.stages.progress import RunProgress
from llmens.stages.situations import RULES_FILE, situation_rows
from llmens.stages.stage_run import StageRun
from llmens.workspace.llm_access import open_llm
from llmens.workspace.paths import labeller_path
from llmens.workspace.plans import LabelPlan

logger = logging.getLogger(__name__)

_BATCH_SIZE = 32


class LabelSummary(Settings):
    audits: list[Audit]
    llm_requests: dict[str, int]
    """The number of requests, cached or not, that preparing each labeller made of the LLM."""
    notices: list[str]
    variables: list[Variable] = []
    """The names of the state's fields."""
    suggestions: dict[str, Suggestion] = {}
    """For each labeller that was fitted to the members' advantages, the table that they suggest."""
    fused_inputs: NetworkInputs | None = None
    """The variables that the study's rules offer to `fused`."""
    controller: RuleSet | None = omitted(None)
    """The study's rules, if they say how to act."""
    discovery_steps: int = Field(0, exclude=True)
    """Only release 0.2 stored this."""

    @classmethod
    def load(cls, label: Path) -> "LabelSummary":
        return parse(cls, read_json(label / "audit.json", "audit"), str(label / "audit.json"))


def build(plan: LabelPlan, run: StageRun) -> None:
    workspace, staging_dir, device = run.workspace, run.staging_dir, run.device
    sample, defined = run.finished("sample"), run.finished("situations")
    env = env_info(plan.env)
    shipped = shipped_rule_set(env)
    variables = with_other_fields(plan.variables or (shipped.variables if shipped else []), env)
    with open_llm(plan.llm, workspace, plan.study, "label", staging_dir, device) if plan.llm else nullcontext() as llm:
        found = discover(plan, variables, llm, run)
        context = LabellerContext(
            env=env,
            description=plan.description or "",
            seed=plan.seed,
            interval=plan.interval,
            student=plan.student,
            cluster=plan.cluster,
            root=workspace.root,
            inputs=plan.inputs,
            llm=llm,
            defined=partial(stored_situations, defined),
            rules_path=defined / RULES_FILE,
            llm_wrote_rules=plan.llm_wrote_rules,
            draw=partial(draw_frames, sample),
            discovered=found.labellers,
        )
        names, exam_notices = _after_exam(plan, context)
        lacking = {"trials", "revision"}  # these labellers come from play, or not at all
        if plan.discovery and plan.discovery.revision and "rules" not in found.labellers:
            lacking.add("rules")
        names = [name for name in names if name in found.labellers or lacking.isdisjoint(labeller_class(name).needs)]
        fitted = {name: labeller_class(name).fit(name, context) for name in names}
        labels = _label_snapshots(plan, sample, staging_dir, fitted, context.sample, run.progress)
        audits = [_audit_labeller(context, name, fitted, labels, plan.audit.frames) for name in fitted]
    rows, requests = [], {name: one.llm_requests for name, one in fitted.items()}
    for name, one in fitted.items():
        one.labeller.save(labeller_path(staging_dir, name))
        if not context.defined(name)[0]:  # the `situations` stage has already written those that it defines
            rows += situation_rows(plan.study, name, one.labeller.situations, one.source)
        if needs_llm(name):
            requests[name] += len(set(read_table(staging_dir, "labels", ["frame"])["frame"].to_pylist()))
    write_table(staging_dir, "situations", rows)
    warnings = exam_notices + [
        f"The labeller `{audit.labeller}` cannot be trusted. {audit.summary}"
        for audit in audits
        if audit.verdict == "untrusted" and (plan.llm is None or plan.llm_labels_frames)
    ]
    for warning in warnings if plan.llm else []:  # the answer has the others, under its results
        logger.warning("%s", warning)
    own = fitted["rules"].labeller if "rules" in fitted else None
    rules = found.controller or (own.rule_set if isinstance(own, RulesLabeller) else None)
    summary = LabelSummary(
        audits=audits,
        llm_requests=requests | ({"rules": found.requests} if found.requests else {}),
        notices=plan.notices + found.notices + warnings,
        variables=variables,
        suggestions=write_advantages(plan.study, staging_dir, found, fitted),
        fused_inputs=_fused_inputs(rules) if rules and rules.fused_inputs and env.kind == "vector" else None,
        controller=rules.without_unread() if rules and rules.is_controller else None,
    )
    write_json(staging_dir / "audit.json", "audit", summary.model_dump(mode="json"))


def _fused_inputs(rules: RuleSet) -> NetworkInputs:
    return NetworkInputs(variables=needed_by(rules.fused_inputs, rules.with_constants), names=rules.fused_inputs)


def _after_exam(plan: LabelPlan, context: LabellerContext) -> tuple[list[str], list[str]]:
    """Examine the model, if one is to label. Return the labellers that go on, and what the report must say of it."""
    if plan.llm is None or not plan.llm_labels_frames:
        return plan.labellers, []
    model = f'"{plan.llm.model_name}"'
    if not plan.audit.exam:
        return plan.labellers, [f"{model} labelled without an exam, because `audit.exam` is false."]
    result = _examine_model(context)
    if result.passed:
        logger.info("%s passed the exam for %s. %s", model, plan.study, result.summary)
        return plan.labellers, []
    dependent = [name for name in plan.labellers if "llm" in needs_to_fit(name, plan.student.teacher)]
    left = [name for name in plan.labellers if name not in dependent]
    failure = f"{model} failed the exam for {plan.study}, and labels nothing more. {result.summary}"
    cure = "Choose a stronger `llm.model`, or give the study `situations` that one frame tells apart."
    if not left:
        shipped = has_shipped_labels(context.env.name)
        other = "`labellers: [student]` with `student.teacher: shipped`" if shipped else "`labellers: [rules, cluster]`"
        raise UserError(f"{failure} {cure} To go on without a model, set {other}.")
    dropped = " and ".join(f"`{name}`" for name in dependent)
    return left, [f"{failure} The study went on without {dropped}. {cure}"]


def _label_snapshots(
    plan: LabelPlan,
    sample: Path,
    staging_dir: Path,
    fitted: dict[str, FittedLabeller],
    drawn: FrameSample,
    progress: RunProgress,
) -> dict[str, list[Label]]:
    """Write a part of `labels` for each part of `moments`, and return each labeller's labels of `drawn`."""
    places = {tuple(row.values()): place for place, row in enumerate(drawn.rows)}
    found: dict[str, dict[int, Label]] = {name: {} for name in fitted}
    lengths = read_table(sample, "episodes", ["steps"])["steps"].to_numpy()
    done, total = 0, int((-(-lengths // plan.interval)).sum())
    for part, frames in frame_parts(sample, plan.interval) if fitted else []:
        rows = []
        for start in range(0, len(frames.rows), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            for name, one in fitted.items():
                for row, label in zip(frames.rows[batch], one.labeller.label(frames.snapshots[batch]), strict=True):
                    rows.append({**row, "labeller": name, **label._asdict()})
                    if (place := places.get(tuple(row.values()))) is not None:
                        found[name][place] = label
            done += len(frames.rows[batch])
            progress.doing = f"label {plan.study} ({done:,} of {total:,} snapshots)"
        write_table(staging_dir, "labels", rows, part)
    return {name: [labels[place] for place in range(len(places))] for name, labels in found.items()}


def _examine_model(context: LabellerContext) -> ExamResult:
    """Examine the plan's model. It draws frames as the audit does, so that the two share their stored replies."""
    situations, _ = context.defined("llm")
    references = _sheets(context)
    if _same_situations(context.defined("rules")[0], situations):
        labels = RulesLabeller.load(context.rules_path).label(context.sample.snapshots)
        references.insert(0, _rules_reference(context, situations, labels))
    references = [one for one in references if len(set(one.labels) - {None}) > 1]
    known = min(references, key=lambda one: not _same_situations(one.situations, situations), default=None)
    sampled = context.sample.pick(_reorder_places(context)).snapshots
    return take_exam(partial(LlmLabeller.for_study, context), situations, sampled, known, context.rng("agreement"))


def _audit_labeller(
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
    rules = None if isinstance(labeller, RulesLabeller) else fitted.get("rules")
    if rules and labeller.named_situations and _same_situations(situations, rules.labeller.situations):
        found = compare(_rules_reference(context, situations, labels["rules"]), dict(enumerate(labels[name])), rng)
    elif live and (
        given := next((one for one in _sheets(context) if _same_situations(situations, one.situations)), None)
    ):
        # Calls may be paid for, so the model gets only a few frames of each situation.
        places = [place for places in by_situation(given, rng) for place in places[: frames // len(situations)]]
        answers = labeller.label([given.snapshots[place] for place in places])
        found = compare(given, dict(zip(places, answers, strict=True)), rng)
    if live:
        places = _reorder_places(context)[:frames]
        snapshots = context.sample.pick(places).snapshots
        again = label_reordered(partial(LlmLabeller.for_study, context), situations, snapshots)
        reordered = [(labels[name][place].situation, one.situation) for place, one in zip(places, again, strict=True)]
    pictured = context.sample.snapshots if context.env.renders else []
    result = audit(name, fitted[name].source, situations, pictured, labels[name], reordered=reordered, agreement=found)
    if result.verdict == "trusted" and found is fitted[name].held_out and fitted[name].llm_requests:
        summary = f"It copies its teacher well, which does not show that the teacher is right. {result.summary}"
        return result.model_copy(update={"verdict": "unverified", "summary": summary})
    return result


def _same_situations(first: Sequence[Situation], second: Sequence[Situation]) -> bool:
    return [one.name.casefold() for one in first] == [one.name.casefold() for one in second]


def _sheets(context: LabellerContext) -> list[LabelledFrames]:
    """Return the user's sheet and then the shipped frames, where there are any."""
    sheets = [read_sheet(context.root / sheet)] if (sheet := context.student.sheet) else []
    if has_shipped_labels(context.env.name):
        sheets.append(shipped_labels(context.env.name))
    return sheets


def _rules_reference(context: LabellerContext, situations: list[Situation], labels: Sequence[Label]) -> LabelledFrames:
    """Make a reference of the context's sample and the rules' labels of it."""
    sample, truth = context.sample, [label.situation for label in labels]
    return LabelledFrames(situations, sample.snapshots, truth, sample.episodes, "the rules, on sampled frames")


def _reorder_places(context: LabellerContext) -> list[int]:
    places: list[int] = context.rng("reorder").permutation(len(context.sample.snapshots)).tolist()
    return places
