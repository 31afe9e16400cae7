"""Estimating the calls, tokens, money and time that generating situations and labelling frames will take."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from llmens.llm.cache import stored_replies
from llmens.llm.client import generation_request
from llmens.llm.messages import CHARACTERS_PER_TOKEN, Reply, Request
from llmens.llm.models import cost_usd, image_tokens
from llmens.llm.settings import LlmSettings
from llmens.situations.generate import situations_question
from llmens.situations.labeller import Situation
from llmens.situations.labellers.llm import label_request

_REPLIES_READ = 5_000
_ENV_NAME = "the game"
_UNKNOWN_SITUATIONS = [Situation(name="n" * 12, description="d" * 90)] * 3


class Usage(NamedTuple):
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None
    """It is None where the price is unknown."""
    seconds: float


class _Call(NamedTuple):
    prompt_tokens: float
    completion_tokens: float
    seconds: float


# What a call takes besides the text of its prompt, until this model has been measured.
_ASSUMED = {
    ("openai", "generate"): _Call(0, 120, 4.0),
    ("openai", "label"): _Call(256, 28, 2.0),
    ("local", "generate"): _Call(0, 100, 10.0),
    ("local", "label"): _Call(50, 1, 1.0),
}


def estimate_usage(
    settings: LlmSettings,
    cache: Path,
    description: str,
    situations: Sequence[Situation] | None,
    *,
    generations: int,
    labels: int,
) -> Usage:
    """Estimate the usage of that many new requests. `situations` is None until they have been generated."""
    replies = list(islice(stored_replies(cache, settings), _REPLIES_READ))
    proposing = generation_request(settings, *situations_question(settings, _ENV_NAME, description))
    labelling = label_request(settings, _ENV_NAME, description, situations or _UNKNOWN_SITUATIONS)
    generation, label = _mean_call(settings, proposing, replies), _mean_call(settings, labelling, replies)
    prompt_tokens = generations * generation.prompt_tokens + labels * label.prompt_tokens
    completion_tokens = generations * generation.completion_tokens + labels * label.completion_tokens
    return Usage(
        calls=generations + labels,
        prompt_tokens=round(prompt_tokens),
        completion_tokens=round(completion_tokens),
        cost_usd=cost_usd(settings, prompt_tokens, completion_tokens),
        seconds=generations * generation.seconds + labels * label.seconds / settings.calls_at_once,
    )


def _mean_call(settings: LlmSettings, request: Request, replies: Sequence[Reply]) -> _Call:
    text_tokens = request.characters / CHARACTERS_PER_TOKEN
    if alike := [reply for reply in replies if reply.kind == request.kind]:
        completion_tokens = fmean(reply.completion_tokens for reply in alike)
        prompt_tokens = max(0.0, text_tokens + fmean(map(_tokens_besides_text, alike)))
        return _Call(prompt_tokens, completion_tokens, fmean(reply.seconds for reply in alike))
    assumed = _ASSUMED[settings.backend, request.kind]
    besides_text = assumed.prompt_tokens
    if request.kind == "label":
        if checks := [_tokens_besides_text(reply) for reply in replies if reply.kind == "check"]:
            besides_text = max(checks)  # the preflight has shown what an image counts as
        elif (known := image_tokens(settings)) is not None:
            besides_text = known
    # The preflight's answer is one word, so the rest of its tokens are thinking.
    thinking = max((reply.completion_tokens - 1 for reply in replies if reply.kind == "check"), default=0)
    return _Call(text_tokens + besides_text, assumed.completion_tokens + thinking, assumed.seconds)


def _tokens_besides_text(reply: Reply) -> float:
    return reply.prompt_tokens - reply.prompt_characters / CHARACTERS_PER_TOKEN
