"""The groups of methods, and the order in which tables list them."""

import re
from collections.abc import Iterable
from typing import Literal, get_args

from llmens.methods.method import Role
from llmens.methods.names import parse_name
from llmens.methods.registry import METHODS, method_of

Group = Literal["Alone", "Ensembles", "References"]

_GROUPS: dict[Role, Group] = {"baseline": "Alone", "ensemble": "Ensembles", "control": "References"}
_NUMBER = re.compile(r"\d+(\.\d+)?(e-\d+)?")


def group_of(method: str) -> Group:
    return _GROUPS[method_of(method).role]


def in_order(methods: Iterable[str]) -> list[str]:
    """Sort by group, then as in the registry. Names of one class go by the alphabet, and numbers by their value."""
    classes = [type(method) for method in METHODS]

    def place(name: str) -> tuple[int, int, str, str]:
        padded = _NUMBER.sub(lambda found: f"{float(found[0]):040.20f}", name)
        return get_args(Group).index(group_of(name)), classes.index(type(method_of(name))), padded, name

    return sorted(set(methods), key=place)


def is_agent(method: str) -> bool:
    return parse_name(method).is_agent


def split_method(method: str) -> tuple[str, str]:
    return parse_name(method).without_subset, parse_name(method).subset


def join_method(method: str, subset: str) -> str:
    return parse_name(method).in_subset(subset)
