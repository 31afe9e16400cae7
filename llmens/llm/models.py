"""What is known of a model without calling it: whether it reasons, its shutdown date, its price and its files."""

import inspect
import json
import os
import re
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from llmens.core.errors import UserError
from llmens.core.telemetry import hub_telemetry_off
from llmens.llm.settings import DEFAULT_MODELS, LlmSettings, Price


def is_reasoning_model(model: str) -> bool:
    """Whether the model thinks first, as the o-series and GPT-5 onwards do. A gateway's `openai/` prefix is ignored."""
    return bool(re.match(r"(o\d|gpt-[5-9])\b", model.rpartition("/")[2])) and "chat" not in model


def shutdown_notice(model: str) -> str:
    """Return sentences that give the model's shutdown date and the cure, or nothing if no date is announced."""
    date = shutdown_dates().get(model.rpartition("/")[2])
    if date is None:
        return ""
    return (
        f'OpenAI\'s shutdown date for "{model}" is {date}. From then on only its stored replies can be used. '
        f'For new ones, set llm.model to a current model, such as "{DEFAULT_MODELS["openai"]}".'
    )


@cache
def shutdown_dates() -> dict[str, str]:
    """Return each model's shutdown date. OpenAI's client lists them only in the docs of its type `ChatModel`."""
    from openai.types.shared import chat_model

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
_CACHE_WRITE_FACTOR = 1.25  # at OpenAI and at Anthropic


def price_of(settings: LlmSettings) -> Price | None:
    """Return the user's price, or else the listed one. What Ollama runs on this machine is free, whatever its name."""
    if settings.backend == "local":
        return None
    return settings.price or (None if _is_ollama(settings) else _listed_price(settings.base_url, settings.model_name))


def cost_usd(
    settings: LlmSettings, prompt_tokens: float, completion_tokens: float, cache_writes: float = 0, cache_reads: int = 0
) -> float | None:
    """Return the cost, or None if the price is unknown. An unpriced model on this machine that gets no key is free.

    `cache_writes` and `cache_reads` count tokens that are among the `prompt_tokens`.
    """
    if price := price_of(settings):
        write = _CACHE_WRITE_FACTOR * price.input if price.cache_write is None else price.cache_write
        read = price.input if price.cache_read is None else price.cache_read
        plain = max(0, prompt_tokens - cache_writes - cache_reads)
        return (
            plain * price.input + cache_writes * write + cache_reads * read + completion_tokens * price.output
        ) / 1e6
    maybe_gateway = settings.backend == "openai" and not _is_ollama(settings) and os.environ.get("OPENAI_API_KEY")
    return None if settings.hosted or maybe_gateway else 0.0


def image_tokens(settings: LlmSettings) -> int | None:
    """Return the tokens that one low-detail frame is billed as, if known. gpt-4o-mini bills far more than others."""
    if settings.price and settings.price.image_tokens is not None:
        return settings.price.image_tokens
    return 2_833 if "gpt-4o-mini" in settings.model_name else None


def may_cut_prompts(settings: LlmSettings) -> bool:
    """Whether the server may silently cut a long prompt. Providers with listed prices refuse it instead."""
    if settings.backend == "local":
        return False
    return _is_ollama(settings) or _listed_price(settings.base_url, settings.model_name) is None


def _is_ollama(settings: LlmSettings) -> bool:
    return not settings.hosted and urlsplit(settings.base_url or "").port == _OLLAMA_PORT


@cache
def _listed_price(base_url: str | None, model: str) -> Price | None:
    """Look up the price at that address. At an unlisted address, a closed model has its maker's price.

    The table is that of the installed genai-prices. It is never updated over the network.
    """
    from genai_prices import Usage, calc_price

    def price(name: str, url: str | None) -> Price:
        def rate(*kinds: str) -> float:
            usage = Usage(**dict.fromkeys(kinds, _PRICED_TOKENS))
            return float(calc_price(usage, name, provider_api_url=url).total_price * 1_000_000 / _PRICED_TOKENS)

        write, read = rate("input_tokens", "cache_write_tokens"), rate("input_tokens", "cache_read_tokens")
        return Price(input=rate("input_tokens"), output=rate("output_tokens"), cache_write=write, cache_read=read)

    with suppress(LookupError):
        return price(model, base_url or "https://api.openai.com")
    if _CLOSED_MODEL.match(name := model.rpartition("/")[2]):
        with suppress(LookupError):
            return price(name, None)
    return None


_INSTALL = 'Install the extra `local`: in the llmens checkout, run `pip install ".[local]"`.'


def check_local_model(model: str) -> None:
    """Refuse a local model that cannot label frames here. This reads no weights, and does not import torch."""
    for package in ("transformers", "llguidance"):
        if find_spec(package) is None:
            raise UserError(f"llm.backend: `local` needs the package {package}. {_INSTALL} Or set `backend: openai`.")
    try:
        config = json.loads(_config_path(model).read_bytes())
    except (OSError, ValueError) as error:
        raise cannot_load(model, error) from None
    if not isinstance(config, dict) or "vision_config" not in config:
        raise UserError(f'llm.model: "{model}" takes no images. Choose a vision model, or leave llm.model out.')
    # A model that also takes videos, as Qwen's do, cannot be loaded without torchvision.
    if ("video_token_id" in config or config.get("model_type") == "smolvlm") and find_spec("torchvision") is None:
        raise UserError(f'llm.model: "{model}" needs the package torchvision. {_INSTALL}')


def cannot_load(model: str, error: Exception) -> UserError:
    cause = " ".join(str(error).split())[:300]
    if isinstance(error, ImportError) or "torchvision" in str(error).casefold():
        return UserError(
            f'llm.model: "{model}" needs a package that is missing or broken ({cause}). {_INSTALL} '
            "torchvision must come from the same package index as torch."
        )
    return UserError(
        f'llm.model: cannot load "{model}" ({cause}). Give a folder or a Hugging Face name, check the connection '
        "if it is not downloaded yet, or set `backend: openai` if it is a server's model."
    )


@hub_telemetry_off()
def _config_path(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model) / "config.json"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    downloaded = try_to_load_from_cache(model, "config.json")
    return Path(downloaded if isinstance(downloaded, str) else hf_hub_download(model, "config.json"))
