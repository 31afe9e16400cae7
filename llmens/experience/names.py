"""The names of methods, as the logs and `evaluate.methods` spell them."""

from functools import cache
from typing import NamedTuple

AGENT_PREFIX = "agent:"
SHUFFLED = "shuffled_labels"
BEST, TUNED, LAST = "best_single", "best_single_tuned", "last_checkpoint"
LEARNING_CONTROLS = ("fused_single", "trained_longer")
"""The controls that spend a learnt method's steps on the best member alone."""


class MethodName(NamedTuple):
    """A name of the form `family:argument@variant/subset`, in which only the family is required."""

    family: str
    """The name of a `Method`, such as `search`."""
    argument: str = ""
    """A labeller, a member, or the method whose control this is."""
    variant: str = ""
    """A setting that was tried in validation."""
    subset: str = ""
    """Two members joined by `+`, or the size of a subset."""

    def __str__(self) -> str:
        return self.family + "".join(mark + part for mark, part in zip(":@/", self[1:], strict=True) if part)

    @property
    def is_agent(self) -> bool:
        return self.family == "agent"

    @property
    def without_subset(self) -> str:
        return str(self._replace(subset=""))

    def in_subset(self, subset: str) -> str:
        """Return the name for the logs. An agent alone is the same in every subset."""
        return str(self if self.is_agent else self._replace(subset=subset))


@cache
def parse_name(name: str) -> MethodName:
    if name.startswith(AGENT_PREFIX):
        return MethodName("agent", name.removeprefix(AGENT_PREFIX))
    name, _, subset = name.partition("/")
    name, _, variant = name.partition("@")
    family, _, argument = name.partition(":")
    return MethodName(family, argument, variant, subset)


def switching_method(family: str, labeller: str) -> str:
    """Name a method on one labeller. The paper's rules on live LLM labels go by their bare names."""
    return family if labeller == "llm" and family != "search" else f"{family}:{labeller}"


def shuffled_control(method: str) -> str:
    """Name the control that plays this method's table on shuffled labels."""
    return f"{SHUFFLED}:{method}"


def settings_name(method: str) -> str:
    """Return the name that `evaluate.methods` and `episodes_for` know a method by. Shuffled controls share one."""
    return SHUFFLED if parse_name(method).family == SHUFFLED else method
