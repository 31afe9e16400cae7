"""The labellers by name. A name of the form `module:name` is a user's own class."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from llmens.core.errors import UserError, did_you_mean
from llmens.core.user_code import import_function
from llmens.situations.labeller import Labeller
from llmens.situations.labellers.base import FittableLabeller, Need
from llmens.situations.labellers.cluster import ClusterLabeller
from llmens.situations.labellers.llm import LlmLabeller
from llmens.situations.labellers.rules import FirstRulesLabeller, RulesLabeller
from llmens.situations.labellers.shuffled import ShuffledLabeller
from llmens.situations.labellers.student import StudentLabeller
from llmens.situations.labellers.tree import TreeLabeller
from llmens.situations.labellers.user import UserLabeller, is_reference

LABELLERS: dict[str, type[FittableLabeller]] = {
    "llm": LlmLabeller,
    "student": StudentLabeller,
    "rules": RulesLabeller,
    "first_rules": FirstRulesLabeller,
    "tree": TreeLabeller,
    "cluster": ClusterLabeller,
    "shuffled": ShuffledLabeller,
}


def check_labeller_name(name: str) -> str:
    """Raise ValueError unless the name is built in or has the form `module:name`. No code is imported."""
    if name not in LABELLERS and not is_reference(name):
        own = 'For your own class Tilt in mine.py, write "mine:Tilt", in at most 100 characters.'
        raise ValueError(f'no labeller "{name[:120]}". {did_you_mean(name, LABELLERS)} {own}')
    return name


LabellerName = Annotated[str, AfterValidator(check_labeller_name)]


def labeller_class(name: str) -> type[FittableLabeller]:
    try:
        return LABELLERS.get(check_labeller_name(name), UserLabeller)
    except ValueError as error:
        raise UserError(str(error)) from None


def needs_llm(name: str) -> bool:
    """Whether the labeller calls a model for every label."""
    return "llm" in labeller_class(name).needs


def needs_to_fit(name: str, teacher: str) -> tuple[Need, ...]:
    """Return the labeller's own needs, followed by the model if that is its teacher."""
    needs = labeller_class(name).needs
    return (*needs, "llm") if "teacher" in needs and teacher == "llm" else needs


def has_named_situations(name: str) -> bool:
    """Whether someone has named and described the labeller's situations."""
    return labeller_class(name).named_situations


def load_labeller(name: str, path: Path, find_code: Callable[[str], Any] = import_function) -> Labeller:
    """Read a fitted labeller. `find_code` gives the class of one that a user named as `module:name`."""
    if is_reference(name):
        return UserLabeller.load(path, name, find_code(name))
    return labeller_class(name).load(path)
