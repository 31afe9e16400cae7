"""A situation, and what any set of situations must satisfy."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import StringConstraints

from llmens.core.settings import Settings

MAX_SITUATIONS = 26


class Situation(Settings):  # a docstring here would enter the LLM's schema, and so the keys of stored replies
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    description: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] = ""


def check_situations(situations: Sequence[Situation], fewest: int = 2) -> None:
    if not fewest <= len(situations) <= MAX_SITUATIONS:
        raise ValueError(f"there must be from {fewest} to {MAX_SITUATIONS} situations, not {len(situations)}.")
    names: dict[str, str] = {}
    descriptions: dict[str, str] = {}
    for situation in situations:
        name, description = folded(situation.name), folded(situation.description)
        if name in names:
            raise ValueError(f'"{names[name]}" and "{situation.name}" are the same name. Give each situation its own.')
        if description and description in descriptions:
            raise ValueError(
                f'"{descriptions[description]}" and "{situation.name}" have the same description. '
                "Say what tells them apart."
            )
        names[name] = descriptions[description] = situation.name


def folded(text: str) -> str:
    """Remove letter case, spaces and underscores, none of which tells two names apart."""
    return "".join(text.replace("_", " ").casefold().split())
