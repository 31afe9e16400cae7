"""Which language model to ask, and within what limits."""

from typing import Annotated, Literal

from pydantic import Field

from llmens.config.strict import Count, Settings, Whole


class LlmSettings(Settings):
    """Fields marked `exclude` change no answer, so DVC does not watch them."""

    backend: Literal["local", "openai"] = "local"
    model: str | None = None
    base_url: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    max_calls: Whole | None = Field(default=None, exclude=True)
    max_cost_usd: Annotated[float, Field(ge=0)] | None = Field(default=None, exclude=True)
    concurrency: Count = Field(default=4, exclude=True)
