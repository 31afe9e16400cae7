"""A language model names the situations of a game from its description."""

from typing import Annotated

from pydantic import BaseModel, Field

from llmens.config.llm import LlmSettings
from llmens.llm.client import Llm
from llmens.situations.labeller import MAX_SITUATIONS, Situation
from llmens.situations.situation_file import check_situations

_PROMPT = """\
Several agents have learnt to play {env_name}, and each is good at different parts of it. We want to hand control to \
the best agent for the situation at hand.

About {env_name}:
{description}

Divide the game into situations that call for different behaviour. Use as few as will do, and at least two. Every \
moment of play should belong to exactly one, and it must be possible to tell which from a single picture of the \
screen. Give each a short name, and a description of one sentence that says what is on the screen."""


class Proposal(BaseModel):
    situations: Annotated[list[Situation], Field(min_length=2, max_length=MAX_SITUATIONS)]


def situations_prompt(settings: LlmSettings, env_name: str, description: str) -> str:
    return _PROMPT.format(env_name=env_name, description=description.strip())


def generate_situations(llm: Llm, env_name: str, description: str) -> list[Situation]:
    return llm.generate(situations_prompt(llm.settings, env_name, description), Proposal, _check).situations


def _check(proposal: Proposal) -> None:
    check_situations(proposal.situations)
    if not all(situation.description for situation in proposal.situations):
        raise ValueError("every situation needs a description")
