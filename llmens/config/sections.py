"""The sections of `params.yaml`. `docs/parameters.md` describes each key."""

import os
import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from llmens.config.llm import LlmSettings
from llmens.config.methods import LabellerName, check_method_pattern, settings_name
from llmens.config.strict import Count, OneOrMore, Positive, SettingError, Settings, Share, Whole
from llmens.seeds import MAX_EPISODES
from llmens.situations.labeller import MAX_SITUATIONS

Episodes = Annotated[Count, Field(le=MAX_EPISODES // 10)]
MethodPattern = Annotated[str, AfterValidator(check_method_pattern)]

_COSTLY_METHODS = ("llm_ens", "llm_ens_online", "search:llm", "lookahead")
_COSTLY_EPISODES = 10
# Two pay for labels that `llm_ens` does not need, and two train a network.
_ONLY_BY_NAME = ("llm_ens_online", "search:llm", "gate", "trained_longer")


class StudentSettings(Settings):
    teacher: str = "auto"
    frames: Count = 200

    @property
    def sheet(self) -> str | None:
        return None if self.teacher in ("auto", "llm", "shipped") else self.teacher


class ClusterSettings(Settings):
    situations: Annotated[Count, Field(ge=2, le=MAX_SITUATIONS)] = 4


class AuditSettings(Settings):
    frames: Whole = 20
    exam: bool = Field(default=True, exclude_if=lambda exam: exam)
    """Whether a model must pass the exam before it labels."""


class SampleSettings(Settings):
    episodes: Episodes = 10
    max_steps: Count | None = None
    epsilon: Share | None = None


class AggregateSettings(Settings):
    weighting: Literal["step", "episode"] = "step"
    spread_rewards: bool = False


class SearchSettings(Settings):
    budget_steps: Count = 300_000
    gate_steps: Count | None = None
    committees: bool = True
    intervals: list[Count] = [4]

    @property
    def learning_steps(self) -> int:
        """Of the gate, and so of `trained_longer`."""
        return self.gate_steps or self.budget_steps


class EvaluateSettings(Settings):
    episodes: Episodes = 100
    episodes_for: dict[MethodPattern, Episodes] = {}
    validate_episodes: Annotated[Episodes, Field(ge=2)] = 40
    max_steps: Count = 27_000
    epsilon: Share = 0.0
    methods: OneOrMore[MethodPattern] = ["*"]
    temperature: OneOrMore[Positive] = [0.5]
    member_temperatures: dict[str, Positive] = {}
    tuned_epsilons: list[Share] = [0.0, 0.05, 0.2]
    allow_llm_at_play: bool = False

    def wants(self, method: str) -> bool:
        if method in _ONLY_BY_NAME:
            return method in self.methods
        return any(fnmatchcase(settings_name(method), pattern) for pattern in self.methods)

    def episodes_setting(self, method: str) -> tuple[str, int]:
        """Return the key that sets a method's test episodes, and its value."""
        for pattern, episodes in self.episodes_for.items():
            if fnmatchcase(settings_name(method), pattern):
                return f"episodes_for.{pattern}", episodes
        return "episodes", self.episodes

    def test_episodes(self, method: str) -> int:
        """Return the test episodes that are asked for. `EpisodeCounts` gives those that are played."""
        key, episodes = self.episodes_setting(method)
        return min(episodes, _COSTLY_EPISODES) if key == "episodes" and method in _COSTLY_METHODS else episodes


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
        """Of the process that runs a stage, and with it the local model. A cluster's GPUs may lie elsewhere."""
        return "auto" if self.engine == "ray" and self.device != "cpu" else self.device

    @property
    def worker_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or min(cores or 1, 8)


class Sections(Settings):
    """What stands at the top of `params.yaml` for every study, and what a study may override."""

    seed: Whole = 0
    labellers: list[LabellerName] = ["llm", "rules", "cluster"]
    interval: Count = 30
    llm: LlmSettings = LlmSettings()
    student: StudentSettings = StudentSettings()
    cluster: ClusterSettings = ClusterSettings()
    audit: AuditSettings = AuditSettings()
    sample: SampleSettings = SampleSettings()
    aggregate: AggregateSettings = AggregateSettings()
    search: SearchSettings = SearchSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @field_validator("labellers")
    @classmethod
    def _once_each(cls, labellers: list[LabellerName]) -> list[LabellerName]:
        return list(dict.fromkeys(labellers))
