"""Which language model to ask, and within what limits."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, StringConstraints, field_serializer, field_validator, model_validator

from llmens.core.settings import Count, Positive, SettingError, Settings, Whole, omitted

DEFAULT_MODELS = {"local": "Qwen/Qwen3-VL-4B-Instruct", "openai": "gpt-6-luna"}
_FIRST_DEFAULT_MODELS = {"local": "HuggingFaceTB/SmolVLM-500M-Instruct", "openai": "gpt-4o-mini"}

Dollars = Annotated[float, Field(ge=0)]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Price(Settings):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_write: Dollars | None = None
    """For prompt tokens that the provider writes to its cache. By default it is 1.25 times `input`."""
    cache_read: Dollars | None = None
    """For prompt tokens that it reads from there. By default it is `input`."""
    image_tokens: Whole | None = None
    """The tokens of one low-detail frame. Only estimates use this, since a bill goes by the server's own count."""


class LlmSettings(Settings):
    """Fields marked `exclude` change no answer, so DVC does not watch them."""

    backend: Literal["local", "openai"] = "local"
    model: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    base_url: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    max_tokens: Count = 300
    """The most tokens in a reply to a frame. Situations get 10 times as many, and a round of rules 30 times."""
    reasoning_effort: ReasoningEffort | None = omitted(None)
    """How long a server's model may think. Unless it is set, OpenAI's reasoning models think as little as they can."""
    local_image_size: Annotated[Count, Field(ge=64)] = 256
    """The side, in pixels, at which a local SmolVLM sees a frame."""
    local_reasons: bool = False
    """Whether the local model writes a reason for each label, which takes longer than the label."""
    max_calls: Whole | None = Field(default=None, exclude=True)
    max_cost_usd: Dollars | None = Field(default=None, exclude=True)
    price: Price | None = Field(default=None, exclude=True)
    concurrency: Annotated[Count, Field(le=256)] = Field(default=4, exclude=True)
    timeout_seconds: Positive = Field(default=120.0, exclude=True)

    @property
    def configured(self) -> bool:
        """Whether the user has asked for a model."""
        return self.model is not None or "backend" in self.model_fields_set

    @property
    def model_name(self) -> str:
        return self.model or DEFAULT_MODELS[self.backend]

    @property
    def calls_at_once(self) -> int:
        return 1 if self.backend == "local" else self.concurrency

    @property
    def hosted(self) -> bool:
        """Whether the model runs on another machine, where calls may cost money."""
        return self.backend == "openai" and not is_loopback(self.base_url or "")

    def as_stored(self) -> Self:
        """Return settings from a stored plan with their model named. Version 0.1 stored none for its own default."""
        return self.model_copy(update={"model": self.model or _FIRST_DEFAULT_MODELS[self.backend]})

    @field_serializer("model")
    def _name_the_model(self, model: str | None) -> str:
        """A plan names its model, so that a change of the default makes the plan's stages stale."""
        return self.model_name

    @field_validator("base_url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should be an address such as http://localhost:11434/v1.")
        if parts.username or parts.password or parts.query:
            raise ValueError("must hold no password or query. A key goes in the environment, as OPENAI_API_KEY.")
        return parts.geturl().rstrip("/")

    @model_validator(mode="after")
    def _server_needs_its_backend(self) -> Self:
        if self.backend == "local" and self.base_url:
            raise SettingError("base_url", "the local back end calls no server. Add `backend: openai`, or remove it.")
        return self


def is_loopback(url: str) -> bool:
    """Whether the address is on this machine."""
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
