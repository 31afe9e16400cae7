"""The protocol of methods. A method turns a pool into policies, from search and validation episodes alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from llmens.core.settings import Settings
from llmens.envs.actions import ActionKind
from llmens.envs.config import EnvInfo
from llmens.experience.budget import Budget
from llmens.experience.jobs import PoolJob, RolloutStats
from llmens.methods.settings import Evaluation
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, PolicySpec
from llmens.rules.rule_set import RuleSet
from llmens.selection.subsets import Subset
from llmens.selection.validation import Validation
from llmens.situations.audit import Audit
from llmens.situations.variables import NetworkInputs

Role = Literal["baseline", "ensemble", "control"]
"""A baseline is one agent or chance. Ensembles compete to be selected. A control shows where a gain came from."""


class Suggestion(Settings):
    """The member with the highest advantage in each situation, when members take turns of `interval` steps."""

    members: list[str]
    interval: int


@dataclass(frozen=True)
class Profile:
    """What `train`, `sample`, `label` and `aggregate` found out about one repeat's pool."""

    episode_steps: float = 1
    """The mean length of the members' sampled episodes."""
    time_limit: int | None = None
    """The longest that an episode can last, if the environment or the user has set a limit."""
    test_ratio: float = 0
    """How many times as long an episode is on the test environment. It is 0 without one."""
    sampled: Sequence[tuple[PolicySpec, RolloutStats]] = ()
    """The members' sampled episodes, where they were played as validation episodes are."""
    can_branch: bool = True
    """Whether a seed decides an episode, and instances of the environment can play side by side."""
    restores_by_replay: bool = False
    """Whether a state is restored by playing its episode again."""
    stochastic: Sequence[str] = ()
    """The members that give probabilities of discrete actions."""
    audits: Mapping[str, Audit] = field(default_factory=dict)
    """The audit of each labeller that was fitted, by its name."""
    rewards: Sequence[Mapping[str, Any]] = ()
    """Rows of the reward distribution."""
    longest_episode: float = 0
    """The steps of the longest sampled episode. It is infinite if an episode was cut off."""
    last: Sequence[str] = ()
    """The members that are the last checkpoint of their run."""
    runs: Sequence[Sequence[str]] = ()
    """The groups of members that are checkpoints of one run, with the same layers."""
    suggestions: Mapping[str, Suggestion] = field(default_factory=dict)
    """Where to start a search, for each labeller that was fitted to the members' advantages."""
    fused_inputs: NetworkInputs | None = None
    """The variables that the study's rules offer to `fused`."""
    controllers: Mapping[str, RuleSet] = field(default_factory=dict)
    """Those of the pool by their names, and the study's rules if they are one."""


@dataclass(frozen=True)
class FitContext:
    """All that a method may use to fit itself to a pool, or to a subset of one."""

    settings: Evaluation
    env: EnvInfo
    repeat: int
    subset: Subset
    profile: Profile
    ranking: list[Actor]
    """The members, the best on validation episodes first."""
    validation: Validation
    """Scores and ranks any specs on validation episodes."""
    learning_steps: int = 0
    """The steps that each method which learns may play. It is 0 where the budget leaves too few."""
    tuning_steps: float = 0
    """The steps that `controller` may play."""
    wanted: Sequence[str] = ()
    """The names of this method that the settings ask for."""
    ensembles: Mapping[str, PolicySpec] = field(default_factory=dict)
    """The policies of the ensemble methods that stand before this one in the registry."""
    selected: tuple[str, PolicySpec] | None = None
    """The selected method and its policy. Only controls get it, since they are fitted after the selection."""

    @property
    def budget(self) -> Budget:
        """It runs and pays for jobs."""
        return self.validation.budget

    def alone(self, actor: Actor) -> FixedSpec:
        return FixedSpec(actors=[actor], epsilon=self.settings.evaluate.epsilon)

    @property
    def best(self) -> FixedSpec:
        return self.alone(self.ranking[0])

    @property
    def episode_steps(self) -> float:
        """The mean length of the best member's episodes."""
        return self.validation.episodes.length(self.best)

    def may_select(self, spec: PolicySpec) -> bool:
        """Whether the policy may be selected. One that calls an LLM as it plays needs the user's consent."""
        return self.settings.evaluate.allow_llm_at_play or not spec.calls_llm


@dataclass
class FitResult:
    specs: Mapping[str, PolicySpec] = field(default_factory=dict)
    """The method's policies, by their names."""
    jobs: Sequence[PoolJob[Any]] = ()
    """Learning that must finish before the policies play. It runs beside that of the other methods, and the fields of
    each result are stored in `Choices`."""
    notices: Sequence[str] = ()
    revise: Callable[[Sequence[Any]], "FitResult"] | None = None
    """If given, it gets the results of `jobs` instead, and returns the result that replaces this one."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the report says of how the method learnt, under the names that `Choices` stores it by."""


class Method(Protocol):
    """Subclass this, set `name`, `role` and `description`, write `fit`, and add an instance to the registry."""

    name: str
    role: Role
    description: str

    opt_in: Sequence[str] = ()
    """Its names that play only when `evaluate.methods` spells them out, because they train or pay."""
    costly: Sequence[str] = ()
    """Its names that play few test episodes by default."""
    learns: bool = False
    """Whether it learns from `FitContext.learning_steps` further steps."""
    overhead: float = 0
    """The steps that it plays besides those, as a share of them."""
    is_finalist: bool = False
    """Whether it enters the final race without having to lead the other ensembles, as the methods that learn do."""
    action_kinds: Sequence[ActionKind] = get_args(ActionKind)

    def suits(self, env: EnvInfo) -> bool:
        """Whether it can play this environment's kind of actions. If not, it is left out."""
        return env.action_space.kind in self.action_kinds

    def fit(self, context: FitContext) -> FitResult:
        """Return a policy for each of `context.wanted` that can play, and a notice for any that cannot."""

    def skipped(self, cause: str) -> FitResult:
        return FitResult(notices=[f"`{self.name}` is skipped: {cause}"])

    def names(self, settings: Evaluation) -> list[str]:
        """List every name under which it could play."""
        return [self.name]

    def controls(self, name: str) -> list[str]:
        """Name the methods that one of its policies must beat for its idea to deserve the gain."""
        return []
