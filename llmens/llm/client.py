"""The client through which every request to a language model is cached, capped, retried and logged."""

import json
import logging
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from time import perf_counter, sleep
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from llmens.core.errors import UserError
from llmens.llm.budget import Budget, caps
from llmens.llm.cache import claim, forget, load, request_key, store, stored_replies
from llmens.llm.messages import (
    CHARACTERS_PER_TOKEN,
    Answer,
    Backend,
    Call,
    CallError,
    Reply,
    Request,
    json_object,
    outline,
    strict_schema,
    without_thoughts,
)
from llmens.llm.models import cannot_load, check_local_model, cost_usd, image_tokens, may_cut_prompts
from llmens.llm.settings import LlmSettings

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 4
"""How many times a model is asked before its invalid replies stop the run."""
BACK_OFF_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
"""The wait before each retry of a failed call."""
MAX_TIMEOUTS = 2
MAX_WAIT_SECONDS = 120.0
MAX_UNFINISHED = 8
"""This many empty or cut-off replies in a row stop the run."""

_LONGEST_REPLY_TOKENS = 32_768
"""The most tokens that a server is assumed to write if it ignores the token limit."""
_UNKNOWN_IMAGE_TOKENS = 3_000
"""What a frame is assumed to be billed as, where the model's rate is unknown. It errs on the high side."""
_LIMIT_FACTOR = 10
"""Unless the caller says otherwise, a generated reply may have this many times `llm.max_tokens`."""
_SMALLEST_CONTEXT_TOKENS = 1_000
"""No server is taken to cut a prompt that it counts as fewer tokens, or that has fewer than twice as many bytes."""
_FILLER, _LEAST_FILLER_TOKENS = " the", 100  # the word is one token
_CHECK_COLOUR, _CHECK_RGB = "blue", (0, 0, 255)

_ReplyType = TypeVar("_ReplyType", bound=BaseModel)
_Parsed = TypeVar("_Parsed")


class NoUsableReplyError(UserError):
    """The model answered every attempt, and no answer could be used."""


def generation_request(
    settings: LlmSettings,
    prompt: str,
    reply_type: type[BaseModel],
    attempt: int = 0,
    complaint: str = "",
    limit_factor: int = _LIMIT_FACTOR,
) -> Request:
    schema = strict_schema(reply_type)
    if settings.backend == "openai":  # the local model's decoding is constrained, and a complaint only distracts it
        prompt += f"\n\nReply with one JSON object of this form, and nothing else:\n{outline(schema)}"
        prompt += f"\n\nYour last reply could not be used: {complaint}" if complaint else ""
    return Request("generate", prompt, limit_factor * settings.max_tokens, schema, attempt=attempt)


class Llm:
    """A client for one model. The back end is loaded at the first request that has no stored reply."""

    def __init__(
        self,
        settings: LlmSettings,
        cache: Path,
        *,
        study: str,
        stage: str,
        device: str = "cpu",
        on_call: Callable[[Call], None] = lambda call: None,
        budget: Budget | None = None,
    ) -> None:
        self.settings = settings
        self.calls: list[Call] = []
        """One row of `llm_calls` for every attempt, failed and cached ones included."""
        self._on_call = on_call
        self._cache = cache
        self._where = {"study": study, "stage": stage, "model": settings.model_name}
        self._device = device
        self._budget = budget or Budget(settings, cache)
        self._backend: Backend | None = None
        self._connecting = threading.Lock()
        self._unfinished: dict[str, Answer] = {}
        """The latest unbroken run of empty or cut-off answers, by key."""
        self._counting = threading.Lock()
        self._bytes_that_fit = 0
        """The length of the longest text that the server has been seen to read whole."""

    def check(self, *, vision: bool = True) -> None:
        """Find a missing key, a wrong model or a model without vision, before any work depends on it."""
        caps(self.settings)
        if self.settings.backend == "local":
            if not any(stored_replies(self._cache, self.settings)):
                check_local_model(self.settings.model_name)
        elif vision:
            self._check_vision()
        else:
            self.ask(Request("check", "Say yes.", self.settings.max_tokens), lambda answer: (None, "ok"))

    def generate(
        self,
        prompt: str,
        reply_type: type[_ReplyType],
        check: Callable[[_ReplyType], None],
        limit_factor: int = _LIMIT_FACTOR,
        attempts: int = MAX_ATTEMPTS,
    ) -> _ReplyType:
        """Ask until a reply is a valid `reply_type` and passes `check`, which raises ValueError on a bad one.

        A reply may be `limit_factor` times as long as `llm.max_tokens`.
        """

        def parse(answer: Answer) -> tuple[_ReplyType | str, str]:
            if answer.ending == "refused":
                return "the model refused", "refused"
            try:
                reply = reply_type.model_validate_json(json.dumps(json_object(answer.text)))
                check(reply)
            except ValueError as error:
                if answer.ending == "cut_off":
                    # The complaint enters the key of the next request, so its wording must stay.
                    times = "ten" if limit_factor == 10 else limit_factor
                    return f"the reply was cut off at {times} times llm.max_tokens", "cut_off"
                return _complaint(error), "unreadable"
            return reply, "ok"

        complaint = ""
        for attempt in range(attempts):
            request = generation_request(self.settings, prompt, reply_type, attempt, complaint, limit_factor)
            reply = self.ask(request, parse)
            if not isinstance(reply, str):
                return reply
            complaint = reply
            logger.info("Reply %d of %s could not be used: %s", attempt + 1, self.settings.model_name, complaint)
        cure = self._give_up_on_unfinished(1) or "Reword the description, or choose a stronger llm.model."
        raise NoUsableReplyError(
            f'"{self.settings.model_name}" gave no usable reply in {attempts} attempts (the last: {complaint}). '
            f"{cure} Or give the study its own situations or rules file."
        )

    def ask(self, request: Request, parse: Callable[[Answer], tuple[_Parsed, str]]) -> _Parsed:
        """Get the stored or a new answer, and return it parsed. This is thread-safe.

        `parse` returns the parsed value and the status that is logged in `llm_calls`.
        """
        key = request_key(self.settings, request)
        reply, cached = load(self._cache, key), True
        if reply is None:
            with claim(self._cache, key):
                if (reply := load(self._cache, key)) is None:
                    reply, cached = self._call_with_retries(request, key), False
                    self._check_context(request, key, reply)
                    store(self._cache, key, reply)
        parsed, status = parse(reply.answer)
        self._record(key, status, reply, cached=cached, reply=reply.model_dump_json())
        with self._counting:
            if status != "ok" and _is_unfinished(reply.answer):
                self._unfinished[key] = reply.answer
            else:
                self._unfinished.clear()
        if cure := self._give_up_on_unfinished(MAX_UNFINISHED):
            model = self.settings.model_name
            raise UserError(f'"{model}" gave {MAX_UNFINISHED} empty or cut-off replies in a row. {cure}')
        return parsed

    def ask_all(self, requests: Sequence[Request], parse: Callable[[Answer], tuple[_Parsed, str]]) -> list[_Parsed]:
        """Ask up to `llm.concurrency` requests at once, and return the parsed answers in order.

        After an error no new call starts, but those in flight finish, since they are paid for. Ctrl-C does not wait
        for them, whereas a `ThreadPoolExecutor` would, at exit, for as long as a hung server takes.
        """
        if (threads := min(self.settings.calls_at_once, len(requests))) <= 1:
            return [self.ask(request, parse) for request in requests]
        failed = threading.Event()

        def ask(request: Request) -> Any:
            try:
                return None if failed.is_set() else self.ask(request, parse)
            except Exception:
                failed.set()
                raise

        with ThreadPool(threads) as pool:
            return pool.map(ask, requests, chunksize=1)

    def _give_up_on_unfinished(self, in_a_row: int) -> str | None:
        """If that many of the latest answers were empty or cut off, forget the empty ones and return the cure."""
        with self._counting:
            answers = dict(self._unfinished)
        if len(answers) < in_a_row:
            return None
        # A cut-off answer stays, so that the same settings stop again at no cost. Its cure changes the key.
        for key, answer in answers.items():
            if answer.ending == "stop":  # the server may be put right under the same name and address
                forget(self._cache, key)
        return self._cure_for_unfinished(list(answers.values())[-1])

    def _cure_for_unfinished(self, answer: Answer) -> str:
        if answer.padded:
            return "It writes whitespace until llm.max_tokens is used up. Choose another llm.model."
        server = "Check the server's own log. " if answer.ending == "stop" else ""
        thinking = "" if self.settings.reasoning_effort == "none" else "set `llm.reasoning_effort: none`, or "
        return (
            f"{server}Raise llm.max_tokens (now {self.settings.max_tokens:,}), which a model's thinking also uses up. "
            f"If it thinks at length, {thinking}set llm.model to an instruct model."
        )

    def _check_vision(self) -> None:
        """Some servers drop an image without a word, so the model has to say what it sees."""
        prompt = "What colour is this image? Answer with one word."
        request = Request("check", prompt, self.settings.max_tokens, frame=np.full((64, 64, 3), _CHECK_RGB, np.uint8))

        def parse(answer: Answer) -> tuple[Answer | None, str]:
            return (None, "ok") if _CHECK_COLOUR in answer.text.casefold() else (answer, "unreadable")

        if wrong := self.ask(request, parse):
            # The server may be put right under the same name and address, so this answer must not last.
            forget(self._cache, request_key(self.settings, request))
            if _is_unfinished(wrong):
                problem = f'"{self.settings.model_name}" gave an empty or cut-off reply to a question of one word.'
                raise UserError(f"{problem} {self._cure_for_unfinished(wrong)}")
            raise UserError(
                f'"{self.settings.model_name}" seems not to see images: asked for the colour of a {_CHECK_COLOUR} '
                f"square, it said {wrong.text.strip()[:100]!r}. Set llm.model to a vision model."
            )

    def _check_context(self, request: Request, key: str, reply: Reply) -> None:
        """Refuse a reply if the server's context could not hold it together with its prompt.

        Ollama then drops the start of the prompt, and only its count of tokens shows that. So the prompt is sent again
        with filler words in place of the reply. If nothing is dropped, the count grows by their number.
        """
        counted, size = reply.answer.prompt_tokens or 0, len(request.prompt.encode(errors="replace"))
        is_long = min(counted, size / 2) > _SMALLEST_CONTEXT_TOKENS
        filler = reply.answer.completion_tokens or 0
        if not is_long or size + len(_FILLER) * filler <= self._bytes_that_fit or not may_cut_prompts(self.settings):
            return
        filler = max(filler, _LEAST_FILLER_TOKENS)
        try:
            again = self._call_with_retries(
                replace(request, prompt=request.prompt + _FILLER * filler, max_tokens=1), key
            )
            self._record(key, "context_check", again)
            if again.answer.prompt_tokens and again.answer.prompt_tokens - counted < 0.75 * filler:
                enough = 2 ** math.ceil(math.log2(max(size / 2, counted) + request.max_tokens))
                raise UserError(
                    f'The context of "{self.settings.model_name}" at {self.settings.base_url} is too short: the server '
                    f"read only {again.prompt_tokens:,} tokens of a longer text. Its reply is neither used nor stored. "
                    f"Restart the server with a context of {enough:,} tokens, and run again. "
                    f"For Ollama, that is `OLLAMA_CONTEXT_LENGTH={enough} ollama serve`, or the app's setting."
                )
        except UserError:
            self._record(key, "discarded", reply)
            raise
        self._bytes_that_fit = size + len(_FILLER) * filler

    def _call_with_retries(self, request: Request, key: str) -> Reply:
        back_offs, timeouts = list(BACK_OFF_SECONDS), 0
        while True:
            try:
                return self._call(request, key)
            except CallError as failure:
                if failure.status == "unsupported":
                    continue
                timeouts += failure.status == "timeout"
                hopeless = failure.status == "error" or timeouts >= MAX_TIMEOUTS or not back_offs
                if hopeless or (failure.wait or 0) > MAX_WAIT_SECONDS:
                    raise UserError(f"{failure} Answers so far are kept.") from None
                back_off = back_offs.pop(0)
                wait = back_off if failure.wait is None else failure.wait
                logger.warning("Trying again in %.1f s: %s", wait, failure)
                sleep(wait)

    def _call(self, request: Request, key: str) -> Reply:
        backend = self._connect()
        request = replace(request, max_tokens=backend.token_limit(request))
        # The text is counted twice, in case it takes more tokens than usual.
        most_prompt_tokens = self._guess_prompt_tokens(request) + request.characters / CHARACTERS_PER_TOKEN
        within_limit, beyond_limit = (
            cost_usd(self.settings, most_prompt_tokens, limit, cache_writes=most_prompt_tokens) or 0.0
            for limit in (request.max_tokens, _LONGEST_REPLY_TOKENS)
        )
        with self._budget.charge(key, within_limit, beyond_limit) as charge:
            started = perf_counter()
            try:
                answer = backend.answer(request)
            except CallError as failure:
                charge.billed = failure.maybe_billed
                cost = None if failure.maybe_billed else 0.0
                self._record(key, failure.status, cost_usd=cost, seconds=perf_counter() - started)
                raise
            reply = self._reply(request, answer, perf_counter() - started)
            charge.cost_usd = reply.cost_usd or 0.0
        return reply

    def _reply(self, request: Request, answer: Answer, seconds: float) -> Reply:
        prompt_tokens = answer.prompt_tokens or self._guess_prompt_tokens(request)
        # Without the server's count, thinking cannot be seen, so the whole limit is taken to be used.
        written = max(request.max_tokens, round(len(answer.text) / CHARACTERS_PER_TOKEN))
        completion_tokens = answer.completion_tokens or written
        reported = None if self.settings.price else answer.cost_usd
        cached = answer.cache_write_tokens, answer.cache_read_tokens
        costs = [cost_usd(self.settings, prompt_tokens, completion_tokens, *cached), reported]
        return Reply(
            answer=answer,
            backend=self.settings.backend,
            kind=request.kind,
            prompt_characters=request.characters,
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
            cost_usd=max((cost for cost in costs if cost is not None), default=None),
            seconds=seconds,
        )

    def _guess_prompt_tokens(self, request: Request) -> int:
        known = image_tokens(self.settings)
        image = _UNKNOWN_IMAGE_TOKENS if known is None else known
        return round(request.characters / CHARACTERS_PER_TOKEN) + (0 if request.frame is None else image)

    def _connect(self) -> Backend:
        with self._connecting:
            if self._backend is None and self.settings.backend == "local":
                check_local_model(self.settings.model_name)
                try:
                    from llmens.llm.local import Local
                except (ImportError, RuntimeError) as error:  # such as a torchvision built for another torch
                    raise cannot_load(self.settings.model_name, error) from None
                self._backend = Local(self.settings, self._device)
            elif self._backend is None:
                from llmens.llm.server import Server

                self._backend = Server(self.settings)
            return self._backend

    def _record(self, key: str, status: str, answered: Reply | None = None, **known: object) -> None:
        spent = {"cached": False, "prompt_tokens": 0, "completion_tokens": 0, "cost_usd": 0.0, "seconds": 0.0}
        if answered:
            spent |= answered.model_dump(include={"prompt_tokens", "completion_tokens"})
            spent |= {} if known.get("cached") else answered.model_dump(include={"cost_usd", "seconds"})
        call = {**self._where, "status": status, **spent, "key": key, "reply": None, **known}
        self.calls.append(call)
        self._on_call(call)


def _is_unfinished(answer: Answer) -> bool:
    return answer.ending == "cut_off" or (answer.ending == "stop" and not without_thoughts(answer.text))


def _complaint(error: ValueError) -> str:
    """Describe the error without pydantic's links: they hold its version, and would enter the next request's key."""
    if not isinstance(error, ValidationError):
        return str(error)[:500]
    return "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:3])[:500]
