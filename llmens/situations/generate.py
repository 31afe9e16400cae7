"""A language model names an environment's situations from its description."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from llmens.core.typed_files import read_yaml
from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from llmens.situations.labeller import MAX_SITUATIONS, Situation
from llmens.situations.situation_file import check_situations


def shipped_description(env_name: str) -> str | None:
    """Return the shipped paragraph on an environment's task, actions, rewards and end, by its `EnvInfo.name`."""
    return _descriptions().get(env_name)


@cache
def _descriptions() -> dict[str, str]:
    return dict(read_yaml(Path(__file__).with_name("descriptions.yaml")))


_SERVER_PROMPT = """\
Several agents have learnt to play {env_name}, and each is good at different parts of it. We want to hand control to \
the best agent for the situation at hand.

About {env_name}:
{description}

Divide the game into situations that call for different behaviour. Use as few as will do, and at least two. Every \
moment of play should belong to exactly one, and it must be possible to tell which from a single picture of the \
screen. Give each a short name, and a description of one sentence that says what is on the screen."""

# A small model follows examples, not instructions. Neither example is a game that llmens ships.
_LOCAL_PROMPT = """\
Say when the player of each game has to play differently, and name each such situation.

Game: The agent drives a racing car around a track. Hitting another car ends the race. The goal is to finish quickly.
 {"situations": [ {"when": "The car is alone on the track.", "name": "speeding"}, \
{"when": "The car is about to hit another car.", "name": "avoiding a crash"} ]}

Game: The agent steers a diver who catches fish while sharks chase him. The goal is to survive and score.
 {"situations": [ {"when": "The diver is close to a fish.", "name": "catching fish"}, \
{"when": "A shark is close to the diver.", "name": "escaping"}, {"when": "The water is empty.", "name": "searching"} ]}

Game: """


class Proposal(BaseModel):
    situations: Annotated[list[Situation], Field(min_length=2, max_length=MAX_SITUATIONS)]

    def named(self) -> list[Situation]:
        return self.situations


class Occasion(BaseModel):
    when: str
    name: str


class LocalProposal(BaseModel):
    """A small model does better if it says what is happening first, and names that afterwards."""

    situations: Annotated[list[Occasion], Field(min_length=2, max_length=3)]

    def named(self) -> list[Situation]:
        return [Situation(name=each.name, description=each.when) for each in self.situations]


def situations_question(
    settings: LlmSettings, env_name: str, description: str
) -> tuple[str, type[Proposal | LocalProposal]]:
    """Return the prompt that asks for situations, and the model that its answer must fit."""
    if settings.backend == "openai":
        return _SERVER_PROMPT.format(env_name=env_name, description=description.strip()), Proposal
    # Told of the actions, a small model lists them as the situations.
    sentences = re.split(r"(?<=[a-z]{2}\.) |(?<=\d\.) ", " ".join(description.split()))
    kept = [sentence for sentence in sentences if not re.search(r"\bactions\b", sentence)]
    return _LOCAL_PROMPT + " ".join(kept or sentences), LocalProposal


def generate_situations(llm: Llm, env_name: str, description: str) -> list[Situation]:
    prompt, shape = situations_question(llm.settings, env_name, description)
    return llm.generate(prompt, shape, _check).named()


def _check(proposal: Proposal | LocalProposal) -> None:
    situations = proposal.named()
    check_situations(situations)
    if not all(situation.description for situation in situations):
        raise ValueError("every situation needs a description")
