"""Requests and answers as they pass between the client and a back end, and the JSON schemas that shape them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, Field, Strict

from llmens.core.settings import Settings, omitted
from llmens.envs.state import Frame

CHARACTERS_PER_TOKEN = 4.2
_PADDING_CHARACTERS = 50

Kind = Literal["check", "generate", "label"]
FailureStatus = Literal["error", "unavailable", "rate_limited", "timeout", "unsupported"]
Schema = dict[str, Any]
Call = dict[str, Any]
"""One row of the table `llm_calls`."""


@dataclass(frozen=True)
class Request:
    """The fields' names and values are the key of a stored reply. Changing one makes users pay for replies again."""

    kind: Kind
    prompt: str
    max_tokens: int
    schema: Schema | None = None
    frame: Frame | None = None
    options: int = 0
    """How many lettered options the local model is to score."""
    attempt: int = 0
    """The number of earlier attempts. It changes the key, so that a rejected reply is not read from the cache."""

    @property
    def characters(self) -> int:
        """The length of the prompt and the schema, since a server that enforces a schema bills it as prompt."""
        return len(self.prompt) + (len(json.dumps(self.schema)) if self.schema else 0)


class Answer(Settings):
    """What a model said, not yet parsed."""

    text: str
    ending: Literal["stop", "cut_off", "refused"] = "stop"
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    """The tokens written, including any thinking that the server hides."""
    cache_write_tokens: int = Field(default=0, exclude=True)
    cache_read_tokens: int = Field(default=0, exclude=True)
    """The prompt tokens that the provider wrote to its own cache, and read from it. Both have their own price."""
    cost_usd: float | None = omitted(None)
    """What the server says that the call cost. Gateways such as OpenRouter and LiteLLM say so."""
    logprobs: list[Annotated[tuple[str, float], Strict(False)]] = []  # JSON gives the pairs back as lists
    """The log-probability of each token of `text`, or for the local model of each option's letter."""

    @property
    def padded(self) -> bool:
        """Whether the model wrote whitespace until the limit, as some do when they are held to a schema."""
        return self.ending == "cut_off" and len(self.text) - len(self.text.rstrip()) >= _PADDING_CHARACTERS


class Reply(Settings):
    """An answer as it is stored, with the tokens, money and time that it took."""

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
        self, message: str, status: FailureStatus = "error", *, wait: float | None = None, maybe_billed: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        """Every status but `error` is worth another try."""
        self.wait = wait
        """The seconds to wait before the next try, if the server gave any."""
        self.maybe_billed = maybe_billed


class Backend(Protocol):
    def token_limit(self, request: Request) -> int:
        """Return the token limit to send with the request, which leaves room for any thinking."""

    def answer(self, request: Request) -> Answer:
        """Make one attempt, with no retry, and raise CallError if it fails."""


# OpenAI's strict mode refuses some of these. Our own validation still enforces them.
_LEFT_OUT = {"$defs", "title", "default", "minLength", "maxLength"}
BOUNDS = ("minItems", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def strict_schema(shape: type[BaseModel]) -> Schema:
    """Return the model's schema with no references, optional keys or extra keys. OpenAI enforces no other kind."""
    whole = shape.model_json_schema()

    def tighten(node: Schema) -> Schema:
        if "$ref" in node:
            return tighten(whole["$defs"][node["$ref"].rpartition("/")[2]])
        node = {key: value for key, value in node.items() if key not in _LEFT_OUT}
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if "properties" in node:
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        return node

    return map_schema(whole, tighten)


def map_schema(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy with `change` applied to the schema, and then to those of its items and fields."""
    schema = dict(change(schema))
    if "items" in schema:
        schema["items"] = map_schema(schema["items"], change)
    if "properties" in schema:
        schema["properties"] = {name: map_schema(field, change) for name, field in schema["properties"].items()}
    return schema


def without_bounds(schema: Schema) -> Schema:
    """Return the schema without limits on numbers or on the lengths of lists, which Claude refuses."""
    return map_schema(schema, lambda node: {key: value for key, value in node.items() if key not in BOUNDS})


def outline(schema: Schema) -> str:
    """Write the schema as an example, for servers that ignore it. Shown the schema itself, a small model copies it."""
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if schema["type"] == "object":
        fields = (f"{json.dumps(name)}: {outline(field)}" for name, field in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    if schema["type"] == "array":
        return f"[{outline(schema['items'])}, ...]"
    return '"..."' if schema["type"] == "string" else f"<{schema['type']}>"


def without_thoughts(text: str) -> str:
    """Remove the thinking that open reasoning models write before their answer, since it may hold draft answers."""
    return text.rpartition("</think>")[2].strip()


def json_object(text: str) -> dict[str, Any]:
    """Parse the one JSON object in a reply, with or without prose or a code fence around it."""
    text = without_thoughts(text)
    try:
        found: dict[str, Any] = json.loads(text[text.index("{") : text.rindex("}") + 1])
    except (ValueError, RecursionError):
        raise ValueError("the reply is not one JSON object") from None
    return found
