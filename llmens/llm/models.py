"""What is known of a hosted model by its name: whether it reasons, when it shuts down, and its price."""

import inspect
import os
import re
from contextlib import suppress
from functools import cache
from urllib.parse import urlsplit

from openai.types.shared import chat_model

from llmens.llm.settings import DEFAULT_MODELS, LlmSettings, Price


def is_reasoning_model(model: str) -> bool:
    """The o-series and GPT-5 onwards think before they answer. A gateway puts `openai/` before the name."""
    return bool(re.match(r"(o\d|gpt-[5-9])\b", model.rpartition("/")[2])) and "chat" not in model


def shutdown_notice(model: str) -> str:
    """Sentences that give the model's shutdown date and the cure, or nothing if no date is announced."""
    date = shutdown_dates().get(model.rpartition("/")[2])
    if date is None:
        return ""
    return (
        f'OpenAI\'s shutdown date for "{model}" is {date}. From then on only its stored replies can be used. '
        f'For new ones, set llm.model to a current model, such as "{DEFAULT_MODELS["openai"]}".'
    )


@cache
def shutdown_dates() -> dict[str, str]:
    """The dates by model. The installed client lists them only in the documentation of its type `ChatModel`."""
    try:
        text = " ".join(inspect.getsource(chat_model).split())
    except OSError:
        return {}
    notices = re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: (\d{4}-\d\d-\d\d)', text)
    return {model: date for models, date in notices for model in re.findall(r'"([^"]+)"', models)}


_OLLAMA_PORT = 11434
_CLOSED_MODEL = re.compile(r"gpt-\d|o\d|claude|gemini|grok-[3-9]", re.IGNORECASE)
"""Names of models whose weights are not public, so that any server which offers one passes calls on to its maker."""
_PRICED_TOKENS = 1_000  # so few that they are priced at the rate of a short prompt


def price_of(settings: LlmSettings) -> Price | None:
    """The user's price, or else the table's. What Ollama runs on this machine is free, whatever it is called."""
    if settings.backend == "local":
        return None
    return settings.price or (None if _is_ollama(settings) else _listed_price(settings.base_url, settings.model_name))


def cost_usd(settings: LlmSettings, prompt_tokens: float, completion_tokens: float) -> float | None:
    """None where the price is unknown. A model on this machine that has no price and is given no key is free."""
    if price := price_of(settings):
        return (prompt_tokens * price.input + completion_tokens * price.output) / 1e6
    maybe_gateway = settings.backend == "openai" and not _is_ollama(settings) and os.environ.get("OPENAI_API_KEY")
    return None if settings.hosted or maybe_gateway else 0.0


def image_tokens(settings: LlmSettings) -> int | None:
    """What one low-detail frame counts as, where that is known. gpt-4o-mini counts far more than other models."""
    if settings.price and settings.price.image_tokens is not None:
        return settings.price.image_tokens
    return 2_833 if "gpt-4o-mini" in settings.model_name else None


def _is_ollama(settings: LlmSettings) -> bool:
    return not settings.hosted and urlsplit(settings.base_url or "").port == _OLLAMA_PORT


@cache
def _listed_price(base_url: str | None, model: str) -> Price | None:
    """The price at that address. At an address that the table does not list, a closed model has its maker's price."""
    from genai_prices import Usage, calc_price

    usage, listed = Usage(input_tokens=_PRICED_TOKENS, output_tokens=_PRICED_TOKENS), None
    name = model.rpartition("/")[2]
    with suppress(LookupError):
        listed = calc_price(usage, model, provider_api_url=base_url or "https://api.openai.com")
    if listed is None and _CLOSED_MODEL.match(name):
        with suppress(LookupError):
            listed = calc_price(usage, name)
    if listed is None:
        return None
    scale = 1_000_000 // _PRICED_TOKENS
    return Price(input=float(listed.input_price * scale), output=float(listed.output_price * scale))
