"""The kinds of method, and the order in which tables list them."""

import re
from collections.abc import Iterable
from typing import Literal, get_args

from llmens.methods.names import REFERENCES

Group = Literal["Alone", "Ensembles", "References"]

_NUMBER = re.compile(r"\d+(\.\d+)?(e-\d+)?")
_ORDER: dict[Group, list[str]] = {
    "Alone": ["random", "agent", "best_single", "best_single_tuned"],
    "Ensembles": ["llm_ens", "llm_ens_online", "search", "gate", "selected"],
    "References": list(REFERENCES),
}


def group_of(method: str) -> Group:
    family = method.partition(":")[0]
    return next((group for group, families in _ORDER.items() if family in families), "Ensembles")


def in_order(methods: Iterable[str]) -> list[str]:
    """Without duplicates. The combiners open their group, and numbers in names go by their value."""

    def place(method: str) -> tuple[int, int, str, str]:
        group, family = group_of(method), method.partition(":")[0]
        within = _ORDER[group].index(family) if family in _ORDER[group] else -1
        return (
            get_args(Group).index(group),
            within,
            _NUMBER.sub(lambda found: f"{float(found[0]):040.20f}", method),
            method,
        )

    return sorted(set(methods), key=place)
