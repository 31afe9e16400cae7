"""A policy as data, which can be stored, compared and sent to a worker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NoReturn

from pydantic import BeforeValidator, Field, SerializeAsAny

from llmens.agents.pool import Pool
from llmens.core.errors import did_you_mean
from llmens.core.settings import Settings, Share
from llmens.core.user_code import import_function
from llmens.envs.checking import EnvPool
from llmens.policies.policy import Actor, Policy, consulted
from llmens.policies.selectors import Selector
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.registry import needs_llm

_SPECS_BY_RULE: dict[str, type["PolicySpec"]] = {}
_VERSION_1_FIELDS = {"interval", "labeller", "table", "memory", "shares", "life_cost", "weights"}
"""Release 0.1 stored all of these with every rule."""


def _missing(name: str) -> NoReturn:
    raise LookupError(f'"{name}" is not available here')


@dataclass(frozen=True)
class Resources:
    """What the names in a spec refer to, in a workspace, an export or a user's program."""

    pool: Pool
    labeller: Callable[[str], Labeller] = _missing
    weights: Callable[[str], Path] = _missing
    """Gives the file of what a method has learnt."""
    function: Callable[[str], Any] = import_function
    """Gives the user's code that `module:name` stands for."""
    envs: EnvPool | None = None
    device: str = "cpu"


class PolicySpec(Settings):
    """The base of every kind of policy. A subclass declares its tag as `rule: Literal["name"] = "name"`.

    A field called `labeller` names the labeller that the policy reads, and one called `weights` its learnt file.
    """

    rule: str
    actors: Annotated[list[Actor], Field(min_length=1)]
    """The first acts until the selector has decided otherwise."""
    epsilon: Share = 0.0

    deployable: ClassVar[bool] = True
    """Whether it can be exported, to play outside a study."""
    reads_rewards: ClassVar[bool] = False
    """Whether its selector reads an episode's rewards or score. An export's `predict` then requires `reward=`."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if not (rule := cls.model_fields["rule"]).is_required():
            _SPECS_BY_RULE[rule.default] = cls

    def selector(self, resources: Resources) -> Selector[Any] | None:
        """Build what decides who acts, or raise `ValueError` if the resources do not fit. None leaves the first."""
        return None

    def describe(self, situations: Mapping[int, str]) -> str:
        """Say in a sentence how the policy plays, given the names of its labeller's situations."""
        raise NotImplementedError

    def in_words(self, situations: Mapping[int, str]) -> str:
        explores = f" With probability {self.epsilon:g} an action is random instead." if self.epsilon else ""
        return self.simplest().describe(situations) + explores

    def build(self, resources: Resources) -> Policy:
        return Policy(resources.pool, self.actors, self.epsilon, self.selector(resources), resources.function)

    def simplest(self) -> "PolicySpec":
        """Return a spec that plays alike, without any actor or labeller that it does not need."""
        return self

    def needs(self, pool: Sequence[str]) -> list[str]:
        """Return the members of the pool that the policy is made of."""
        return consulted(self.actors, pool)

    def sources(self, pool: Sequence[str]) -> list[str]:
        """Return the members that it is made of, or that it learnt from."""
        return self.simplest().needs(pool)

    def for_export(self) -> "PolicySpec":
        """Return the spec that an export stores."""
        return self.simplest()

    @property
    def switches(self) -> bool:
        """Whether more than one actor may act."""
        return True

    @property
    def is_one_member(self) -> bool:
        """Whether it comes down to one member of the pool playing every step."""
        return isinstance(plain := self.simplest(), FixedSpec) and plain.actors[0].kind == "member"

    @property
    def key(self) -> str:
        """A text that is equal for specs that play alike."""
        return self.simplest().model_dump_json()

    @property
    def labeller_name(self) -> str | None:
        return getattr(self, "labeller", None)

    @property
    def calls_llm(self) -> bool:
        return self.labeller_name is not None and needs_llm(self.labeller_name)

    @property
    def weights_name(self) -> str | None:
        return getattr(self, "weights", None)


class FixedSpec(PolicySpec):
    """One actor plays every step."""

    rule: Literal["fixed"] = "fixed"

    def describe(self, situations: Mapping[int, str]) -> str:
        if controller := self.actors[0].controller:
            duties = (f'{rule.member or "formulas"} in "{rule.name}"' for rule in controller.rules)
            return f"A controller acts, by {'; by '.join(duties)}."
        return f"Every action comes from {self.actors[0].in_words}."

    @property
    def switches(self) -> bool:
        return False


RANDOM_PLAY = FixedSpec(actors=[Actor(kind="random", name="random")])


def member_alone(name: str, epsilon: float = 0.0) -> FixedSpec:
    return FixedSpec(actors=[Actor(kind="member", name=name)], epsilon=epsilon)


def _parse_spec(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if (kind := _SPECS_BY_RULE.get(rule := str(given.get("rule")))) is None:
        raise ValueError(f'no rule "{rule}". {did_you_mean(rule, _SPECS_BY_RULE)}')
    foreign = _VERSION_1_FIELDS - kind.model_fields.keys()
    return kind.model_validate({key: value for key, value in given.items() if key not in foreign})


AnySpec = Annotated[SerializeAsAny[PolicySpec], BeforeValidator(_parse_spec)]
"""The type of a stored field that holds a spec of any kind, told by its `rule`."""
