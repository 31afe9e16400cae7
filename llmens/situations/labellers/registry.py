"""Labellers that need no LLM, read back from their files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from llmens.core.user_code import import_function
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.cluster import ClusterLabeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.labellers.student import StudentLabeller

LABELLERS = {"llm": LlmLabeller, "student": StudentLabeller, "rules": RulesLabeller, "cluster": ClusterLabeller}


def needs_llm(name: str) -> bool:
    """Whether the labeller calls a model for every label."""
    return name == "llm"


def has_named_situations(name: str) -> bool:
    """Whether someone has named and described the labeller's situations."""
    return name != "cluster"


def load_labeller(name: str, path: Path, find_code: Callable[[str], Any] = import_function) -> Labeller:
    """Read a fitted labeller. `find_code` gives the class of one that a user named as `module:name`."""
    match name:
        case "rules":
            return RulesLabeller.load(path)
        case "cluster":
            return ClusterLabeller.load(path)
    return StudentLabeller.load(path)
