"""`label`: examine the model, make each labeller, give every kept moment a situation, and audit the result."""

import logging
from contextlib import nullcontext
from pathlib import Path

from llmens.config.plans import LabelPlan
from llmens.core.errors import UserError
from llmens.core.files import read_json, write_json
from llmens.core.progress import OnProgress, Progress
from llmens.core.settings import Settings, parse
from llmens.envs.make import env_info
from llmens.logs.parquet import read_table, write_table
from llmens.logs.snapshots import FrameSample, frame_parts
from llmens.situations.audit import Audit
from llmens.situations.label_sheet import has_shipped_labels
from llmens.situations.labeller import Label
from llmens.situations.settings import LabellerName
from llmens.study.auditing import audit_labeller, examine_model
from llmens.study.labellers import FittedLabeller, LabellerMaker
from llmens.study.llm_access import open_llm
from llmens.study.situations import situation_rows
from llmens.study.workspace import Workspace, labeller_path

logger = logging.getLogger(__name__)

_AT_ONCE = 32


class LabelSummary(Settings):
    audits: list[Audit]
    llm_requests: dict[str, int]
    """By labeller: what preparing it asked of the LLM, cached or not."""
    notices: list[str]

    @classmethod
    def load(cls, label: Path) -> "LabelSummary":
        return parse(cls, read_json(label / "audit.json", "audit"), str(label / "audit.json"))


def label_sample(
    plan: LabelPlan, workspace: Workspace, staging_dir: Path, device: str, on_progress: OnProgress
) -> dict[str, int]:
    """Returns how many situations each labeller has."""
    sample, defined = workspace.finished(plan.study, "sample"), workspace.finished(plan.study, "situations")
    with open_llm(plan.llm, workspace, plan.study, "label", staging_dir, device) if plan.llm else nullcontext() as llm:
        maker = LabellerMaker(plan, workspace.root, env_info(plan.env), sample, defined, llm)
        names, exam_notices = _after_exam(maker)
        made: dict[str, FittedLabeller] = {name: maker.make(name, labeller_path(staging_dir, name)) for name in names}
        drawn = _label_moments(plan, sample, staging_dir, made, maker.drawn, on_progress)
        audits = [audit_labeller(maker, name, made, drawn) for name in made]
    rows = []
    for name in ("student", "cluster"):
        if name in made:
            rows += situation_rows(plan.study, name, made[name].labeller.situations, made[name].source)
    write_table(staging_dir, "situations", rows)
    for notice in plan.notices:
        logger.info("%s", notice)
    warnings = exam_notices + [
        f"The labeller `{audit.labeller}` cannot be trusted. {audit.summary}"
        for audit in audits
        if audit.verdict == "untrusted"
    ]
    for warning in warnings:
        logger.warning("%s", warning)
    requests = {name: one.llm_requests for name, one in made.items()}
    if "llm" in made:
        requests["llm"] += len(set(read_table(staging_dir, "labels", ["frame"])["frame"].to_pylist()))
    summary = LabelSummary(audits=audits, llm_requests=requests, notices=plan.notices + warnings)
    write_json(staging_dir / "audit.json", "audit", summary.model_dump(mode="json"))
    return {name: len(one.labeller.situations) for name, one in made.items()}


def _after_exam(maker: LabellerMaker) -> tuple[list[LabellerName], list[str]]:
    """Examine the model, if one is to label. Return the labellers that go on, and what the report must say of it."""
    plan = maker.plan
    if plan.llm is None:
        return plan.labellers, []
    model = f'"{plan.llm.model_name}"'
    if not plan.audit.exam:
        return plan.labellers, [f"{model} labelled without an exam, because `audit.exam` is false."]
    result = examine_model(maker)
    if result.passed:
        logger.info("%s passed the exam for %s. %s", model, plan.study, result.summary)
        return plan.labellers, []
    dependent = ("llm", "student") if plan.student.teacher == "llm" else ("llm",)
    left = [name for name in plan.labellers if name not in dependent]
    failure = f"{model} failed the exam for {plan.study}, and labels nothing more. {result.summary}"
    cure = "Choose a stronger `llm.model`, or give the study `situations` that one frame tells apart."
    if not left:
        shipped = has_shipped_labels(maker.env.name)
        other = "`labellers: [student]` with `student.teacher: shipped`" if shipped else "`labellers: [rules, cluster]`"
        raise UserError(f"{failure} {cure} To go on without a model, set {other}.")
    dropped = " and ".join(f"`{name}`" for name in plan.labellers if name in dependent)
    return left, [f"{failure} The study went on without {dropped}. {cure}"]


def _label_moments(
    plan: LabelPlan,
    sample: Path,
    staging_dir: Path,
    made: dict[str, FittedLabeller],
    drawn: FrameSample,
    on_progress: OnProgress,
) -> dict[str, list[Label]]:
    """Write a part of labels for each part of moments. Returns those of the `drawn` moments, by labeller."""
    places = {tuple(row.values()): place for place, row in enumerate(drawn.rows)}
    found: dict[str, dict[int, Label]] = {name: {} for name in made}
    lengths = read_table(sample, "episodes", ["steps"])["steps"].to_numpy()
    done, total = 0, int((-(-lengths // plan.interval)).sum())
    for part, frames in frame_parts(sample, plan.interval) if made else []:
        rows = []
        for start in range(0, len(frames.rows), _AT_ONCE):
            batch = slice(start, start + _AT_ONCE)
            for name, one in made.items():
                for row, label in zip(frames.rows[batch], one.labeller.label(frames.moments[batch]), strict=True):
                    rows.append({**row, "labeller": name, **label._asdict()})
                    if (place := places.get(tuple(row.values()))) is not None:
                        found[name][place] = label
            done += len(frames.rows[batch])
            on_progress(Progress(done, total, "moments"))
        write_table(staging_dir, "labels", rows, part)
    return {name: [labels[place] for place in range(len(places))] for name, labels in found.items()}
