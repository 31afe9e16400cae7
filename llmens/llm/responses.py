"""Reading what a chat completions server sends: its answers, and its errors in each provider's form."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from llmens.llm.messages import Answer

_SECONDS = r"\d+(?:\.\d+)?"


@dataclass(frozen=True)
class Complaint:
    """An error that a server has sent."""

    status: int
    """The HTTP status, or the one that an error sent with HTTP 200 gives for itself."""
    message: str
    param: str
    body: str
    wait: float | None
    """The seconds that the server asks us to wait."""
    maybe_billed: bool


def read_complaint(status: int, body: str, headers: Mapping[str, str]) -> Complaint | None:
    """None unless the response is an error. OpenRouter sends some errors with HTTP 200, or inside a choice."""
    content = None
    with suppress(ValueError, RecursionError):
        content = json.loads(body)
    content = _first(content)  # Gemini puts its error in a list
    choice = _first(content.get("choices"))
    error = content.get("error") or choice.get("error")
    if status < 300 and not isinstance(error, dict) and choice.get("finish_reason") != "error":
        return None
    error = {"message": error} if isinstance(error, str) else _first(error)
    if status < 300:
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
    cause = _first(error.get("metadata")).get("raw")  # OpenRouter's message is only "Provider returned error"
    message = ": ".join(str(part) for part in (error.get("message") or content.get("message"), cause) if part)
    return Complaint(status, message or body, str(error.get("param") or ""), body, _wait(headers, body), bool(choice))


def read_answer(body: str, headers: Mapping[str, str]) -> Answer | None:
    """None unless the body is a chat completion."""
    try:
        completion = json.loads(body)
        choice, usage = completion["choices"][0], _first(completion.get("usage"))
        finish = choice.get("finish_reason")
        message = choice["message"] if finish in (None, "stop") else choice.get("message") or {}
        refused = message.get("refusal") or str(finish).startswith("content_filter")
        text = message.get("refusal") or message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        tokens = (choice.get("logprobs") or {}).get("content") or []
        return Answer(
            text=_storable(text),
            ending="refused" if refused else "cut_off" if finish == "length" else "stop",
            prompt_tokens=int(_amount(usage.get("prompt_tokens"))) or None,
            completion_tokens=_written_tokens(usage) or None,
            cost_usd=_amount(usage.get("cost")) or _amount(headers.get("x-litellm-response-cost")) or None,
            logprobs=[(_storable(token["token"]), _finite(token["logprob"])) for token in tokens],
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _written_tokens(usage: Mapping[str, Any]) -> int:
    """Gemini counts thinking only in `total_tokens`. Others give it in the details, and leave it out of the count."""
    prompt, completion, total = (_amount(usage.get(f"{part}_tokens")) for part in ("prompt", "completion", "total"))
    thinking = _amount(_first(usage.get("completion_tokens_details")).get("reasoning_tokens"))
    return int(max(completion + thinking * (thinking > completion), total - prompt))


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(_SECONDS, headers.get(name, "")):
            return float(headers[name]) * unit
    if date := parsedate_tz(headers.get("retry-after", "")):
        return max(0.0, mktime_tz(date) - time.time())
    # Gemini gives `error.details[].retryDelay`, and a gateway passes that on inside a string.
    delay = re.search(rf"retryDelay\W+({_SECONDS})s", body)
    return float(delay[1]) if delay else None


def _first(value: Any) -> dict[str, Any]:
    """The JSON object, or the first of a list of them. Anything else gives an empty one."""
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, dict) else {}


def _amount(value: Any) -> float:
    """A number of tokens or dollars, or 0 where the server gave none that makes sense."""
    try:
        return float(value) if 0 < float(value) < math.inf else 0.0
    except (TypeError, ValueError):
        return 0.0


def _storable(text: str) -> str:
    """A reply cut inside an emoji ends in half a surrogate pair, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and math.isfinite(logprob) else -9999.0
