"""Every method, and which of them a study's settings ask for."""

from fnmatch import fnmatchcase

from llmens.core.errors import did_you_mean
from llmens.envs.make import env_info
from llmens.experience.names import AGENT_PREFIX, LAST, parse_name, settings_name
from llmens.methods.baselines import Agents, BestSingle, BestSingleTuned, LastCheckpoint, Random, Selected
from llmens.methods.committees import COMMITTEES, TopCommittee, user_committee
from llmens.methods.controller import TunedController
from llmens.methods.controls import RandomSwitch, ShuffledLabels
from llmens.methods.critics.gate import Gate
from llmens.methods.distilled.method import Distilled
from llmens.methods.fused import Fused, FusedPlain, FusedSingle
from llmens.methods.llm_ens import LlmEns, LlmEnsOnline
from llmens.methods.lookahead import Lookahead
from llmens.methods.method import Method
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
    TunedController(),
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


def method_of(name: str) -> Method:
    """Return the method behind a name in the logs. A name that is not registered there is a user's combiner."""
    family = parse_name(name).family
    return next((method for method in METHODS if method.name == family), None) or user_committee(family)


def study_methods(settings: EvaluateSettings) -> list[Method]:
    """Return the registered methods, with the user's combiners after the built-in ones."""
    place = METHODS.index(COMMITTEES[-1]) + 1
    return [*METHODS[:place], *(user_committee(*entry) for entry in settings.combiners.items()), *METHODS[place:]]


def suited_methods(settings: Evaluation) -> list[Method]:
    return [method for method in study_methods(settings.evaluate) if method.suits(env_info(settings.env))]


def is_named(settings: EvaluateSettings, name: str) -> bool:
    """Say whether `evaluate.methods` asks for a method. A pattern does not reach those that must be spelt out."""
    if name in method_of(name).opt_in:
        return name in settings.patterns
    return any(fnmatchcase(settings_name(name), pattern) for pattern in settings.patterns)


def wants(settings: EvaluateSettings, name: str) -> bool:
    """Say whether a method is fitted. Where the user names none, all are that can be selected, and `distilled`."""
    method = method_of(name)
    is_default = name not in method.opt_in and (method.role != "control" or name == Distilled.name)
    return is_named(settings, name) if settings.methods else is_default


def wanted_names(settings: Evaluation, method: Method, selected: str | None) -> list[str]:
    """List the names under which a method is fitted. `selected` is the selected method, once there is one."""
    has_controls = selected and settings.evaluate.learning_controls and method_of(selected).learns
    required = method_of(selected).controls(selected) if selected and has_controls else []
    return [name for name in method.names(settings) if wants(settings.evaluate, name) or name in required]


def learners(settings: Evaluation) -> list[Method]:
    """List the methods that may take steps to learn from, the controls among them."""
    methods = [method for method in suited_methods(settings) if method.learns]
    selectable = (one.name for one in methods if one.role == "ensemble" and wants(settings.evaluate, one.name))
    selected = next(selectable, None)
    return [method for method in methods if wanted_names(settings, method, selected)]


def check_method_names(settings: Evaluation) -> None:
    """Raise `ValueError` for a pattern that matches no method, or a combiner that takes a method's name."""
    evaluate = settings.evaluate
    for name in evaluate.combiners.keys() & {method.name for method in METHODS}:
        raise ValueError(f'combiners: "{name}" is the name of a method. Give your combiner another.')
    any_labeller = settings.model_copy(update={"labellers": [*LABELLERS, *settings.labellers], "has_controller": True})
    known = [settings_name(name) for method in study_methods(evaluate) for name in method.names(any_labeller)]
    known.append(LAST)
    for key, patterns in (("methods", evaluate.patterns), ("episodes_for", evaluate.episodes_for)):
        for pattern in patterns:
            if not parse_name(pattern).is_agent and not any(fnmatchcase(one, pattern) for one in [*known, "agent:*"]):
                raise ValueError(f'{key}: no method "{pattern}". {did_you_mean(pattern, [*known, f"{AGENT_PREFIX}*"])}')
