"""OpenAI, or any server that speaks its chat completions protocol."""

import base64
import json
import logging
import os
import re
from collections.abc import Mapping
from typing import Any

import httpx2
import openai

from llmens.core.errors import UserError
from llmens.envs.state import encode_png
from llmens.llm.messages import Answer, CallError, Request
from llmens.llm.models import is_reasoning_model, shutdown_notice
from llmens.llm.responses import Complaint, read_answer, read_complaint
from llmens.llm.settings import LlmSettings, is_loopback
from llmens.llm.structured import BOUNDS, without_bounds

logger = logging.getLogger(__name__)

OPENAI_URL = "https://api.openai.com/v1"
THINKING_TOKENS = 2_000
"""Added to the token limit of a model that is known to think."""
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
_SHORTEST_SECRET = 8  # keyless servers are given words such as "ollama", which a reply may hold by chance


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
        if complaint := read_complaint(status, text, headers):
            if complaint.status in (400, 403) and _FILTERED.search(text):
                return Answer(text="", ending="refused", completion_tokens=1)
            if complaint.status == 400 and _LIMIT_REACHED.search(complaint.message):
                return Answer(text="", ending="cut_off")
            raise self._explain(complaint, body, request)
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
        """The response's status, its text without the key, and its headers."""
        try:
            raw = self._client.chat.completions.with_raw_response.create(**body)
            return raw.status_code, self._without_key(raw.text), raw.headers
        except openai.APIStatusError as error:
            return error.status_code, self._without_key(error.response.text), error.response.headers
        except openai.APIConnectionError as error:
            failure = self._explain_silence(error)
        raise failure  # outside the handler, so that the original, which may quote the key, is not attached

    def _effort(self) -> str | None:
        """The user's reasoning effort, or else the lowest that one of OpenAI's reasoning models has not refused."""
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

    def _explain(self, complaint: Complaint, body: Mapping[str, Any], request: Request) -> CallError:
        code, text, model = complaint.status, complaint.body, self._settings.model_name
        said = f"{self._url} answered {code}: {self._quote(complaint.message)}."
        wait, billed = complaint.wait, complaint.maybe_billed

        def stop(cure: str) -> CallError:
            return CallError(f"{said} {cure}", maybe_billed=billed)

        if code == 402 or _NO_QUOTA.search(text):
            return stop("The account's quota is used up. Add credit, and run again.")
        if code == 429 and "PerDay" in text:  # Gemini asks for a wait of seconds even then
            return stop("The account's quota for today is used up. Run again tomorrow, or raise the quota.")
        if code == 429:
            cure = "Lower llm.concurrency, or run again later."
            return CallError(f"{said} {cure}", "rate_limited", wait=wait, maybe_billed=billed)
        if code in (400, 403, 422, 500, 501):
            name = _parameter_named(complaint, body)
            if self._drop_bounds(complaint, body) or self._do_without(name, body):
                return CallError(said, "unsupported", wait=0, maybe_billed=billed)
            if name == "temperature":
                return stop("Reasoning models take no other temperature than 1. Set `llm.temperature: 1`.")
            if name == "reasoning_effort":
                return stop(f'Set llm.reasoning_effort to a value that "{model}" takes, or leave it out.')
        if code in (401, 403) or (code == 400 and "API key" in text):
            return stop(f'Set OPENAI_API_KEY to a key that may use "{model}" there.')
        # llama.cpp reports a model without vision as a 500, and OpenRouter as a 404.
        blind = _NO_VISION.search(text.replace(model, ""))
        if request.kind == "check" and request.frame is not None and code <= 500 and blind:
            return stop(f'"{model}" seems to take no images. Set llm.model to a vision model.')
        if code in (404, 410) or (code == 400 and _NO_MODEL.search(text)):
            cure = f'Check llm.model ("{model}"), and llm.base_url, which usually ends in /v1.'
            return stop(f"{cure} {shutdown_notice(model)}".rstrip())
        if code in (408, 409) or code >= 500:
            cure = "Run again when the server is well."
            return CallError(f"{said} {cure}", "unavailable", wait=wait, maybe_billed=billed)
        return stop(f'Check llm.model ("{model}") and the other llm settings.')

    def _explain_silence(self, error: openai.APIConnectionError) -> CallError:
        sent = type(error.__cause__).__name__ not in ("ConnectError", "ConnectTimeout")
        if sent and isinstance(error, openai.APITimeoutError):
            problem = f"{self._url} gave no answer in {self._settings.timeout_seconds:g} s."
            return CallError(f"{problem} Restart it, or raise llm.timeout_seconds.", "timeout", maybe_billed=True)
        problem = f"cannot reach {self._url}: {self._quote(str(error.__cause__ or error))}."
        return CallError(f"{problem} Start the server, or check llm.base_url.", "unavailable", maybe_billed=sent)

    def _drop_bounds(self, complaint: Complaint, body: Mapping[str, Any]) -> bool:
        """Stop sending a schema's bounds if the server complains of one. Our own validation still enforces them."""
        sent = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        if sent == without_bounds(sent) or not any(bound in complaint.message for bound in BOUNDS):
            return False
        self._refuses_bounds = True
        return True

    def _do_without(self, name: str | None, body: Mapping[str, Any]) -> bool:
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
        """A server's words on one printable line. OpenAI quotes both ends of a wrong key."""
        text = re.sub(r"(\bsk-|Bearer )[\w*.-]+", "[key]", self._without_key(text))
        return json.dumps(" ".join(text.split())[:300])


def _parameter_named(complaint: Complaint, body: Mapping[str, Any]) -> str | None:
    """The first parameter that the complaint names, if it was sent."""
    named = _PARAMETER.search(f"{complaint.param} {complaint.message}")
    name = re.sub(r"[. ]", "_", named[0].lower()).replace("json_schema", "response_format") if named else None
    return name if name in body else None


def _api_key(settings: LlmSettings) -> str:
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
