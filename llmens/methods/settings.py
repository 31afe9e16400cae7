"""The `search` and `evaluate` sections of `params.yaml`."""

from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.objective import RETURN, Objective
from llmens.core.seeding import MAX_EPISODES
from llmens.core.settings import Count, OneOrMore, Positive, SettingError, Settings, Share, omitted
from llmens.envs.config import EnvConfig
from llmens.experience.names import settings_name
from llmens.methods.critics.settings import CriticSettings
from llmens.selection.subsets import Subsets
from llmens.training.settings import TrainedMember

Episodes = Annotated[Count, Field(le=MAX_EPISODES // 10)]


class DistilledSettings(Settings):
    """None stands for a default that depends on the environment. docs/parameters.md lists those."""

    steps: Annotated[Count, Field(le=MAX_EPISODES)] | None = None
    rounds: Annotated[Count, Field(le=100)] | None = None
    passes: Annotated[Count, Field(le=1000)] | None = None
    layers: Annotated[Count, Field(le=8)] | None = None
    hidden: Annotated[Count, Field(le=4096)] | None = None
    learning_rate: Annotated[Positive, Field(le=1)] | None = None


class SearchSettings(Settings):
    budget_steps: Count | None = None
    steps_each: Count | None = omitted(None)
    """The steps of every search for a table, so that labellers are compared at equal budgets."""
    gate_steps: Count | None = None
    tuning_steps: Count | None = omitted(None)
    """The steps of the method `controller`."""
    committees: bool = True
    intervals: list[Count] = [4]
    gate: CriticSettings = Field(CriticSettings(), exclude_if=lambda given: not given.model_fields_set)
    fused: CriticSettings = Field(CriticSettings(), exclude_if=lambda given: not given.model_fields_set)
    distilled: DistilledSettings = omitted(DistilledSettings())

    @model_validator(mode="after")
    def _leave_steps_after_the_warm_up(self) -> Self:
        for key, critic in (("gate", self.gate), ("fused", self.fused)):
            if self.learning_steps and (critic.warm_up_steps or 0) >= self.learning_steps:
                problem = f"must be below the {self.learning_steps} steps of learning. Lower it, or raise gate_steps."
                raise SettingError(f"{key}.warm_up_steps", problem)
        return self

    @property
    def learning_steps(self) -> int | None:
        """The most steps that a method learns from, where the user has said so."""
        return self.gate_steps or self.budget_steps


class EvaluateSettings(Settings):
    episodes: Episodes | None = None
    episodes_for: dict[str, Episodes] = {}
    validate_episodes: Annotated[Episodes, Field(ge=2)] | None = None
    max_steps: Count = 27_000
    epsilon: Share = 0.0
    methods: OneOrMore[str] | None = None
    temperature: OneOrMore[Positive] = [0.5]
    member_temperatures: dict[str, Positive] = {}
    tuned_epsilons: list[Share] = [0.0, 0.05, 0.2]
    allow_llm_at_play: bool = False
    learning_controls: bool = False
    """Whether the controls of a learnt method play when it is selected, without being named in `methods`."""
    combiners: dict[Annotated[str, Field(pattern=r"^\w{1,60}$")], str] = omitted({})
    """The user's own, each as `module:function`."""

    @property
    def patterns(self) -> list[str]:
        """What the user wrote under `methods`."""
        return self.methods or []

    def episodes_setting(self, method: str) -> tuple[str, int | None]:
        """Return the key that sets a method's test episodes, and its value."""
        for pattern, episodes in self.episodes_for.items():
            if fnmatchcase(settings_name(method), pattern):
                return f"episodes_for.{pattern}", episodes
        return "episodes", self.episodes


class Evaluation(Settings):
    """The settings of a study that fitting and selection read."""

    env: EnvConfig
    members: list[TrainedMember | FileMember | FunctionMember]
    seed: int = 0
    objective: Objective = RETURN
    repeats: int = 1
    interval: int = 30
    labellers: list[str] = []
    subsets: Subsets = []
    has_controller: bool = False
    search: SearchSettings = SearchSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @classmethod
    def of(cls, plan: object) -> Self:
        """Take the fields of these names from a stage's plan."""
        return cls(**{name: getattr(plan, name) for name in cls.model_fields})
