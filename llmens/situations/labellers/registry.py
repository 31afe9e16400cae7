"""Labellers that need no LLM, read back from their files."""

from pathlib import Path

from llmens.situations.labeller import Labeller
from llmens.situations.labellers.cluster import ClusterLabeller
from llmens.situations.labellers.rules import RulesLabeller
from llmens.situations.labellers.student import StudentLabeller


def load_labeller(name: str, path: Path) -> Labeller:
    match name:
        case "rules":
            return RulesLabeller.load(path)
        case "cluster":
            return ClusterLabeller.load(path)
    return StudentLabeller.load(path)
