"""Every method, and which of them a study's settings ask for."""

from fnmatch import fnmatchcase

from llmens.core.errors import did_you_mean
from llmens.methods.baselines import Agents, BestSingle, BestSingleTuned, LastCheckpoint, Random, Selected
from llmens.methods.committees import COMMITTEES, TopCommittee, user_committee
from llmens.methods.controls import RandomSwitch, ShuffledLabels
from llmens.methods.distilled import Distilled
from llmens.methods.fused import Fused, FusedPlain, FusedSingle
from llmens.methods.gate import Gate
from llmens.methods.llm_ens import LlmEns, LlmEnsOnline
from llmens.methods.lookahead import Lookahead
from llmens.methods.method import Method
from llmens.methods.names import AGENT_PREFIX, parse_name, settings_name
from llmens.methods.search import Search
from llmens.methods.settings import EvaluateSettings, Evaluation
from llmens.methods.trained_longer import TrainedLonger
from llmens.methods.weight_average import WeightAverage
from llmens.situations.labellers.registry import LABELLERS

METHODS: list[Method] = [
    Random(),
    Agents(),
    BestSingle(),
    BestSingleTuned(),
    LastCheckpoint(),
    *COMMITTEES,
    TopCommittee(),
    WeightAverage(),
    LlmEns(),
    LlmEnsOnline(),
    Search(),
    Gate(),
    Fused(),
    Selected(),
    Distilled(),
    RandomSwitch(),
    ShuffledLabels(),
    Lookahead(),
    FusedSingle(),
    FusedPlain(),
    TrainedLonger(),
]
"""Methods are fitted in this order, and tables list those of each role in it."""

ALWAYS_PLAYED = ("random", "best_single", "last_checkpoint", "selected")


def method_of(name: str) -> Method:
    """Return the method behind a name in the logs. A name that is not registered there is a user's combiner."""
    family = parse_name(name).family
    return next((method for method in METHODS if method.name == family), None) or user_committee(family)


def study_methods(settings: EvaluateSettings) -> list[Method]:
    """Return the registered methods, with the user's combiners after the built-in ones."""
    place = METHODS.index(COMMITTEES[-1]) + 1
    return [*METHODS[:place], *(user_committee(*entry) for entry in settings.combiners.items()), *METHODS[place:]]


def wants(settings: EvaluateSettings, name: str) -> bool:
    if name in method_of(name).opt_in:
        return name in settings.methods
    return name in ALWAYS_PLAYED or any(fnmatchcase(settings_name(name), pattern) for pattern in settings.methods)


def check_method_names(settings: Evaluation) -> None:
    """Raise `ValueError` for a pattern that matches no method, or a combiner that takes a method's name."""
    evaluate = settings.evaluate
    for name in evaluate.combiners.keys() & {method.name for method in METHODS}:
        raise ValueError(f'combiners: "{name}" is the name of a method. Give your combiner another.')
    any_labeller = settings.model_copy(update={"labellers": [*LABELLERS, *settings.labellers]})
    known = [settings_name(name) for method in study_methods(evaluate) for name in method.names(any_labeller)]
    known += ALWAYS_PLAYED
    for key, patterns in (("methods", evaluate.methods), ("episodes_for", evaluate.episodes_for)):
        for pattern in patterns:
            if not parse_name(pattern).is_agent and not any(fnmatchcase(one, pattern) for one in [*known, "agent:*"]):
                raise ValueError(f'{key}: no method "{pattern}". {did_you_mean(pattern, [*known, f"{AGENT_PREFIX}*"])}')
