"""Which labellers a study can use, and where their situations, rules and labels come from."""

from pathlib import Path
from typing import NamedTuple, NoReturn

from llmens.config import plans
from llmens.config.params import Study, StudySettings
from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest
from llmens.core.typed_files import read_text
from llmens.envs.config import EnvInfo
from llmens.llm.settings import LlmSettings
from llmens.methods.names import switching_method
from llmens.situations.generate import shipped_description
from llmens.situations.label_sheet import has_shipped_labels, read_sheet, sheet_files
from llmens.situations.labellers.rules import read_rules, shipped_rules
from llmens.situations.settings import LabellerName
from llmens.situations.situation_file import read_situations
from llmens.study.user_files import file_hashes

_SET_LLM = "Name one under `llm`, as in `llm: {backend: openai}`"


class Labelling(NamedTuple):
    situations: plans.SituationsPlan
    label: plans.LabelPlan
    llm_at_play: LlmSettings | None
    """The model that labels frames while a method plays."""


def plan_labelling(root: Path, study: Study, env: EnvInfo) -> Labelling:
    settings = study.settings
    with study.error_context("description_file"):
        description = _description(root, settings, env)
    student = settings.student.model_copy(update={"teacher": _teacher(settings, env)})
    labellers, notices = _usable_labellers(settings, student.teacher, env, description)

    llm_labels = "llm" in labellers or ("student" in labellers and student.teacher == "llm")
    situations = (settings.situations or "llm") if llm_labels else None
    rules = (settings.rules or "shipped") if "rules" in labellers or situations == "rules" else None
    with study.error_context("situations"):
        situation_inputs = _check_situations(root, situations, env)
        if not llm_labels and "llm" in settings.labellers and _names_file(settings.situations):
            read_situations(root / str(settings.situations))  # `llmens frames` reads it
    if settings.description_file:
        situation_inputs |= file_hashes(root, [root / settings.description_file])
    with study.error_context("rules"):
        situation_inputs |= _check_rules(root, rules, env, description)
    with study.error_context("student.teacher"):
        sheet_inputs = _check_teacher(root, student.teacher, env) if "student" in labellers else {}

    return Labelling(
        situations=plans.SituationsPlan(
            study=study.name,
            inputs=situation_inputs,
            env=study.env,
            description=description,
            situations=situations,
            rules=rules,
            llm=settings.llm if llm_labels or (rules == "llm" and settings.llm.configured) else None,
        ),
        label=plans.LabelPlan(
            study=study.name,
            inputs=sheet_inputs,
            env=study.env,
            seed=settings.seed,
            interval=settings.interval,
            description=description,
            labellers=labellers,
            llm=settings.llm if llm_labels else None,
            student=student,
            cluster=settings.cluster,
            audit=settings.audit,
            llm_wrote_rules=rules == "llm",
            notices=notices,
        ),
        llm_at_play=settings.llm if "llm" in labellers else None,
    )


def _description(root: Path, settings: StudySettings, env: EnvInfo) -> str | None:
    if settings.description and settings.description_file:
        raise UserError("give either `description` or `description_file`, not both.")
    if settings.description_file:
        if not (text := " ".join(read_text(root / settings.description_file).split())):
            raise UserError(f"{settings.description_file} is empty. Describe the task in it.")
        return text
    return " ".join((settings.description or "").split()) or shipped_description(env.name)


def check_model_configured(study: Study, plan: plans.LabelPlan) -> None:
    """Refuse to run a study that has no model, if a setting asks for what only a model can do.

    Planning does not refuse it, so that its stored results can be read and its frames exported.
    """
    settings, asked = study.settings, study.settings.labellers
    if settings.llm.configured:
        return

    def refuse(key: str, cause: str, other_cure: str) -> NoReturn:
        with study.error_context(key):
            raise UserError(f"{cause}, and no model is configured. {_SET_LLM}. Or {other_cure}.")

    if settings.rules == "llm" and "rules" in plan.labellers:
        refuse("rules", "a model is to write the rules", "give a rules file, or leave `rules` out for the shipped ones")
    if settings.student.teacher == "llm" and "student" in asked:
        other = "shipped, or a sheet from `llmens frames`"
        refuse("student.teacher", "a model is to teach the student", f"set it to {other}")
    unlabelled = ("llm" in asked and not plan.student.sheet) or ("student" in asked and plan.student.teacher == "llm")
    if unlabelled and _names_file(settings.situations):
        cure = (
            f"run `llmens train {study.name}`, `llmens sample {study.name}` and `llmens frames {study.name} DIR`, "
            "fill in the sheet, and name it as student.teacher"
        )
        refuse("situations", f"frames have to be labelled with the situations of {settings.situations}", cure)
    named = [name for name in plan.labellers if name != "cluster"]
    for rule in ("llm_ens", "llm_ens_online", "search") if "llm" in asked else ():
        live = switching_method(rule, "llm")
        if live in settings.evaluate.methods and not any(settings.evaluate.wants(f"{rule}:{name}") for name in named):
            other = f"{rule}:{(named or plan.labellers)[0]}"
            refuse("evaluate.methods", f"`{live}` asks a model as it plays", f"name `{other}` in its place")


def _names_file(situations: str | None) -> bool:
    return situations not in (None, "llm", "shipped", "rules")


def _teacher(settings: StudySettings, env: EnvInfo) -> str:
    if settings.student.teacher != "auto":
        return settings.student.teacher
    if settings.llm.configured:
        use_shipped = settings.llm.backend == "local" and settings.situations in (None, "shipped")
    else:
        use_shipped = settings.situations in (None, "shipped", "llm")
    return "shipped" if use_shipped and has_shipped_labels(env.name) else "llm"


def _usable_labellers(
    settings: StudySettings, teacher: str, env: EnvInfo, description: str | None
) -> tuple[list[LabellerName], list[str]]:
    no_frames = None if env.renders else f"{settings.env} does not render `rgb_array` frames"
    no_model = [] if settings.llm.configured else [f"no model is configured. {_SET_LLM}"]
    if description is None and settings.situations in (None, "llm"):
        no_model.append(f"{settings.env} has no description. Give the study a `description` or a `situations` file")
    no_rules = None
    if settings.rules is None and shipped_rules(env) is None:
        no_rules = f"none are shipped for {settings.env}. Give the study a `rules` file"
    lacks = {
        "llm": no_frames or ". ".join(no_model),
        "student": no_frames or (". ".join(no_model) if teacher == "llm" else None),
        "rules": no_rules,
    }
    wanted, notices = settings.labellers, []
    stand_in: LabellerName = "rules" if lacks["student"] else "student"
    if "llm" in wanted and not settings.llm.configured and not lacks[stand_in]:
        wanted = list(dict.fromkeys(stand_in if name == "llm" else name for name in wanted))
        labels = _stand_in_labels(settings, stand_in, teacher)
        notices.append(f"No model is configured, so the paper's method runs as `llm_ens:{stand_in}`, on {labels}.")
    usable = [name for name in wanted if not lacks.get(name)]
    notices += [f"The labeller `{name}` is skipped: {lacks[name]}." for name in wanted if lacks.get(name)]
    if notices and not usable:
        return ["cluster"], [*notices, "Going on with `cluster`, which needs nothing."]
    return usable, notices


def _stand_in_labels(settings: StudySettings, stand_in: LabellerName, teacher: str) -> str:
    if stand_in == "rules":
        return "the shipped rules" if settings.rules in (None, "shipped") else f"the rules of {settings.rules}"
    if teacher == "shipped":
        return "the shipped model-written situations and a student of the shipped model-labelled frames"
    return f"a student of the labels in {teacher}"


def _check_situations(root: Path, situations: str | None, env: EnvInfo) -> dict[str, str]:
    if situations == "shipped":
        return _check_teacher(root, "shipped", env)
    if situations in (None, "llm", "rules"):
        return {}
    read_situations(root / situations)
    return file_hashes(root, [root / situations])


def _check_rules(root: Path, rules: str | None, env: EnvInfo, description: str | None) -> dict[str, str]:
    if rules in ("shipped", "llm") and (shipped_rules(env) is None or description is None):
        raise UserError(f"no named state variables are shipped for {env.name}. Give a rules file that names its own.")
    if rules in (None, "shipped", "llm"):
        return {}
    read_rules(root / rules, env)
    return file_hashes(root, [root / rules])


def _check_teacher(root: Path, teacher: str, env: EnvInfo) -> dict[str, str]:
    if teacher == "shipped" and not has_shipped_labels(env.name):
        raise UserError(f"no labelled frames are shipped for {env.name}. Use `llm`, or a file of your own.")
    if teacher in ("shipped", "llm"):
        return {}
    read_sheet(root / teacher)
    return {teacher: digest([file_digest(path) for path in sheet_files(root / teacher)])}
