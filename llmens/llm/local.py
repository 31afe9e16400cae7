"""The embedded back end. A small model cannot follow a format, so the model is never asked to."""

import json
import threading
from string import ascii_uppercase

import numpy as np

from llmens.core.files import digest
from llmens.envs.state import Frame
from llmens.llm.constrained_decoding import ConstrainedDecoder
from llmens.llm.local_model import load_model
from llmens.llm.messages import Answer, Request, Schema
from llmens.llm.settings import LlmSettings

_QUESTION = "Which situation does this picture of the game show? Answer with the letter."

_one_at_a_time = threading.Lock()


class Local:
    def __init__(self, settings: LlmSettings, device: str) -> None:
        self._settings = settings
        with _one_at_a_time:
            self._model = load_model(settings.model_name, device)

    def token_limit(self, request: Request) -> int:
        return request.max_tokens

    def answer(self, request: Request) -> Answer:
        with _one_at_a_time:
            if request.frame is not None:
                return self._score_options(request, request.frame)
            assert request.schema is not None
            return self._fill_in(request, request.schema)

    def _fill_in(self, request: Request, schema: Schema) -> Answer:
        staging_dir = self._model.open(request.prompt)
        rng = np.random.default_rng(int(digest([request.prompt, request.attempt]), 16))
        made = ConstrainedDecoder(staging_dir, self._settings.temperature, rng).fill(schema)
        written = staging_dir.tokens - staging_dir.prompt_tokens
        return Answer(text=json.dumps(made), prompt_tokens=staging_dir.prompt_tokens, completion_tokens=written)

    def _score_options(self, request: Request, frame: Frame) -> Answer:
        staging_dir = self._model.observe(
            request.prompt, frame, self._settings.local_image_size, _QUESTION, opening=" Answer:"
        )
        letters = ascii_uppercase[: request.options]
        tokens = [self._model.encode(f" {letter}")[-1] for letter in letters]
        logprobs = staging_dir.next_logprobs()[tokens].tolist()
        reason = ""
        if self._settings.local_reasons:
            staging_dir.add([tokens[int(np.argmax(logprobs))], *self._model.encode(". Reason: the picture shows")])
            reason = "The picture shows " + ConstrainedDecoder(staging_dir, 0.0, np.random.default_rng(0)).sentence()
        return Answer(
            text=reason,
            prompt_tokens=staging_dir.prompt_tokens,
            completion_tokens=max(1, staging_dir.tokens - staging_dir.prompt_tokens),
            logprobs=list(zip(letters, logprobs, strict=True)),
        )
