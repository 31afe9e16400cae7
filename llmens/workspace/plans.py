"""A plan holds one stage's settings. The stage sees nothing else, and DVC watches that same plan."""

from typing import TypeVar

from pydantic import Field

from llmens.agents.agent import FileMember
from llmens.core.objective import RETURN, Objective
from llmens.core.settings import Count, Settings, Share, omitted
from llmens.envs.config import EnvConfig
from llmens.experience.rewards import AggregateSettings
from llmens.llm.settings import LlmSettings
from llmens.methods.settings import EvaluateSettings, SearchSettings
from llmens.rules.formula import Variable
from llmens.rules.rule_set import RuleSet
from llmens.selection.subsets import Subsets
from llmens.situations.labellers.registry import LabellerName, needs_to_fit
from llmens.situations.proposals import PROPOSALS
from llmens.situations.settings import AuditSettings, ClusterSettings, RevisionSettings, StudentSettings, TreeSettings
from llmens.workspace.members import Member


class Plan(Settings):
    study: str
    inputs: dict[str, str] = {}
    """Hashes of the user's files that the stage reads."""
    typed: str | None = Field(default=None, exclude=True)
    """A digest of the stage's settings in `params.yaml`, without `--set`. It shows a later edit of the file."""


AnyPlan = TypeVar("AnyPlan", bound=Plan)


SURVIVORS = 8
"""The checkpoints that screening keeps."""


class ScreenSettings(Settings):
    episodes: Count
    """The most for all rounds together."""
    max_steps: Count
    epsilon: Share


class Needs(Settings):
    """The least that the stages after `sample` need of a given budget."""

    episodes: int = 0
    steps: int = 0


class TrainPlan(Plan):
    env: EnvConfig
    env_source: list[str]
    """The hashes of the files that define a user's own environment."""
    test_env: EnvConfig | None = omitted(None)
    test_env_source: list[str] = omitted([])
    objective: Objective = omitted(RETURN)
    seed: int
    repeats: int
    members: list[Member]
    controllers: dict[str, RuleSet] = omitted({})
    """The pool's controllers by name. One that lets members act is no member itself."""
    budget: int | None = omitted(None)
    needs: Needs = omitted(Needs())
    screen: ScreenSettings | None = omitted(None)
    """Only the plan of `train` has it, and only for a pool with many checkpoints."""

    @property
    def pool_size(self) -> int:
        """The members that are left after screening."""
        entrants = sum(isinstance(one, FileMember) and one.screen for one in self.members) if self.screen else 0
        return len(self.members) - max(entrants - SURVIVORS, 0)


class SituationsPlan(Plan):
    env: EnvConfig
    description: str | None
    situations: str | None
    """`llm`, `shipped`, `rules` or a file. None when no labeller needs them."""
    rules: str | None
    """`llm`, `shipped` or a file. None when there are none, or when a model is to write them from evidence."""
    variables: list[Variable] = omitted([])
    """The study's own, which its rules file may use."""
    llm: LlmSettings | None
    """The study's LLM, or None when no stage calls one."""


class SamplePlan(TrainPlan):
    interval: int
    episodes: int | None
    max_steps: int
    epsilon: float


class DiscoveryPlan(Settings):
    """How situations are found from play."""

    pool: SamplePlan
    tree: TreeSettings
    revision: RevisionSettings | None
    """It is None unless a model is to write the rules."""
    is_optional: bool = omitted(False)
    """Whether the model writes them by default, so that the study goes on where it cannot."""

    @property
    def fewest_episodes(self) -> int:
        return fewest_round_episodes(self.revision) if self.revision and not self.is_optional else 0


def fewest_round_episodes(settings: RevisionSettings) -> int:
    """Return what a given budget must pay for: two episodes of each proposal and of the best member."""
    return 2 * (PROPOSALS * settings.rounds + 1)


class LabelPlan(Plan):
    env: EnvConfig
    seed: int
    interval: int
    description: str | None
    labellers: list[LabellerName]
    """The labellers that the study can use, of those that it asked for."""
    llm: LlmSettings | None
    student: StudentSettings
    """The student's settings, with the teacher `auto` replaced by what it stands for."""
    cluster: ClusterSettings
    audit: AuditSettings
    llm_wrote_rules: bool
    notices: list[str]
    variables: list[Variable] = omitted([])
    """The study's own."""
    discovery: DiscoveryPlan | None = omitted(None)

    @property
    def llm_labels_frames(self) -> bool:
        """Whether a model labels frames, as opposed to none being called, or one that only writes rules."""
        return self.llm is not None and any("llm" in needs_to_fit(one, self.student.teacher) for one in self.labellers)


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
    has_controller: bool = omitted(False)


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
