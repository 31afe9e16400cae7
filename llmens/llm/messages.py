"""What passes between the client and a back end."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field, Strict

from llmens.core.settings import Settings
from llmens.envs.state import Frame

CHARACTERS_PER_TOKEN = 4.2
_PADDING_CHARACTERS = 50

Kind = Literal["check", "generate", "label"]
Schema = dict[str, Any]


@dataclass(frozen=True)
class Request:
    kind: Kind
    prompt: str
    max_tokens: int
    schema: Schema | None = None
    frame: Frame | None = None
    options: int = 0
    """How many lettered options the local model is to score."""
    attempt: int = 0

    @property
    def characters(self) -> int:
        """A server that enforces a schema counts it as part of the prompt."""
        return len(self.prompt) + (len(json.dumps(self.schema)) if self.schema else 0)


class Answer(Settings):
    """What a model said, not yet parsed."""

    text: str
    ending: Literal["stop", "cut_off", "refused"] = "stop"
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    """Thinking is included, also where the server hides it."""
    cost_usd: float | None = Field(default=None, exclude_if=lambda cost: cost is None)
    """What the server says that the call cost. Gateways such as OpenRouter and LiteLLM say so."""
    logprobs: list[Annotated[tuple[str, float], Strict(False)]] = []  # JSON gives the pairs back as lists
    """A server's tokens of `text`; for the local model, the letter of each option."""

    @property
    def padded(self) -> bool:
        """Whether the model wrote whitespace until the limit, as some do when they are held to a schema."""
        return self.ending == "cut_off" and len(self.text) - len(self.text.rstrip()) >= _PADDING_CHARACTERS


class Reply(Settings):
    """An answer as it is stored, with what it took to get it."""

    answer: Answer
    backend: str
    kind: Kind
    prompt_characters: int
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None
    seconds: float


class CallError(Exception):
    """A call that brought no answer. Its message holds no key."""

    def __init__(
        self,
        message: str,
        status: Literal["error", "unavailable", "rate_limited", "timeout", "unsupported"] = "error",
        *,
        wait: float | None = None,
        maybe_billed: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        """Every status but `error` is worth another try."""
        self.wait = wait
        self.maybe_billed = maybe_billed


class Backend(Protocol):
    def token_limit(self, request: Request) -> int:
        """The limit to send with the request, which leaves room for any thinking."""

    def answer(self, request: Request) -> Answer:
        """One try, with no retry of its own. Raises CallError."""
