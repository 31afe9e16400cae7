"""`params.yaml` as a whole, resolved into one complete set of settings for each study. See `docs/parameters.md`."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from glob import has_magic
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from llmens.core.errors import UserError, did_you_mean, error_prefix
from llmens.core.objective import Objective, ObjectiveName
from llmens.core.seeding import MAX_REPEATS
from llmens.core.settings import Count, OneOrMore, SettingError, Settings, Share, Whole, parse
from llmens.core.typed_files import ENV_KEYS, parse_yaml
from llmens.envs.config import EnvConfig, NamedConditions
from llmens.envs.secrets import refuse_secrets
from llmens.experience.names import parse_name
from llmens.experience.rewards import AggregateSettings
from llmens.llm.settings import LlmSettings
from llmens.methods.registry import check_method_names
from llmens.methods.settings import Episodes, EvaluateSettings, Evaluation, SearchSettings
from llmens.selection.subsets import Subsets, subsets_problem
from llmens.situations.labellers.registry import LabellerName
from llmens.situations.settings import AuditSettings, ClusterSettings, RevisionSettings, StudentSettings, TreeSettings
from llmens.workspace.members import Member, expand_pool
from llmens.workspace.migrations import migrate_params

logger = logging.getLogger(__name__)

SOURCE = "params.yaml"


class SampleSettings(Settings):
    episodes: Episodes | None = None
    max_steps: Count | None = None
    epsilon: Share | None = None


class RuntimeSettings(Settings):
    workers: Count | None = None
    device: str = "auto"
    engine: Literal["local", "ray"] = "local"
    address: str | None = None
    gpu_share: Annotated[float, Field(gt=0, le=1)] = 0.25

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:\d+)?", device):
            raise ValueError(f'no device "{device}". Use auto, cpu, cuda, cuda:1, mps or xpu.')
        return device

    @model_validator(mode="after")
    def _ray_needs_its_head(self) -> Self:
        if self.engine == "ray" and not re.fullmatch(r"[^\s/]+:\d{1,5}", self.address or ""):
            raise SettingError("address", "the engine `ray` needs its head as HOST:PORT, such as 127.0.0.1:6379.")
        return self

    @property
    def own_device(self) -> str:
        """The device of the process that runs a stage and the local model. A cluster's GPUs may lie elsewhere."""
        return "auto" if self.engine == "ray" and self.device != "cpu" else self.device

    @property
    def worker_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or min(cores or 1, 8)


class Sections(Settings):
    """What stands at the top of `params.yaml` for every study, and what a study may override."""

    seed: Whole = 0
    budget: Count | None = None
    objective: ObjectiveName = "return"
    limits: dict[str, float] = {}
    labellers: list[LabellerName] = ["llm", "rules", "tree", "cluster"]
    interval: Count = 30
    llm: LlmSettings = LlmSettings()
    student: StudentSettings = StudentSettings()
    cluster: ClusterSettings = ClusterSettings()
    tree: TreeSettings = TreeSettings()
    revision: RevisionSettings = RevisionSettings()
    audit: AuditSettings = AuditSettings()
    sample: SampleSettings = SampleSettings()
    aggregate: AggregateSettings = AggregateSettings()
    search: SearchSettings = SearchSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @field_validator("labellers")
    @classmethod
    def _once_each(cls, labellers: list[LabellerName]) -> list[LabellerName]:
        return list(dict.fromkeys(labellers))


class _File(Sections):
    studies: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    pools: dict[str, OneOrMore[Any]]
    runtime: RuntimeSettings = RuntimeSettings()


class StudySettings(Sections):
    env: str
    env_kwargs: dict[str, JsonValue] = {}
    test_env: str | None = None
    test_env_kwargs: dict[str, JsonValue] = {}
    conditions: NamedConditions = {}
    wrappers: list[str] = []
    pool: str
    repeats: Annotated[Count, Field(le=MAX_REPEATS)] = 1
    subsets: Subsets = []
    description: str | None = None
    description_file: str | None = None
    situations: str | None = None
    rules: str | None = None
    variables: JsonValue = None


@dataclass(frozen=True)
class Study:
    name: str
    settings: StudySettings
    members: list[Member]

    @property
    def env(self) -> EnvConfig:
        env = EnvConfig(id=self.settings.env, kwargs=self.settings.env_kwargs, wrappers=self.settings.wrappers)
        return env.with_conditions(self.settings.conditions)

    @property
    def test_env(self) -> EnvConfig | None:
        """It has the study's wrappers and no conditions. With the same id, it also starts from the same arguments."""
        settings, env = self.settings, self.env
        if settings.test_env not in (None, env.id):
            env = EnvConfig(id=settings.test_env, wrappers=env.wrappers)
        elif not settings.test_env_kwargs:
            return None
        return env.under(settings.test_env_kwargs)

    @property
    def envs(self) -> list[EnvConfig]:
        return [self.env, *filter(None, [self.test_env])]

    @property
    def objective(self) -> Objective:
        return Objective(name=self.settings.objective, limits=self.settings.limits)

    def error_context(self, key: str) -> AbstractContextManager[None]:
        """Start the message of a `UserError` with the study's key that caused it."""
        return error_prefix(f"{SOURCE}: studies.{self.name}.{key}")


@dataclass(frozen=True)
class Params:
    studies: dict[str, Study]
    runtime: RuntimeSettings

    def study(self, name: str) -> Study:
        if name not in self.studies:
            raise UserError(f'{SOURCE}: no study "{name}". {did_you_mean(name, self.studies)}')
        return self.studies[name]


def resolve(content: Any, root: Path = Path()) -> Params:
    """Check the parameters, and find the agents in the pools' folders, whose paths start at `root`."""
    refuse_secrets(content := migrate_params(content))
    file = parse(_File, content, SOURCE)
    pools = {name: expand_pool(entries, SOURCE, f"pools.{name}", root) for name, entries in file.pools.items()}
    shared = {key: value for key, value in content.items() if key in Sections.model_fields}
    studies = {}
    for name, own in file.studies.items():
        key = f"studies.{name}"
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
            raise UserError(f"{SOURCE}: {key}: a study's name may hold letters, digits, _ and - only.")
        settings = parse(StudySettings, _merged(shared, own), SOURCE, key)
        if settings.pool not in pools:
            raise UserError(f'{SOURCE}: {key}.pool: no pool "{settings.pool}". {did_you_mean(settings.pool, pools)}')
        studies[name] = Study(name, settings, pools[settings.pool])
        _check_references(studies[name])
        if problem := subsets_problem(len(pools[settings.pool]), settings.subsets):
            raise UserError(f"{SOURCE}: {key}.subsets: {problem}")
    return Params(studies, file.runtime)


def overridden(content: Any, overrides: Sequence[str], flag: str = "--set") -> Any:
    """Apply `dotted.key=value` settings in place. A number in the key picks an entry of a list."""
    for override in overrides:
        dotted, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{flag} {override}: write it as key=value, with dots in a key that lies inside a section.")
        *parents, last = dotted.strip().split(".")
        section = content
        for part in parents:
            slot = _slot(section, part, f"{flag} {override}")
            if isinstance(section, dict) and section.get(slot) is None:
                section[slot] = {}
            if type(section[slot]) in (dict, list):  # a YAML alias may share it with another study
                section[slot] = section[slot].copy()
            section = section[slot]
        is_for_env = flag in ("--env-kwarg", "--test-env-kwarg", "--condition") or not ENV_KEYS.isdisjoint(
            [*parents, last]
        )
        section[_slot(section, last, f"{flag} {override}")] = parse_yaml(
            text, f"{flag} {dotted}", is_for_env=is_for_env
        )
        _warn_if_shadowed(content, [*parents, last])
    return content


def typed_limits(limits: Sequence[str]) -> dict[str, Any]:
    """Read the values of `--limit KEY=VALUE`. A dot is part of the key."""
    parts = [one.rpartition("=") for one in limits]
    if wrong := [one for one, (key, _, _) in zip(limits, parts, strict=True) if not key.strip()]:
        raise UserError(f"--limit {wrong[0]}: write it as KEY=VALUE, such as cost=25.")
    return {key.strip(): parse_yaml(value, f"--limit {key}") for key, _, value in parts}


def _warn_if_shadowed(content: Any, key: list[str]) -> None:
    """Warn of each study whose own value still wins over the shared key that was set."""
    studies = content.get("studies") if isinstance(content, dict) and key[0] in Sections.model_fields else None
    for name, own in studies.items() if isinstance(studies, dict) else []:
        for part in key[:2]:
            own = own.get(part) if isinstance(own, dict) else None
        if own is not None and not (len(key) == 1 and isinstance(own, dict)):
            dotted = ".".join(key)
            logger.warning("%s has its own %s, which only --set studies.%s.%s=... changes.", name, dotted, name, dotted)


def _slot(section: Any, part: str, override: str) -> Any:
    """Return the key or list index that one part of a dotted key stands for."""
    if isinstance(section, dict):
        return part
    if not isinstance(section, list):
        raise UserError(f'{override}: "{part}" is not inside a section of {SOURCE}.')
    if not part.isdecimal() or int(part) >= len(section):
        raise UserError(f'{override}: "{part}" should be a position in a list, from 0 to {len(section) - 1}.')
    return int(part)


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A study's section replaces only the keys that it names."""
    merged = shared | own
    for key, value in own.items():
        if isinstance(shared.get(key), dict) and isinstance(value, dict | None):
            merged[key] = shared[key] | (value or {})
    return merged


def _check_references(study: Study) -> None:
    evaluate = study.settings.evaluate
    try:
        check_method_names(Evaluation(env=study.env, members=[], labellers=study.settings.labellers, evaluate=evaluate))
    except ValueError as error:
        raise UserError(f"{SOURCE}: studies.{study.name}.evaluate.{error}") from None
    names = [member.name for member in study.members]
    agents = [
        name.argument for name in map(parse_name, evaluate.patterns) if name.is_agent and not has_magic(str(name))
    ]
    for name in (*evaluate.member_temperatures, *agents):
        if name not in names:
            problem = f'its pool has no member "{name}". {did_you_mean(name, names)}'
            raise UserError(f"{SOURCE}: studies.{study.name}.evaluate: {problem}")
