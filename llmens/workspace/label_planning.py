"""Which labellers a study can use, and where their situations, rules and labels come from."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import NamedTuple, NoReturn

from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import digest, file_digest
from llmens.core.typed_files import read_text
from llmens.core.user_code import IN_PROCESS
from llmens.envs.config import EnvInfo
from llmens.experience.names import switching_method
from llmens.llm.settings import LlmSettings
from llmens.methods.controller import NAME as CONTROLLER
from llmens.methods.registry import wants
from llmens.rules.formula import Variable, state_size
from llmens.rules.rule_set import RuleSet
from llmens.situations.generate import shipped_description
from llmens.situations.label_sheet import has_shipped_labels, read_sheet, sheet_files
from llmens.situations.labellers.base import Need
from llmens.situations.labellers.registry import has_named_situations, needs_llm, needs_to_fit
from llmens.situations.labellers.rules import read_rules, shipped_rules
from llmens.situations.labellers.user import check_user_labeller, is_reference
from llmens.situations.situation_file import read_situations
from llmens.situations.variables import parse_study_variables
from llmens.workspace import plans
from llmens.workspace.params import Study, StudySettings
from llmens.workspace.user_files import file_hashes, module_files

_LARGEST_STATE = 512
_SET_LLM = "Name one under `llm`, as in `llm: {backend: openai}`"


class Labelling(NamedTuple):
    situations: plans.SituationsPlan
    label: plans.LabelPlan
    llm_at_play: LlmSettings | None
    """The model that labels frames while a method plays."""
    has_controller: bool
    """Whether the study's rules say how to act."""


def plan_labelling(root: Path, study: Study, env: EnvInfo, pool: plans.SamplePlan) -> Labelling:
    """`pool` is how the members play, which they do again where situations are found from play."""
    settings = study.settings
    variables = study_variables(study, env)
    with study.error_context("description_file"):
        description = _description(root, settings, env)
    with study.error_context("rules"):
        has_file = settings.rules not in (None, "shipped", "llm") and state_size(env) > 0
        rule_set = read_rules(root / str(settings.rules), env, variables).rule_set if has_file else None
    is_controller = rule_set is not None and rule_set.is_controller
    if is_controller:  # the `label` stage finds it among its labellers
        settings = settings.model_copy(update={"labellers": list(dict.fromkeys([*settings.labellers, "rules"]))})
    student = settings.student.model_copy(update={"teacher": _teacher(settings, env)})
    labellers, notices = _usable_labellers(settings, student.teacher, env, description)

    needs = _needs(labellers, student.teacher)
    llm_labels = "llm" in needs
    situations = (settings.situations or "llm") if llm_labels else None
    revises = revises_rules(settings, env) and ("rules" in needs or wants(settings.evaluate, CONTROLLER))
    rules = (settings.rules or "shipped") if "rules" in needs or situations == "rules" else None
    rules = "llm" if revises else rules
    files = [settings.description_file]
    with study.error_context("situations"):
        if situations == "shipped":
            _check_teacher(root, "shipped", env)
        if _names_file(settings.situations) and (llm_labels or any(map(needs_llm, settings.labellers))):
            read_situations(root / str(settings.situations))  # without a model, `llmens frames` still reads it
            files.insert(0, situations)
    with study.error_context("rules"):
        if rules and rules not in ("shipped", "llm"):
            rule_set = rule_set or read_rules(root / rules, env, variables).rule_set
            check_acting_members(rule_set, rules, [member.name for member in pool.members])
            files.append(rules)
        elif revises:
            _check_revision(env, description)
        elif rules and (shipped_rules(env) is None or description is None):
            cure = "Give a rules file that names its own."
            if rules == "llm":
                cure += " Or let the model see play: `revision.rounds` above 0, and no `situations: rules`."
            raise UserError(f"no named state variables are shipped for {env.name}. {cure}")
    with study.error_context("student.teacher"):
        label_inputs = _check_teacher(root, student.teacher, env) if "teacher" in needs else {}
    with study.error_context("labellers"):
        label_inputs |= _check_user_labellers(root, labellers, env)
    revision, is_optional = settings.revision if revises else None, revises and settings.rules is None
    discovery = plans.DiscoveryPlan(pool=pool, tree=settings.tree, revision=revision, is_optional=is_optional)

    return Labelling(
        situations=plans.SituationsPlan(
            study=study.name,
            inputs=file_hashes(root, [root / name for name in files if name]),
            env=study.env,
            description=description,
            situations=situations,
            rules=None if revises else rules,
            variables=variables,
            llm=settings.llm if llm_labels or (rules == "llm" and settings.llm.configured) else None,
        ),
        label=plans.LabelPlan(
            study=study.name,
            inputs=label_inputs,
            env=study.env,
            seed=settings.seed,
            interval=settings.interval,
            description=description,
            labellers=labellers,
            llm=settings.llm if llm_labels or (revises and settings.llm.configured) else None,
            student=student,
            cluster=settings.cluster,
            audit=settings.audit,
            llm_wrote_rules=rules == "llm",
            notices=notices,
            variables=variables,
            discovery=discovery if revises or "trials" in needs else None,
        ),
        llm_at_play=settings.llm if any(map(needs_llm, labellers)) else None,
        has_controller=revises or is_controller,
    )


def study_variables(study: Study, env: EnvInfo) -> list[Variable]:
    with study.error_context("variables"):
        return parse_study_variables(study.settings.variables, env) if study.settings.variables else []


def check_acting_members(rule_set: RuleSet, source: str, members: Sequence[str]) -> None:
    for name in (name for name in rule_set.members if name not in members):
        raise UserError(f'{source}: the pool has no member "{name}". {did_you_mean(name, members)}')


def _needs(labellers: Iterable[str], teacher: str) -> set[Need]:
    return {need for name in labellers for need in needs_to_fit(name, teacher)}


def revises_rules(settings: StudySettings, env: EnvInfo) -> bool:
    """Whether a model writes the rules after seeing play. `situations: rules` needs them before play, so it cannot."""
    is_described = bool(settings.description or settings.description_file)
    is_usual = settings.llm.configured and is_described and _has_small_vector(env)
    by_default = settings.rules is None and is_usual and wants(settings.evaluate, CONTROLLER)
    return (settings.rules == "llm" or by_default) and settings.revision.rounds > 0 and settings.situations != "rules"


def _check_revision(env: EnvInfo, description: str | None) -> None:
    if not (_has_small_vector(env) or shipped_rules(env)):
        raise UserError(
            f"a model writes rules for a vector of at most {_LARGEST_STATE} values, or for the RAM of a game with "
            f"shipped variables, and {env.name} has neither. Leave `rules` out."
        )
    if description is None:
        raise UserError(f"the model must be told the task of {env.name}. Give the study a `description`.")


def _has_small_vector(env: EnvInfo) -> bool:
    return env.kind == "vector" and not env.observes_frames and state_size(env) <= _LARGEST_STATE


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
    settings = study.settings
    if settings.llm.configured:
        return

    def refuse(key: str, cause: str, other_cure: str) -> NoReturn:
        with study.error_context(key):
            raise UserError(f"{cause}, and no model is configured. {_SET_LLM}. Or {other_cure}.")

    asked, live = _needs(settings.labellers, plan.student.teacher), list(filter(needs_llm, settings.labellers))
    if plan.llm_wrote_rules:
        refuse("rules", "a model is to write the rules", "give a rules file, or leave `rules` out for the shipped ones")
    if settings.student.teacher == "llm" and "teacher" in asked:
        other = "shipped, or a sheet from `llmens frames`"
        refuse("student.teacher", "a model is to teach the student", f"set it to {other}")
    if "llm" in asked and not plan.student.sheet and _names_file(settings.situations):
        cure = (
            f"run `llmens train {study.name}`, `llmens sample {study.name}` and `llmens frames {study.name} DIR`, "
            "fill in the sheet, and name it as student.teacher"
        )
        refuse("situations", f"frames have to be labelled with the situations of {settings.situations}", cure)
    named, listed = list(filter(has_named_situations, plan.labellers)), settings.evaluate.patterns
    for rule, labeller in product(("llm_ens", "llm_ens_online", "search"), live):
        method, others = switching_method(rule, labeller), [f"{rule}:{name}" for name in named]
        if method in listed and not any(fnmatchcase(other, pattern) for other in others for pattern in listed):
            other = f"{rule}:{(named or plan.labellers)[0]}"
            refuse("evaluate.methods", f"`{method}` asks a model as it plays", f"name `{other}` in its place")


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
) -> tuple[list[str], list[str]]:
    """Return the labellers whose needs the study meets, and notices of those that were replaced or skipped."""
    lacking = _lacking(settings, env, description)

    def obstacle(name: str) -> str | None:
        return next((lacking[need] for need in needs_to_fit(name, teacher) if need in lacking), None)

    wanted, notices = settings.labellers, []
    if "trials" in lacking and len(wanted) > 1:  # `tree` is a default, and not worth a notice in every study of images
        wanted = [name for name in wanted if name != "tree"]
    stand_ins = [(name, labels) for name, labels in _stand_ins(settings, teacher).items() if not obstacle(name)]
    if stand_ins and not settings.llm.configured and any(map(needs_llm, wanted)):
        stand_in, labels = stand_ins[0]
        wanted = list(dict.fromkeys(stand_in if needs_llm(name) else name for name in wanted))
        notices.append(
            f"No model is configured, so the LLM-Ens method runs without an LLM, as `llm_ens:{stand_in}`, on {labels}."
        )
    usable = [name for name in wanted if not obstacle(name)]
    notices += [f"The labeller `{name}` is skipped: {obstacle(name)}." for name in wanted if name not in usable]
    if notices and not usable:
        return ["cluster"], [*notices, "Going on with `cluster`, which needs no model and no rules."]
    return usable, notices


def _lacking(settings: StudySettings, env: EnvInfo, description: str | None) -> dict[Need, str]:
    """Return the cause and the cure for each need that the study does not meet."""
    lacking: dict[Need, str] = {}
    no_model = [] if settings.llm.configured else [f"no model is configured. {_SET_LLM}"]
    if description is None and settings.situations in (None, "llm"):
        no_model.append(f"{settings.env} has no description. Give the study a `description` or a `situations` file")
    if no_model:
        lacking["llm"] = ". ".join(no_model)
    if not env.renders:
        lacking["frames"] = f"{settings.env} does not render `rgb_array` frames"
    if settings.rules is None and shipped_rules(env) is None and not revises_rules(settings, env):
        name = settings.env.removeprefix(f"{IN_PROCESS}:")
        lacking["rules"] = f"none are shipped for {name}. Give the study a `rules` file"
    if not _has_small_vector(env):
        lacking["trials"] = f"it reads a vector or a Dict of at most {_LARGEST_STATE} values"
    if not revises_rules(settings, env):
        lacking["revision"] = "no model revises the rules. Set the study's `rules` to `llm`"
    return lacking


def _stand_ins(settings: StudySettings, teacher: str) -> dict[str, str]:
    """Return the labellers that can replace a missing model, the best first, each with the source of its labels."""
    shipped = "the shipped model-written situations and a student of the shipped model-labelled frames"
    return {
        "student": shipped if teacher == "shipped" else f"a student of the labels in {teacher}",
        "rules": "the shipped rules" if settings.rules in (None, "shipped") else f"the rules of {settings.rules}",
    }


def _check_user_labellers(root: Path, labellers: list[str], env: EnvInfo) -> dict[str, str]:
    if len({name.casefold() for name in labellers}) < len(labellers):
        raise UserError("two names differ only in letter case, so they would share a file on Windows. Rename one.")
    files = []
    for name in filter(is_reference, labellers):
        check_user_labeller(name, env)
        files += module_files(name)
    return file_hashes(root, files)


def _check_teacher(root: Path, teacher: str, env: EnvInfo) -> dict[str, str]:
    if teacher == "shipped" and not has_shipped_labels(env.name):
        raise UserError(f"no labelled frames are shipped for {env.name}. Use `llm`, or a file of your own.")
    if teacher in ("shipped", "llm"):
        return {}
    read_sheet(root / teacher)
    return {teacher: digest([file_digest(path) for path in sheet_files(root / teacher)])}
