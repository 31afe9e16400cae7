"""OpenAI, or any server that speaks its chat completions protocol."""

import base64
import json
import math
import os
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import openai

from llmens.config.llm import LlmSettings
from llmens.envs.moment import encode_png
from llmens.errors import UserError
from llmens.llm.messages import Answer, CallError, Request

OPENAI_URL = "https://api.openai.com/v1"

_LIMITS = {"max_tokens", "max_completion_tokens"}
_DISPENSABLE = re.compile(r"max_completion_tokens|max_tokens|logprobs|response_format|json_schema")
_NO_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active")
_NO_VISION = re.compile(r"image|vision|multi-?modal|mmproj", re.IGNORECASE)
_SHORTEST_SECRET = 8  # keyless servers are given words such as "ollama", which a reply may hold by chance


class Server:
    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._url = settings.base_url or OPENAI_URL
        self._key = _api_key(settings)
        # Some servers ignore the new name of the token limit, so they get both. OpenAI refuses the pair.
        self._left_out = {"max_tokens"} if self._url == OPENAI_URL else set()
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=self._url, timeout=settings.timeout_seconds, max_retries=0
        )

    def answer(self, request: Request) -> Answer:
        body = self._body(request)
        try:
            return self._read(self._client.chat.completions.with_raw_response.create(**body).text)
        except openai.APIStatusError as error:
            failure = self._explain(error, body, request)
        except openai.APIConnectionError as error:
            failure = self._explain_silence(error)
        raise failure  # outside the handlers, so that the original, which may quote the key, is not attached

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
        if request.schema:
            schema = {"name": "reply", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.kind == "label":
            body["logprobs"] = True
        return {name: value for name, value in body.items() if name not in self._left_out}

    def _read(self, body: str) -> Answer:
        body = self._without_key(body)
        try:
            completion = json.loads(body)
            choice, usage = completion["choices"][0], completion.get("usage") or {}
            message, finish = choice["message"], choice.get("finish_reason")
            refused = message.get("refusal") or finish == "content_filter"
            text = message.get("refusal") or message.get("content") or ""
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            tokens = (choice.get("logprobs") or {}).get("content") or []
            return Answer(
                text=_storable(text),
                ending="refused" if refused else "cut_off" if finish == "length" else "stop",
                prompt_tokens=usage.get("prompt_tokens") or None,
                completion_tokens=usage.get("completion_tokens"),
                logprobs=[(_storable(token["token"]), _finite(token["logprob"])) for token in tokens],
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            raise CallError(
                f"{self._url} sent something other than a chat completion: {self._quote(body)}. "
                "Check llm.base_url, which usually ends in /v1.",
                maybe_billed=True,
            ) from None

    def _explain(self, error: openai.APIStatusError, body: Mapping[str, Any], request: Request) -> CallError:
        code, text = error.status_code, error.response.text
        told = error.body.get("message") if isinstance(error.body, dict) else None
        said = f"{self._url} answered {code}: {self._quote(str(told or text))}."
        model = self._settings.model_name
        if code == 402 or _NO_QUOTA.search(text):
            return CallError(f"{said} The account's quota is used up. Add credit, and run again.")
        if code == 429:
            cure = "Lower llm.concurrency, or run again later."
            return CallError(f"{said} {cure}", "rate_limited", wait=_retry_after(error.response.headers))
        if self._leave_out(f"{error.param} {told or text}", body, code):
            return CallError(said, "unsupported", wait=0)
        if code in (401, 403):
            return CallError(f'{said} Set OPENAI_API_KEY to a key that may use "{model}" there.')
        if code == 404:
            return CallError(f'{said} Check llm.model ("{model}"), and llm.base_url, which usually ends in /v1.')
        # llama.cpp reports a model without vision as a 500.
        if request.kind == "check" and request.frame is not None and code <= 500 and _NO_VISION.search(text):
            return CallError(f'{said} "{model}" seems to take no images. Set llm.model to a vision model.')
        if code in (408, 409) or code >= 500:
            cure = "Run again when the server is well."
            return CallError(f"{said} {cure}", "unavailable", wait=_retry_after(error.response.headers))
        return CallError(f'{said} Check llm.model ("{model}") and the other llm settings.')

    def _explain_silence(self, error: openai.APIConnectionError) -> CallError:
        sent = type(error.__cause__).__name__ not in ("ConnectError", "ConnectTimeout")
        if sent and isinstance(error, openai.APITimeoutError):
            problem = f"{self._url} gave no answer in {self._settings.timeout_seconds:g} s."
            return CallError(f"{problem} Restart it, or raise llm.timeout_seconds.", "timeout", maybe_billed=True)
        problem = f"cannot reach {self._url}: {self._quote(str(error.__cause__ or error))}."
        return CallError(f"{problem} Start the server, or check llm.base_url.", "unavailable", maybe_billed=sent)

    def _leave_out(self, complaint: str, body: Mapping[str, Any], code: int) -> bool:
        """Stop sending the parameter that a server complains of, if we can do without it."""
        named = _DISPENSABLE.search(complaint)
        name = named[0].replace("json_schema", "response_format") if named else ""
        if code not in (400, 403, 422, 500, 501) or name not in body:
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
        """A server's words on one printable line. OpenAI quotes both ends of a wrong key."""
        text = re.sub(r"(\bsk-|Bearer )[\w*.-]+", "[key]", self._without_key(text))
        return json.dumps(" ".join(text.split())[:300])


def _api_key(settings: LlmSettings) -> str:
    if not settings.base_url and os.environ.get("OPENAI_BASE_URL", OPENAI_URL).rstrip("/") not in ("", OPENAI_URL):
        raise UserError(
            "OPENAI_BASE_URL is set, but answers must follow from params.yaml alone. "
            "Put the address in llm.base_url, or unset the variable to use OpenAI."
        )
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not key and settings.base_url in (None, OPENAI_URL):
        raise UserError("llm.backend is openai, but OPENAI_API_KEY is not set. Set it, or use `backend: local`.")
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError("OPENAI_API_KEY holds a space or a character that no key has. Copy the key again.")
    return key


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, mktime_tz(date) - time.time()) if date else None


def _storable(text: str) -> str:
    """A reply cut inside an emoji ends in half a surrogate pair, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and math.isfinite(logprob) else -9999.0
