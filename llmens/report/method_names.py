"""The names of methods as a reader meets them: in a table, and in the sentence that answers a study."""

from typing import NamedTuple

from llmens.experience.names import SHUFFLED, parse_name
from llmens.methods.fused import FusedNetworkSpec
from llmens.policies.spec import FixedSpec, PolicySpec


class _Words(NamedTuple):
    title: str
    phrase: str = "an ensemble of {}"
    """The subject of the answer, with a place for the agents."""


_SWITCHING = "switching between {} by situation"
_WORDS = {
    "random": _Words("Random play"),
    "best_single": _Words("Best single agent"),
    "best_single_tuned": _Words("Best agent with tuned randomness"),
    "majority_vote": _Words("Majority vote", "a majority vote of {}"),
    "rank_vote": _Words("Ranked vote", "a ranked vote of {}"),
    "aggregation": _Words("Soft vote (aggregation)", "a soft vote of {}"),
    "boltzmann_add": _Words("Boltzmann addition", "a Boltzmann addition of {}"),
    "boltzmann_multiply": _Words("Boltzmann multiplication", "a Boltzmann multiplication of {}"),
    "boltzmann_average": _Words("Boltzmann average", "a Boltzmann average of {}"),
    "sampled_vote": _Words("Sampled vote", "a sampled vote of {}"),
    "mean_action": _Words("Mean action", "the mean action of {}"),
    "median_action": _Words("Median action", "the median action of {}"),
    "top_committee": _Words("Committee of the best few"),
    "weight_average": _Words("Weight average", "a weight average of {}"),
    "llm_ens": _Words("LLM-Ens", _SWITCHING),
    "llm_ens_online": _Words("Online LLM-Ens", _SWITCHING),
    "search": _Words("Searched switching", _SWITCHING),
    "controller": _Words("Controller", "a controller that uses {}"),
    "gate": _Words("Learnt gate", "a learnt choice among {}"),
    "fused": _Words("Fused network", "a network learnt from {}"),
    "selected": _Words("Selected policy"),
    "distilled": _Words("Distilled network"),
    "random_switch": _Words("Random switching"),
    "fused_single": _Words("Fused network on the best agent alone"),
    "trained_longer": _Words("Best agent trained longer"),
}
_LABELLERS = {"llm": "LLM labels", "student": "student labels", "cluster": "clusters", "tree": "a tree"}


def title_of(method: str) -> str:
    """Return a method's name in words. One that is not listed here is named after its own spelling."""
    family, argument, *_ = parse_name(method)
    if family == "agent":
        return f"Agent {argument}"
    if family == SHUFFLED:
        return f"{title_of(argument)}, shuffled" if argument else "Shuffled labels"
    spelt = family.replace("_", " ")
    title = _WORDS[family].title if family in _WORDS else spelt[:1].upper() + spelt[1:]
    return f"{title} on {_LABELLERS.get(argument, argument)}" if argument else title


def phrase_of(method: str, spec: PolicySpec, agents: str) -> str:
    """Say what a method's policy is made of, as in "a ranked vote of your 4 agents"."""
    family, plain = parse_name(method).family, spec.simplest()
    if isinstance(plain, FixedSpec) and (controller := plain.actors[0].controller):
        return _WORDS["controller"].phrase.format(agents) if controller.members else "a controller of formulas"
    if any(actor.controller for actor in plain.actors) or (isinstance(plain, FusedNetworkSpec) and plain.controller):
        agents = f"{agents} and a controller"
    if isinstance(plain, FixedSpec) and (actor := plain.actors[0]).kind == "committee":
        if actor.weights:
            return f"a weighted blend of {agents}"
        family = actor.name
    return _WORDS.get(family, _Words("")).phrase.format(agents)
