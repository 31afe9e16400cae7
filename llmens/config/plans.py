"""What each stage is told. A stage sees its plan and nothing else, and DVC watches that same plan."""

from typing import TypeVar

from pydantic import Field

from llmens.config.members import Member
from llmens.core.settings import Settings
from llmens.envs.config import EnvConfig
from llmens.llm.settings import LlmSettings
from llmens.logs.rewards import AggregateSettings
from llmens.methods.settings import EvaluateSettings, SearchSettings
from llmens.methods.subsets import Subsets
from llmens.situations.settings import AuditSettings, ClusterSettings, LabellerName, StudentSettings


class Plan(Settings):
    study: str
    inputs: dict[str, str] = {}
    """Hashes of the user's files that the stage reads."""
    typed: str | None = Field(default=None, exclude=True)
    """A digest of the stage's settings in `params.yaml`, without `--set`. It shows a later edit of the file."""


AnyPlan = TypeVar("AnyPlan", bound=Plan)


class TrainPlan(Plan):
    env: EnvConfig
    env_source: list[str]
    """The hash of a user's own environment."""
    seed: int
    repeats: int
    members: list[Member]


class SituationsPlan(Plan):
    env: EnvConfig
    description: str | None
    situations: str | None
    """`llm`, `shipped`, `rules` or a file. None when no labeller needs them."""
    rules: str | None
    """`llm`, `shipped` or a file. None when there are none."""
    llm: LlmSettings | None
    """None when no stage of the study calls one."""


class SamplePlan(TrainPlan):
    interval: int
    episodes: int
    max_steps: int
    epsilon: float


class LabelPlan(Plan):
    env: EnvConfig
    seed: int
    interval: int
    description: str | None
    labellers: list[LabellerName]
    """Those that have something to go on."""
    llm: LlmSettings | None
    student: StudentSettings
    """Its teacher is no longer `auto`."""
    cluster: ClusterSettings
    audit: AuditSettings
    llm_wrote_rules: bool
    notices: list[str]


class AggregatePlan(Plan):
    interval: int
    aggregate: AggregateSettings


class EvaluatePlan(TrainPlan):
    interval: int
    description: str | None
    labellers: list[LabellerName]
    llm: LlmSettings | None
    search: SearchSettings
    evaluate: EvaluateSettings
    subsets: Subsets = []


class ReportPlan(Plan):
    env: EnvConfig
    seed: int
    repeats: int
    max_steps: int


class StudyPlan(Settings):
    train: TrainPlan
    situations: SituationsPlan
    sample: SamplePlan
    label: LabelPlan
    aggregate: AggregatePlan
    evaluate: EvaluatePlan
    report: ReportPlan
