"""The local back end: a Hugging Face vision model in this process, whose replies llguidance holds to their schema."""

import logging
import threading
from functools import cache, cached_property
from string import ascii_uppercase
from typing import Any

import llguidance.hf
import numpy as np
import psutil
import torch
from llguidance import LLMatcher, LLTokenizer
from PIL import Image
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache

from llmens.core.errors import UserError
from llmens.core.files import digest
from llmens.core.telemetry import hub_telemetry_off
from llmens.envs.state import Frame
from llmens.llm.messages import Answer, Request, Schema, map_schema
from llmens.llm.models import cannot_load
from llmens.llm.settings import LlmSettings

logger = logging.getLogger(__name__)

_SMOLVLM = ("idefics3", "smolvlm")
_FLOAT32_BYTES = 4
_MAX_ITEMS = 4
_MAX_CHARACTERS = 200
_LEAST_RELATIVE_PROBABILITY = 0.3  # a small model's unlikely tokens are nonsense
_SPACING: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_pattern": " ?"}
_REASON = LLMatcher.grammar_from_regex(rf'[^."\n]{{1,{_MAX_CHARACTERS}}}\.')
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
            generation = self._model.start_reply(request.prompt)
            rng = np.random.default_rng(int(digest([request.prompt, request.attempt]), 16))
            grammar = LLMatcher.grammar_from_json_schema(map_schema(request.schema, _kept_short), _SPACING)
            return generation.write(grammar, request.max_tokens, self._settings.temperature, rng)

    def _score_options(self, request: Request, frame: Frame) -> Answer:
        """Score each option's letter in one forward pass, so that a label does not depend on the temperature.

        A bias towards one option is left uncorrected. Correcting it spreads the labels without making them right, and
        so hides a bad model from the audit.
        """
        generation = self._model.start_frame_reply(request.prompt, frame, self._settings.local_image_size)
        letters = ascii_uppercase[: request.options]
        tokens = [self._model.encode(f" {letter}")[-1] for letter in letters]
        logprobs = generation.next_logprobs()[tokens].tolist()
        reason, written = "", 1
        if self._settings.local_reasons:
            generation.add([tokens[int(np.argmax(logprobs))], *self._model.encode(". Reason: the picture shows")])
            shown = generation.write(_REASON, request.max_tokens, 0.0, np.random.default_rng(0))
            reason, written = f"The picture shows {shown.text.strip()}", 1 + (shown.completion_tokens or 0)
        return Answer(
            text=reason,
            prompt_tokens=generation.prompt_tokens,
            completion_tokens=written,
            logprobs=list(zip(letters, logprobs, strict=True)),
        )


def _kept_short(node: Schema) -> Schema:
    """Bound a string or a list, which a small model may never end."""
    if node.get("type") == "array":
        return node | {"maxItems": max(node.get("minItems", 0), min(node.get("maxItems", _MAX_ITEMS), _MAX_ITEMS))}
    return node | {"minLength": 1, "maxLength": _MAX_CHARACTERS} if node == {"type": "string"} else node


class LocalModel:
    """A Hugging Face vision-language model with its processor. `load_model` loads each once in a process."""

    def __init__(self, name: str, device: str) -> None:
        logger.info("Loading %s on %s", name, device)
        try:
            self._processor = _from_disk_first(AutoProcessor, name)
            self._network = _from_disk_first(AutoModelForImageTextToText, name, use_safetensors=True)
        except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
            raise cannot_load(name, error) from None
        if device == "cpu" and _FLOAT32_BYTES * self._network.num_parameters() < psutil.virtual_memory().total / 2:
            _widen(self._network)
        self._network.to(device).eval()
        self._name = name
        self.tokenizer = self._processor.tokenizer

    @cached_property
    def vocabulary(self) -> LLTokenizer:
        """The tokenizer in llguidance's form, which takes about a second to build."""
        try:
            return llguidance.hf.from_tokenizer(self.tokenizer)
        except ValueError as error:
            raise UserError(
                f'llm.model: the tokenizer of "{self._name}" cannot be held to a schema ({error}). '
                "Choose a model that has a tokenizer.json, or serve this one and set `backend: openai`."
            ) from None

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def start_reply(self, prompt: str) -> "Generation":
        """Start a reply to a prompt that has no image."""
        if hasattr(self._network.base_model, "rope_deltas"):  # Qwen would shift this text by its last image's offset
            self._network.base_model.rope_deltas = None
        return Generation(self, self.encode(self._chat([self._text(prompt)])), {})

    def start_frame_reply(self, prompt: str, frame: Frame, size: int) -> "Generation":
        """Start the answer to `_QUESTION`, which follows the prompt and the frame."""
        chat = self._chat([self._text(prompt), {"type": "image"}, self._text(_QUESTION)]) + " Answer:"
        options = self._whole_frame(size) if self._network.config.model_type in _SMOLVLM else {}
        inputs = self._processor(text=[chat], images=[[Image.fromarray(frame)]], return_tensors="pt", **options)
        del inputs["attention_mask"]
        return Generation(self, inputs.pop("input_ids")[0].tolist(), dict(inputs))

    def empty_cache(self) -> DynamicCache:
        return DynamicCache(config=self._network.config)

    @torch.inference_mode()
    def read(self, kv_cache: DynamicCache, ids: list[int], image: dict[str, Any]) -> torch.Tensor:
        """Add `ids` to `kv_cache`, and give the log-probabilities of the next token."""
        limit = getattr(self._network.config.get_text_config(), "max_position_embeddings", None)
        if limit and kv_cache.get_seq_length() + len(ids) > limit:
            raise UserError(
                f'"{self._name}" reads at most {limit:,} tokens. Shorten the description or the situations.'
            )
        given = {"input_ids": torch.tensor([ids]), **image}
        inputs = {name: value.to(self._network.device) for name, value in given.items()}
        logits: torch.Tensor = self._network(**inputs, cache=kv_cache, use_cache=True, logits_to_keep=1).logits
        return logits[0, -1].float().log_softmax(-1).cpu()

    def _whole_frame(self, size: int) -> dict[str, Any]:
        """Return the processor's options for one square image. By default SmolVLM enlarges it and cuts it into 17."""
        config = self._network.config
        pixels_per_token = config.vision_config.patch_size * config.scale_factor
        tokens_per_side = min(size, config.vision_config.image_size) // pixels_per_token
        self._processor.image_seq_len = tokens_per_side**2  # it ignores this when it is given as an option
        edge = {"longest_edge": tokens_per_side * pixels_per_token}
        return {"do_image_splitting": False, "size": edge, "max_image_size": edge}

    def _chat(self, parts: list[dict[str, str]]) -> str:
        messages = [{"role": "user", "content": parts}]
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def _text(self, text: str) -> dict[str, str]:
        """Wrap text for the chat template, breaking up special tokens such as `<image>` so that they stay text."""
        for special in self.tokenizer.added_tokens_encoder:
            text = text.replace(special, f"{special[0]} {special[1:]}") if special.startswith("<") else text
        return {"type": "text", "text": text}


load_model = cache(LocalModel)


class Generation:
    """A reply being generated. Added tokens wait until a prediction is needed, and are then read in one pass."""

    def __init__(self, model: LocalModel, prompt: list[int], image: dict[str, Any]) -> None:
        self.model = model
        self.prompt_tokens = len(prompt)
        self._kv_cache = model.empty_cache()
        self._waiting, self._image = prompt, image
        self._next = torch.empty(0)

    def add(self, ids: list[int]) -> None:
        self._waiting = self._waiting + ids

    def next_logprobs(self) -> torch.Tensor:
        if self._waiting:
            self._next = self.model.read(self._kv_cache, self._waiting, self._image)
            self._waiting, self._image = [], {}
        return self._next

    def write(self, grammar: str, limit: int, temperature: float, rng: np.random.Generator) -> Answer:
        """Sample text of an llguidance grammar, until it is complete or has `limit` tokens."""
        matcher = LLMatcher(self.model.vocabulary, grammar, log_level=0)
        written: list[int] = []
        while not matcher.is_stopped() and len(written) < limit:
            tokens = matcher.compute_ff_tokens() or [self._sample(matcher, temperature, rng)]
            matcher.consume_tokens(tokens)
            self.add(tokens)
            written += tokens
        if matcher.is_error():
            raise UserError(f"llm.model cannot write this reply ({matcher.get_error()[:300]}). Choose another model.")
        return Answer(
            text=self.model.vocabulary.decode_str(written),
            ending="stop" if matcher.is_stopped() else "cut_off",
            prompt_tokens=self.prompt_tokens,
            completion_tokens=len(written),
        )

    def _sample(self, matcher: LLMatcher, temperature: float, rng: np.random.Generator) -> int:
        logprobs = self.next_logprobs().double().numpy()
        allowed = np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logprobs)])
        odds = np.exp((logprobs[allowed] - logprobs[allowed].max()) / max(temperature, 1e-6))
        odds[odds < _LEAST_RELATIVE_PROBABILITY] = 0
        return int(rng.choice(allowed, p=odds / odds.sum()))


def _widen(network: torch.nn.Module) -> None:
    """Convert to float32, since most CPUs are far slower in half precision.

    The weights are first copied off their memory-mapped file, which would otherwise stay resident beside the wide ones.
    """
    for parameter in network.parameters():
        parameter.data = parameter.data.clone()
    network.float()


@hub_telemetry_off()
def _from_disk_first(loader: Any, name: str, **options: Any) -> Any:
    """Prefer the downloaded copy, which needs no network and is not swapped for a newer one between two runs."""
    try:
        return loader.from_pretrained(name, trust_remote_code=False, local_files_only=True, **options)
    except (OSError, ValueError):
        return loader.from_pretrained(name, trust_remote_code=False, **options)
