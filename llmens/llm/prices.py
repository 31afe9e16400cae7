"""What tokens cost."""

import re
from functools import cache
from pathlib import Path

from llmens.config.llm import LlmSettings, Price
from llmens.config.typed_files import read_yaml


def price_of(settings: LlmSettings) -> Price | None:
    if settings.backend == "local":
        return None
    listed = _listed_prices().get(re.sub(r"-\d{4}-\d\d-\d\d$", "", settings.model_name))
    if settings.price and listed and settings.price.image_tokens is None:
        return settings.price.model_copy(update={"image_tokens": listed.image_tokens})
    return settings.price or listed


def cost_usd(settings: LlmSettings, prompt_tokens: float, completion_tokens: float) -> float | None:
    """None for a hosted model whose price is unknown. A model on this machine is free unless it has a price."""
    if price := price_of(settings):
        return (prompt_tokens * price.input + completion_tokens * price.output) / 1e6
    return None if settings.hosted else 0.0


@cache
def _listed_prices() -> dict[str, Price]:
    listed = read_yaml(Path(__file__).with_name("prices.yaml"))
    return {model: Price.model_validate(price) for model, price in listed.items()}
