"""The paper's labeller: a vision model looks at every frame that needs a label."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Self

import numpy as np

from llmens.core.errors import UserError
from llmens.envs.state import Snapshot, frame_hash
from llmens.llm.client import Llm
from llmens.llm.messages import Answer, Request, json_object, without_thoughts
from llmens.llm.settings import LlmSettings
from llmens.rules.situation import Situation
from llmens.situations.labeller import Label, Status
from llmens.situations.labellers.base import FittableLabeller, FittedLabeller, LabellerContext

MAX_REASON_CHARACTERS = 500

_SERVER_PROMPT = """\
The image is one frame of {env_name}.

About {env_name}:
{description}

The situations of this game:
{options}

Which situation does the frame show? Reply with one JSON object and nothing else. Its key "situation" holds the name \
of the situation, exactly as above, and its key "reason" one short sentence on what you see."""

_LOCAL_PROMPT = """\
About the game {env_name}: {description}

The situations of this game:
{options}
"""


def label_request(settings: LlmSettings, env_name: str, description: str, situations: Sequence[Situation]) -> Request:
    """Build the request that every frame shares, without the frame."""
    local = settings.backend == "local"
    marks = [f"{letter}." if local else "-" for letter in ascii_uppercase]
    options = "\n".join(
        f"{mark} {situation.name}: {situation.description}".removesuffix(": ")
        for mark, situation in zip(marks, situations, strict=False)
    )
    template = _LOCAL_PROMPT if local else _SERVER_PROMPT
    prompt = template.format(env_name=env_name, description=description.strip(), options=options)
    if local:
        return Request("label", prompt, settings.max_tokens, options=len(situations))
    fields = {"situation": {"type": "string", "enum": [each.name for each in situations]}, "reason": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return Request("label", prompt, settings.max_tokens, schema)


class LlmLabeller(FittableLabeller):
    needs = ("frames", "llm")
    looks_at = "frame"

    def __init__(self, llm: Llm, env_name: str, description: str, situations: list[Situation]) -> None:
        self.situations = situations
        self._llm = llm
        self._request = label_request(llm.settings, env_name, description, situations)

    @classmethod
    def fit(cls, name: str, context: LabellerContext) -> FittedLabeller:
        situations, source = context.defined("llm")
        labeller = cls.for_study(context, situations)
        return FittedLabeller(labeller, f"situations {source}, labelled by {labeller._llm.settings.model_name}")

    @classmethod
    def for_study(cls, context: LabellerContext, situations: list[Situation]) -> Self:
        assert context.llm
        return cls(context.llm, context.env.name, context.description, situations)

    def label(self, snapshots: Sequence[Snapshot]) -> list[Label]:
        frames = [snapshot.frame for snapshot in snapshots]  # a live environment renders in its own thread only
        keys = [(frame_hash(frame), frame.shape) for frame in frames]
        requests = {key: replace(self._request, frame=frame) for key, frame in zip(keys, frames, strict=True)}
        labels = dict(zip(requests, self._llm.ask_all(list(requests.values()), self._parse), strict=True))
        return [labels[key] for key in keys]

    def save(self, path: Path) -> None:
        """Write nothing: a stored file must not decide where a key is sent, or what is paid for."""

    @classmethod
    def load(cls, path: Path) -> Self:
        raise UserError("the labeller `llm` has no file: it asks a model as it plays. Give the `llm` settings.")

    def _parse(self, answer: Answer) -> tuple[Label, str]:
        label = read_scores(answer) if self._request.options else read_label(answer, self.situations)
        return label, label.status


def read_scores(answer: Answer) -> Label:
    """Take the local model's likeliest option as the label."""
    scores = np.array([logprob for _, logprob in answer.logprobs])
    odds = np.exp(scores - scores.max())
    return Label(int(odds.argmax()), float(odds.max() / odds.sum()), answer.text or None)


def read_label(answer: Answer, situations: Sequence[Situation]) -> Label:
    """Read a server's label. A situation counts only if it is named as the answer, never by a word in the reason."""
    said = without_thoughts(answer.text)
    try:
        fields = {key.casefold(): value for key, value in json_object(said).items()}
        name, reason = fields.get("situation"), fields.get("reason")
    except ValueError:
        name, reason = _loose_fields(said) if answer.ending == "stop" else (None, None)
    index = _named(name, situations) if isinstance(name, str) and answer.ending != "refused" else None
    if index is None:
        status: Status = "unreadable" if answer.ending == "stop" else answer.ending
        return Label(None, reason=said[:MAX_REASON_CHARACTERS] or None, status=status)
    reason = reason.encode(errors="replace").decode()[:MAX_REASON_CHARACTERS] if isinstance(reason, str) else None
    return Label(index, _confidence(answer), reason)


def _loose_fields(text: str) -> tuple[str, str | None]:
    """Read `situation: x. reason: y` or a bare name, which a small model writes if the server ignores the schema."""
    name, *reason = re.split(r"""\breason["'*]*\s*:""", text, maxsplit=1, flags=re.IGNORECASE)
    name = re.sub(r"""^\W*situation["'*]*\s*:""", "", name, flags=re.IGNORECASE)
    return name, reason[0].strip(' \n"*}') if reason else None


def _named(name: str, situations: Sequence[Situation]) -> int | None:
    for tidy in (str.strip, lambda text: " ".join(text.replace("_", " ").casefold().split()).strip(" .,;*`'\"{}")):
        matches = [index for index, situation in enumerate(situations) if tidy(situation.name) == tidy(name)]
        if len(matches) == 1:
            return matches[0]
    return None


def _confidence(answer: Answer) -> float | None:
    """Return the probability of the tokens that spell the situation's name, where the server gives it."""
    written = "".join(token for token, _ in answer.logprobs)
    names = list(re.finditer(r'"situation"\s*:\s*"([^"]+)"', written))
    if not names:
        return None
    start, end = names[-1].span(1)
    total, position = 0.0, 0
    for token, logprob in answer.logprobs:
        if position < end and position + len(token) > start:
            total += logprob
        position += len(token)
    return math.exp(min(total, 0.0))
