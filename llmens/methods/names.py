"""The names of methods."""

from fnmatch import filter as matching
from typing import get_args

from llmens.core.errors import did_you_mean
from llmens.situations.settings import LabellerName

COMBINERS = (
    "majority_vote",
    "rank_vote",
    "aggregation",
    "boltzmann_add",
    "boltzmann_multiply",
    "sampled_vote",
    "average_probability",
    "boltzmann_average",
)
PAPER_BASELINES = COMBINERS[:5]
SYNONYMS = {"average_probability": "boltzmann_add"}
"""One function under two names, which is played once."""
VOTES = ("majority_vote", "rank_vote")
"""The combiners that no temperature affects."""

AGENT_PREFIX = "agent:"
_OTHERS = ("random", "best_single", "best_single_tuned", "gate", "selected")
SHUFFLED = "shuffled_labels"
REFERENCES = ("random_switch", SHUFFLED, "lookahead", "trained_longer")


def is_agent(method: str) -> bool:
    return method.startswith(AGENT_PREFIX)


def switching_method(rule: str, labeller: str) -> str:
    """The paper's rules on live LLM labels go by their bare names."""
    return rule if labeller == "llm" and rule != "search" else f"{rule}:{labeller}"


def shuffled_control(method: str) -> str:
    """Name the control that plays this method's table on shuffled labels."""
    return f"{SHUFFLED}:{method}"


def settings_name(method: str) -> str:
    """Return the name that `evaluate.methods` and `episodes_for` know a method by. Shuffled controls share one."""
    return SHUFFLED if method.startswith(shuffled_control("")) else method


def check_method_pattern(pattern: str) -> str:
    rules = ("llm_ens", "llm_ens_online", "search")
    switching = [switching_method(rule, name) for rule in rules for name in get_args(LabellerName)]
    known = [*_OTHERS, *REFERENCES, *COMBINERS, f"{AGENT_PREFIX}*", *switching]
    if not is_agent(pattern) and not matching(known, pattern):
        raise ValueError(f'no method "{pattern}". {did_you_mean(pattern, known)}')
    return pattern
