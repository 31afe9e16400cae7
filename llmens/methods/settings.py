"""The `search` and `evaluate` sections of `params.yaml`."""

from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from llmens.agents.agent import FileMember, FunctionMember
from llmens.core.seeding import MAX_EPISODES
from llmens.core.settings import Count, OneOrMore, Positive, SettingError, Settings, Share
from llmens.envs.config import EnvConfig
from llmens.methods.names import settings_name
from llmens.methods.subsets import Subsets
from llmens.training.learner import BatchSize, Fraction
from llmens.training.settings import TrainedMember

DEFAULT_BUDGET_STEPS = 300_000

Episodes = Annotated[Count, Field(le=MAX_EPISODES // 10)]


class GateSettings(Settings):
    """How the gate learns. docs/methods.md explains each setting."""

    members: Annotated[Count, Field(ge=2)] = 6
    warm_up_steps: Count | None = None
    components: Annotated[Count, Field(le=2048)] = 192
    epsilon_end: Share = 0.1
    epsilon_share: Fraction = 0.1
    replay_size: Annotated[Count, Field(ge=100)] = 1_000_000
    update_interval: Count | None = None
    passes: Annotated[Count, Field(le=1000)] = 20
    hidden: Annotated[Count, Field(le=8192)] = 256
    gamma: Share = 0.98
    trace_decay: Share = 0.8
    learning_rate: Fraction = 1e-3
    batch_size: BatchSize = 256
    weight_decay: Share = 0.3
    shrinkage: Annotated[float, Field(ge=0, le=100)] = 0.05
    averaging: Fraction = 0.01
    reward_power: Share | None = None
    life_cost: Annotated[float, Field(ge=0, le=100)] = 0.2


class SearchSettings(Settings):
    total_steps: Count | None = Field(None, exclude_if=lambda given: given is None)
    budget_steps: Count = DEFAULT_BUDGET_STEPS
    gate_steps: Count | None = None
    committees: bool = True
    intervals: list[Count] = [4]
    gate: GateSettings = Field(GateSettings(), exclude_if=lambda given: given == GateSettings())

    @model_validator(mode="after")
    def _leave_steps_after_the_warm_up(self) -> Self:
        if (self.gate.warm_up_steps or 0) >= self.learning_steps:
            problem = f"must be below the gate's {self.learning_steps} steps. Lower it, or raise gate_steps."
            raise SettingError("gate.warm_up_steps", problem)
        return self

    @property
    def learning_steps(self) -> int:
        """The most steps that a method learns from. `Budget` decides how many it gets."""
        return self.gate_steps or self.budget_steps


class EvaluateSettings(Settings):
    episodes: Episodes = 100
    episodes_for: dict[str, Episodes] = {}
    validate_episodes: Annotated[Episodes, Field(ge=2)] = 40
    max_steps: Count = 27_000
    epsilon: Share = 0.0
    methods: OneOrMore[str] = ["*"]
    temperature: OneOrMore[Positive] = [0.5]
    member_temperatures: dict[str, Positive] = {}
    tuned_epsilons: list[Share] = [0.0, 0.05, 0.2]
    allow_llm_at_play: bool = False
    learning_controls: bool = Field(True, exclude_if=lambda given: given)
    """Whether the controls of a learnt method play when it is selected, without being named in `methods`."""
    combiners: dict[Annotated[str, Field(pattern=r"^\w{1,60}$")], str] = Field({}, exclude_if=lambda given: not given)
    """The user's own, each as `module:function`."""

    def episodes_setting(self, method: str) -> tuple[str, int]:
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
    repeats: int = 1
    interval: int = 30
    labellers: list[str] = []
    subsets: Subsets = []
    search: SearchSettings = SearchSettings()
    evaluate: EvaluateSettings = EvaluateSettings()

    @classmethod
    def of(cls, plan: object) -> Self:
        """Take the fields of these names from a stage's plan."""
        return cls(**{name: getattr(plan, name) for name in cls.model_fields})
