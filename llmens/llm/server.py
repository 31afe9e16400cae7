"""The back end for OpenAI, or any server that speaks its chat completions protocol, with each provider's errors."""

import base64
import json
import logging
import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

import httpx2
import openai

from llmens.core.errors import UserError
from llmens.envs.state import encode_png
from llmens.llm.messages import BOUNDS, Answer, CallError, FailureStatus, Request, without_bounds
from llmens.llm.models import is_reasoning_model, shutdown_notice
from llmens.llm.settings import LlmSettings, is_loopback

logger = logging.getLogger(__name__)

OPENAI_URL = "https://api.openai.com/v1"
THINKING_TOKENS = 2_000
"""This many tokens are added to the limit of a model that is known to think."""
MAX_PADDED = 3
"""After so many replies in a row of whitespace until the limit, the schema is no longer sent."""

_LOWEST_EFFORTS = ("none", "minimal", "low")
_LIMITS = {"max_tokens", "max_completion_tokens"}
_PARAMETER = re.compile(
    r"max_completion_tokens|max_tokens|logprobs|response_format|json_schema|temperature|reasoning[_. ]effort", re.I
)
_LIMIT_REACHED = re.compile(r"could not finish the message|output limit was reached", re.I)
_FILTERED = re.compile(r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation|flagged_input")
_NO_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active|credit balance is too low")
_NO_MODEL = re.compile(r"model_not_found|deprecated|retired|shut down|not a valid model", re.I)
_NO_VISION = re.compile(r"image|vision|multi-?modal|mmproj", re.I)
_TOO_LONG = re.compile(r"context[_ ](length|size|window)", re.I)
_SECONDS = r"\d+(?:\.\d+)?"
_SHORTEST_SECRET = 8  # keyless servers are given words such as "ollama", which a reply may hold by chance


class ServerError(NamedTuple):
    status: int
    """The HTTP status, or the one that an error sent with HTTP 200 gives for itself."""
    message: str
    param: str
    body: str
    wait: float | None
    """The seconds that the server asks us to wait."""
    maybe_billed: bool


class Server:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._url = settings.base_url or OPENAI_URL
        self._key = _api_key(settings)
        # Some servers ignore the new name of the token limit, so they get both. OpenAI refuses the pair.
        self._left_out = {"max_tokens"} if self._url == OPENAI_URL else set()
        self._refused_efforts: set[str] = set()
        self._refuses_bounds = False
        self._padded = 0
        # A proxy cannot reach this machine's loopback. A client with its own transport ignores HTTP_PROXY.
        direct = httpx2.HTTPTransport(limits=openai.DEFAULT_CONNECTION_LIMITS) if is_loopback(self._url) else None
        self._client = openai.OpenAI(
            api_key=self._key or "none",
            base_url=self._url,
            timeout=settings.timeout_seconds,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(transport=direct) if direct else None,
        )
        if self._url == OPENAI_URL and (notice := shutdown_notice(settings.model_name)):
            logger.warning("%s", notice)

    def token_limit(self, request: Request) -> int:
        effort = self._effort()
        thinks = effort != "none" if effort else is_reasoning_model(self._settings.model_name)
        return request.max_tokens + THINKING_TOKENS * thinks

    def answer(self, request: Request) -> Answer:
        body = self._body(request)
        status, text, headers = self._post(body)
        if error := read_error(status, text, headers):
            if error.status in (400, 403) and _FILTERED.search(text):
                return Answer(text="", ending="refused", completion_tokens=1)
            if error.status == 400 and _LIMIT_REACHED.search(error.message):
                return Answer(text="", ending="cut_off")
            raise self._explain(error, body, request)
        if (answer := read_answer(text, headers)) is None:
            raise CallError(
                f"{self._url} sent something other than a chat completion: {self._quote(text)}. "
                "Check llm.base_url, which usually ends in /v1.",
                maybe_billed=True,
            )
        self._padded = self._padded + 1 if answer.padded else 0
        if self._padded >= MAX_PADDED:
            self._left_out.add("response_format")
        return answer

    def _post(self, body: Mapping[str, Any]) -> tuple[int, str, Mapping[str, str]]:
        """Send the request, and return the response's status, its text without the key, and its headers."""
        try:
            raw = self._client.chat.completions.with_raw_response.create(**body)
            return raw.status_code, self._without_key(raw.text), raw.headers
        except openai.APIStatusError as error:
            return error.status_code, self._without_key(error.response.text), error.response.headers
        except openai.APIConnectionError as error:
            failure = self._explain_connection_error(error)
        raise failure  # outside the handler, so that the original, which may quote the key, is not attached

    def _effort(self) -> str | None:
        """Return the user's reasoning effort, or else the lowest that an OpenAI reasoning model has not refused."""
        if self._settings.reasoning_effort or not is_reasoning_model(self._settings.model_name):
            return self._settings.reasoning_effort
        return next((effort for effort in _LOWEST_EFFORTS if effort not in self._refused_efforts), None)

    def _body(self, request: Request) -> dict[str, Any]:
        content: str | list[dict[str, Any]] = request.prompt
        if request.frame is not None:
            url = f"data:image/png;base64,{base64.b64encode(encode_png(request.frame)).decode()}"
            image = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
            content = [{"type": "text", "text": request.prompt}, image]
        body: dict[str, Any] = {
            "model": self._settings.model_name,
            "messages": [{"role": "user", "content": content}],
            "temperature": self._settings.temperature,
            **dict.fromkeys(_LIMITS, request.max_tokens),
        }
        if effort := self._effort():
            body["reasoning_effort"] = effort
        if request.schema:
            shape = without_bounds(request.schema) if self._refuses_bounds else request.schema
            schema = {"name": "reply", "strict": True, "schema": shape}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.kind == "label":
            body["logprobs"] = True
        return {name: value for name, value in body.items() if name not in self._left_out}

    def _explain(self, error: ServerError, body: Mapping[str, Any], request: Request) -> CallError:
        code, text, model = error.status, error.body, self._settings.model_name
        said = f"{self._url} answered {code}: {self._quote(error.message)}."

        def failure(cure: str, status: FailureStatus = "error") -> CallError:
            return CallError(f"{said} {cure}", status, wait=error.wait, maybe_billed=error.maybe_billed)

        if code == 402 or _NO_QUOTA.search(text):
            return failure("The account's quota is used up. Add credit, and run again.")
        if code == 429 and "PerDay" in text:  # Gemini asks for a wait of seconds even then
            return failure("The account's quota for today is used up. Run again tomorrow, or raise the quota.")
        if code == 429:
            return failure("Lower llm.concurrency, or run again later.", "rate_limited")
        if code == 400 and _TOO_LONG.search(text):
            return failure("Start the server with a longer context, or lower llm.max_tokens.")
        if code in (400, 403, 422, 500, 501):
            name = _parameter_named(error, body)
            if self._drop_bounds(error, body) or self._drop_parameter(name, body):
                return CallError(said, "unsupported", wait=0, maybe_billed=error.maybe_billed)
            if name == "temperature":
                return failure("Reasoning models take no other temperature than 1. Set `llm.temperature: 1`.")
            if name == "reasoning_effort":
                return failure(f'Set llm.reasoning_effort to a value that "{model}" takes, or leave it out.')
        if code in (401, 403) or (code == 400 and "API key" in text):
            return failure(f'Set OPENAI_API_KEY to a key that may use "{model}" there.')
        # llama.cpp reports a model without vision as a 500, and OpenRouter as a 404.
        blind = _NO_VISION.search(text.replace(model, ""))
        if request.kind == "check" and request.frame is not None and code <= 500 and blind:
            return failure(f'"{model}" seems to take no images. Set llm.model to a vision model.')
        if code in (404, 410) or (code == 400 and _NO_MODEL.search(text)):
            cure = f'Check llm.model ("{model}"), and llm.base_url, which usually ends in /v1.'
            return failure(f"{cure} {shutdown_notice(model)}".rstrip())
        if code in (408, 409) or code >= 500:
            return failure("The fault is the server's. Run again later.", "unavailable")
        return failure(f'Check llm.model ("{model}") and the other llm settings.')

    def _explain_connection_error(self, error: openai.APIConnectionError) -> CallError:
        sent = type(error.__cause__).__name__ not in ("ConnectError", "ConnectTimeout")
        if sent and isinstance(error, openai.APITimeoutError):
            problem = f"{self._url} gave no answer in {self._settings.timeout_seconds:g} s."
            return CallError(f"{problem} Restart it, or raise llm.timeout_seconds.", "timeout", maybe_billed=True)
        problem = f"cannot reach {self._url}: {self._quote(str(error.__cause__ or error))}."
        return CallError(f"{problem} Start the server, or check llm.base_url.", "unavailable", maybe_billed=sent)

    def _drop_bounds(self, error: ServerError, body: Mapping[str, Any]) -> bool:
        """Stop sending a schema's bounds if the server complains of one. Our own validation still enforces them."""
        sent = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        if sent == without_bounds(sent) or not any(bound in error.message for bound in BOUNDS):
            return False
        self._refuses_bounds = True
        return True

    def _drop_parameter(self, name: str | None, body: Mapping[str, Any]) -> bool:
        """Stop sending the parameter that a server complains of, unless the user has chosen its value."""
        if name == "reasoning_effort":
            self._refused_efforts.add(body[name])
            return self._settings.reasoning_effort is None
        if name is None or (name == "temperature" and body[name] != 1):
            return False
        if name in _LIMITS and _LIMITS - {name} <= self._left_out:
            return False  # a reply with no limit at all could cost anything
        self._left_out.add(name)
        return True

    def _without_key(self, text: str) -> str:
        if len(self._key) < _SHORTEST_SECRET:
            return text
        return text.replace(self._key, "[key]").replace(self._key.replace("/", r"\/"), "[key]")

    def _quote(self, text: str) -> str:
        """Quote a server's words on one printable line, without keys. OpenAI quotes both ends of a wrong key."""
        text = re.sub(r"(\bsk-|Bearer )[\w*.-]+", "[key]", self._without_key(text))
        return json.dumps(" ".join(text.split())[:300])


def _parameter_named(error: ServerError, body: Mapping[str, Any]) -> str | None:
    """Return the first parameter that the error names, if it was sent."""
    named = _PARAMETER.search(f"{error.param} {error.message}")
    name = re.sub(r"[. ]", "_", named[0].lower()).replace("json_schema", "response_format") if named else None
    return name if name in body else None


def _api_key(settings: LlmSettings) -> str:
    """Return `OPENAI_API_KEY`, which is sent to whichever server is configured. It is empty if that needs none."""
    if not settings.base_url and os.environ.get("OPENAI_BASE_URL", OPENAI_URL).rstrip("/") not in ("", OPENAI_URL):
        raise UserError(
            "OPENAI_BASE_URL is set, but answers must follow from params.yaml alone. "
            "Put the address in llm.base_url, or unset the variable to use OpenAI."
        )
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not key and settings.base_url in (None, OPENAI_URL):
        raise UserError(
            "llm.backend is openai, but OPENAI_API_KEY is not set. Set it, or give a keyless server as llm.base_url."
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError("OPENAI_API_KEY holds a space or a character that no key has. Copy the key again.")
    return key


def read_error(status: int, body: str, headers: Mapping[str, str]) -> ServerError | None:
    """Return the response's error, or None. OpenRouter sends some errors with HTTP 200, or inside a choice."""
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
    return ServerError(status, message or body, str(error.get("param") or ""), body, _wait(headers, body), bool(choice))


def read_answer(body: str, headers: Mapping[str, str]) -> Answer | None:
    """Return the answer in a chat completion, or None if the body is not one."""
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
        cache = _first(usage.get("prompt_tokens_details"))
        return Answer(
            text=_storable(text),
            ending="refused" if refused else "cut_off" if finish == "length" else "stop",
            prompt_tokens=int(_amount(usage.get("prompt_tokens"))) or None,
            completion_tokens=_written_tokens(usage) or None,
            cache_write_tokens=int(
                _amount(cache.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
            ),
            cache_read_tokens=int(_amount(cache.get("cached_tokens"))),
            cost_usd=_amount(usage.get("cost")) or _amount(headers.get("x-litellm-response-cost")) or None,
            logprobs=[(_storable(token["token"]), _finite(token["logprob"])) for token in tokens],
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _written_tokens(usage: Mapping[str, Any]) -> int:
    """Count output tokens with thinking, which Gemini gives only in `total_tokens` and others only in the details."""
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
    """Return the JSON object, or the first of a list of them. Anything else gives an empty one."""
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, dict) else {}


def _amount(value: Any) -> float:
    """Read a number of tokens or dollars, or 0 where the server gave none that makes sense."""
    try:
        return float(value) if 0 < float(value) < math.inf else 0.0
    except (TypeError, ValueError):
        return 0.0


def _storable(text: str) -> str:
    """Replace what UTF-8 cannot hold: a reply that is cut inside an emoji ends in half a surrogate pair."""
    return text.encode(errors="replace").decode()


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and math.isfinite(logprob) else -9999.0
