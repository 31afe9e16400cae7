"""Check a study against its environment and files, and work out what each stage will be told."""

import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from llmens.agents.function_agent import import_function
from llmens.agents.sources import agent_files
from llmens.config import plans
from llmens.config.members import FileMember, FunctionMember, TrainedMember
from llmens.config.methods import LabellerName
from llmens.config.params import SOURCE, Study, StudySettings
from llmens.config.typed_files import read_text
from llmens.envs.descriptions import shipped_description
from llmens.envs.make import env_info
from llmens.envs.spec import EnvInfo
from llmens.errors import UserError
from llmens.files import digest, file_digest
from llmens.situations.label_sheet import read_sheet, sheet_files
from llmens.situations.rules import read_rules, shipped_rules
from llmens.situations.shipped_labels import has_shipped_labels
from llmens.situations.situation_file import read_situations
from llmens.training.feasibility import check_trainable


@contextmanager
def blaming(study: Study, key: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{SOURCE}: studies.{study.name}.{key}: {error}") from None


def plan_study(root: Path, study: Study, workers: int) -> plans.StudyPlan:
    settings = study.settings
    with blaming(study, "env"):
        env = env_info(study.env)
    with blaming(study, "pool"):
        env_source = _hashes(root, module_files(settings.env))
        pool_inputs = _check_members(root, study, env, workers) | env_source
    with blaming(study, "description_file"):
        description = _description(root, settings, env)
    student = settings.student.model_copy(update={"teacher": _teacher(settings, env)})
    labellers, notices = _usable_labellers(settings, student.teacher, env, description)

    llm_labels = "llm" in labellers or ("student" in labellers and student.teacher == "llm")
    situations = (settings.situations or "llm") if llm_labels else None
    rules = (settings.rules or "shipped") if "rules" in labellers or situations == "rules" else None
    with blaming(study, "situations"):
        situation_inputs = _check_situations(root, situations, env)
    if settings.description_file:
        situation_inputs |= _hashes(root, [root / settings.description_file])
    with blaming(study, "rules"):
        situation_inputs |= _check_rules(root, rules, env, description)
    with blaming(study, "student.teacher"):
        sheet_inputs = _check_teacher(root, student.teacher, env) if "student" in labellers else {}

    evaluate, sample = settings.evaluate, settings.sample
    known = {
        **dict(settings),
        "study": study.name,
        "env": study.env,
        "env_source": list(env_source.values()),
        "members": study.members,
        "description": description,
        "labellers": labellers,
    }

    def plan_for(kind: type[plans.AnyPlan], **own: object) -> plans.AnyPlan:
        return kind.model_validate({key: known[key] for key in kind.model_fields if key in known} | own)

    return plans.StudyPlan(
        train=plan_for(plans.TrainPlan, inputs=pool_inputs),
        situations=plan_for(
            plans.SituationsPlan,
            inputs=situation_inputs,
            situations=situations,
            rules=rules,
            llm=settings.llm if llm_labels or rules == "llm" else None,
        ),
        sample=plan_for(
            plans.SamplePlan,
            inputs=pool_inputs,
            episodes=sample.episodes,
            max_steps=sample.max_steps or evaluate.max_steps,
            epsilon=evaluate.epsilon if sample.epsilon is None else sample.epsilon,
        ),
        label=plan_for(
            plans.LabelPlan,
            inputs=sheet_inputs,
            student=student,
            notices=notices,
            llm_wrote_rules=rules == "llm",
            llm=settings.llm if llm_labels else None,
        ),
        aggregate=plan_for(plans.AggregatePlan),
        evaluate=plan_for(plans.EvaluatePlan, inputs=pool_inputs, llm=settings.llm if "llm" in labellers else None),
        report=plan_for(plans.ReportPlan, max_steps=evaluate.max_steps),
    )


def _check_members(root: Path, study: Study, env: EnvInfo, workers: int) -> dict[str, str]:
    at_once = min(workers, study.settings.repeats * sum(isinstance(one, TrainedMember) for one in study.members))
    files: list[Path] = []
    for member in study.members:
        match member:
            case TrainedMember():
                check_trainable(member.settings, env, at_once)
            case FileMember():
                files += agent_files(member.file, root)
            case FunctionMember():
                import_function(member.function)
                files += module_files(member.function)
    return _hashes(root, files)


def _description(root: Path, settings: StudySettings, env: EnvInfo) -> str | None:
    if settings.description and settings.description_file:
        raise UserError("give either `description` or `description_file`, not both.")
    if settings.description_file:
        if not (text := " ".join(read_text(root / settings.description_file).split())):
            raise UserError(f"{settings.description_file} is empty. Describe the task in it.")
        return text
    return " ".join((settings.description or "").split()) or shipped_description(env.name)


def _teacher(settings: StudySettings, env: EnvInfo) -> str:
    if settings.student.teacher != "auto":
        return settings.student.teacher
    own_situations = settings.situations not in (None, "shipped")
    use_shipped = settings.llm.backend == "local" and has_shipped_labels(env.name) and not own_situations
    return "shipped" if use_shipped else "llm"


def _usable_labellers(
    settings: StudySettings, teacher: str, env: EnvInfo, description: str | None
) -> tuple[list[LabellerName], list[str]]:
    no_frames = None if env.renders else f"{settings.env} does not render `rgb_array` frames"
    no_situations = None
    if description is None and settings.situations in (None, "llm"):
        no_situations = f"{settings.env} has no description. Give the study a `description` or a `situations` file"
    no_rules = None
    if settings.rules is None and shipped_rules(env) is None:
        no_rules = f"none are shipped for {settings.env}. Give the study a `rules` file"
    lacks = {
        "llm": no_frames or no_situations,
        "student": no_frames or (no_situations if teacher == "llm" else None),
        "rules": no_rules,
    }
    usable = [name for name in settings.labellers if not lacks.get(name)]
    notices = [f"The labeller `{name}` is skipped: {lacks[name]}." for name in settings.labellers if lacks.get(name)]
    if notices and not usable:
        return ["cluster"], [*notices, "Going on with `cluster`, which needs nothing."]
    return usable, notices


def _check_situations(root: Path, situations: str | None, env: EnvInfo) -> dict[str, str]:
    if situations == "shipped":
        return _check_teacher(root, "shipped", env)
    if situations in (None, "llm", "rules"):
        return {}
    read_situations(root / situations)
    return _hashes(root, [root / situations])


def _check_rules(root: Path, rules: str | None, env: EnvInfo, description: str | None) -> dict[str, str]:
    if rules in ("shipped", "llm") and (shipped_rules(env) is None or description is None):
        raise UserError(f"no named state variables are shipped for {env.name}. Give a rules file that names its own.")
    if rules in (None, "shipped", "llm"):
        return {}
    read_rules(root / rules, env)
    return _hashes(root, [root / rules])


def _check_teacher(root: Path, teacher: str, env: EnvInfo) -> dict[str, str]:
    if teacher == "shipped" and not has_shipped_labels(env.name):
        raise UserError(f"no labelled frames are shipped for {env.name}. Use `llm`, or a file of your own.")
    if teacher in ("shipped", "llm"):
        return {}
    read_sheet(root / teacher)
    return {teacher: digest([file_digest(path) for path in sheet_files(root / teacher)])}


def module_files(reference: str) -> list[Path]:
    """The source of `module:name`, which has been imported by now: one file, or the whole package that holds it."""
    top = reference.rpartition(":")[0].partition(".")[0]
    spec = importlib.util.find_spec(top) if top else None
    if spec and spec.submodule_search_locations:
        return sorted(path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def _hashes(root: Path, files: Iterable[Path]) -> dict[str, str]:
    """By the path inside the workspace; for a file elsewhere by name and content, so that both can move."""
    hashes = {}
    for path in files:
        inside = path.resolve().is_relative_to(root)
        content = file_digest(path)
        hashes[path.resolve().relative_to(root).as_posix() if inside else f"{path.name}@{content}"] = content
    return hashes
