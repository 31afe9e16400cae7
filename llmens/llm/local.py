"""The local back end. A small model cannot follow a format, so we write the JSON and the model fills in each value."""

import copy
import json
import logging
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import islice
from string import ascii_uppercase
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache

from llmens.core.errors import UserError
from llmens.core.files import digest
from llmens.core.telemetry import hub_telemetry_off
from llmens.envs.state import Frame
from llmens.llm.messages import Answer, Request, Schema
from llmens.llm.models import cannot_load
from llmens.llm.settings import LlmSettings

logger = logging.getLogger(__name__)

_SMOLVLM = ("idefics3", "smolvlm")
_FLOAT32_BYTES = 4

MAX_ITEMS = 4
MAX_STRING_TOKENS = 36
MAX_NUMBER_TOKENS = 8

_REDRAWS = 4
_CANDIDATES = 40
_LEAST_RELATIVE_PROBABILITY = 0.3  # a small model's unlikely tokens are nonsense
_SENTENCE_END = re.compile(r"[a-z]{3}\.$")  # not the stop in "Ms." or in "0.5"
_NUMBER = r"-?[0-9]+(\.[0-9]+)?"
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
        generation = self._model.start_reply(request.prompt)
        rng = np.random.default_rng(int(digest([request.prompt, request.attempt]), 16))
        made = ConstrainedDecoder(generation, self._settings.temperature, rng).fill(schema)
        written = generation.tokens - generation.prompt_tokens
        return Answer(text=json.dumps(made), prompt_tokens=generation.prompt_tokens, completion_tokens=written)

    def _score_options(self, request: Request, frame: Frame) -> Answer:
        """Score each option's letter in one forward pass, so that a label does not depend on the temperature.

        A bias towards one option is left uncorrected. Correcting it spreads the labels without making them right, and
        so hides a bad model from the audit.
        """
        generation = self._model.start_frame_reply(
            request.prompt, frame, self._settings.local_image_size, _QUESTION, opening=" Answer:"
        )
        letters = ascii_uppercase[: request.options]
        tokens = [self._model.encode(f" {letter}")[-1] for letter in letters]
        logprobs = generation.next_logprobs()[tokens].tolist()
        reason = ""
        if self._settings.local_reasons:
            generation.add([tokens[int(np.argmax(logprobs))], *self._model.encode(". Reason: the picture shows")])
            reason = "The picture shows " + ConstrainedDecoder(generation, 0.0, np.random.default_rng(0)).sentence()
        return Answer(
            text=reason,
            prompt_tokens=generation.prompt_tokens,
            completion_tokens=max(1, generation.tokens - generation.prompt_tokens),
            logprobs=list(zip(letters, logprobs, strict=True)),
        )


class ConstrainedDecoder:
    """Generate a value of a JSON schema. The decoder writes the keys and punctuation, and the model the values."""

    def __init__(self, generation: "Generation", temperature: float, rng: np.random.Generator) -> None:
        self._generation = generation
        self._temperature = temperature
        self._rng = rng
        self._strings: list[set[str]] = []
        self._unwritten = ""

    def fill(self, schema: Schema, before: str = "") -> Any:
        """Generate a value of the schema. `before` is the JSON that leads up to it, which is not yet written."""
        if values := schema.get("enum"):
            self._unwritten += before
            return values[self._choose([f" {json.dumps(value)}" for value in values])]
        if schema["type"] == "object":
            return self._object(schema, before)
        if schema["type"] == "array":
            return self._array(schema, before)
        if schema["type"] == "string":
            self._unwritten += f'{before} "'
            return self._new_string()
        self._unwritten += before
        return self._number()

    def sentence(self) -> str:
        """Generate free text, up to a full stop or a closing quotation mark."""
        ids: list[int] = []
        for _ in range(MAX_STRING_TOKENS):
            token = self._sample(lambda piece: bool(ids) or piece.strip()[:1].isalnum())
            piece = self._decode([token])
            if '"' in piece or "\n" in piece or token in self._generation.model.tokenizer.all_special_ids:
                break
            ids.append(token)
            self._generation.add([token])
            if _SENTENCE_END.search(self._decode(ids)):
                break
        return (self._decode(ids) + ("." if piece.startswith('."') else "")).strip()

    def _object(self, schema: Schema, before: str) -> dict[str, Any]:
        made = {
            name: self.fill(field, (", " if index else f"{before} {{") + f"{json.dumps(name)}:")
            for index, (name, field) in enumerate(schema["properties"].items())
        }
        self._unwritten += "}"
        return made

    def _array(self, schema: Schema, before: str) -> list[Any]:
        least = max(1, schema.get("minItems", 1))
        most = max(least, min(schema.get("maxItems", MAX_ITEMS), MAX_ITEMS))
        self._unwritten += f"{before} ["
        items: list[Any] = []
        while len(items) < least or (len(items) < most and self._choose([" ]", ","])):
            items.append(self.fill(schema["items"], "," if 0 < len(items) < least else ""))
        if len(items) == most:
            self._unwritten += " ]"
        return items

    def _new_string(self) -> str:
        """Generate a string. A small model tends to repeat itself, so a near repeat is drawn again."""
        self._flush()
        mark = self._generation.mark()
        for redraw in range(_REDRAWS + 1):
            if redraw:
                self._generation.rewind(mark)
            text = self.sentence()
            words = set(re.findall(r"[^\W\d]+", text.casefold()))
            if words and all(len(words & said) < 0.8 * len(words | said) for said in self._strings):
                break
        self._strings.append(words)
        self._unwritten += '"'
        return text

    def _number(self) -> float:
        self._flush()
        text = ""
        for _ in range(MAX_NUMBER_TOKENS):
            complete = re.fullmatch(_NUMBER, text.strip())

            def continues(piece: str, text: str = text) -> bool:
                return bool(piece and re.fullmatch(f" ?{_NUMBER}", f"{text}{piece}0"))

            token = self._sample((lambda _: True) if complete else continues)
            if not continues(piece := self._decode([token])):
                break
            text += piece
            self._generation.add([token])
        return float(text)

    def _choose(self, options: Sequence[str]) -> int:
        """Write one of the options, letting the model pick wherever their tokens part."""
        left = {index: self._generation.model.encode(self._unwritten + option) for index, option in enumerate(options)}
        self._unwritten = ""
        while len(left) > 1:
            heads = sorted({ids[0] for ids in left.values() if ids})
            if not heads:
                break
            token = heads[0] if len(heads) == 1 else self._draw(heads)
            self._generation.add([token])
            left = {index: ids[1:] for index, ids in left.items() if ids[:1] == [token]}
        index, rest = next(iter(left.items()))
        self._generation.add(rest)
        return index

    def _sample(self, allowed: Callable[[str], bool]) -> int:
        ranked = self._generation.next_logprobs().argsort(descending=True).tolist()
        return self._draw(list(islice((token for token in ranked if allowed(self._decode([token]))), _CANDIDATES)))

    def _draw(self, tokens: list[int]) -> int:
        logprobs = self._generation.next_logprobs()[tokens].double().numpy()
        odds = np.exp((logprobs - logprobs.max()) / max(self._temperature, 1e-6))
        odds[odds < _LEAST_RELATIVE_PROBABILITY] = 0
        return tokens[self._rng.choice(len(tokens), p=odds / odds.sum())]

    def _flush(self) -> None:
        """Give the model the pending JSON in one piece, so that punctuation is tokenised in runs, as in training."""
        self._generation.add(self._generation.model.encode(self._unwritten))
        self._unwritten = ""

    def _decode(self, ids: list[int]) -> str:
        return str(self._generation.model.tokenizer.decode(ids))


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
        self._is_smolvlm = self._network.config.model_type in _SMOLVLM
        self._read_prefix = lru_cache(maxsize=2)(self._read_prefix_afresh)
        self.tokenizer = self._processor.tokenizer

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def start_reply(self, prompt: str) -> "Generation":
        """Start a reply to a prompt that has no image."""
        ids = self.encode(self._chat([self._text(prompt)]))
        if hasattr(self._network.base_model, "rope_deltas"):  # Qwen would shift this text by its last image's offset
            self._network.base_model.rope_deltas = None
        return Generation(self, self._read_prefix(tuple(ids[:-1])), ids[-1:])

    def start_frame_reply(self, before: str, frame: Frame, size: int, after: str, opening: str) -> "Generation":
        """Start a reply about a frame, with the words `opening`. SmolVLM reads the text `before` it only once."""
        chat = self._chat([self._text(before), {"type": "image"}, self._text(after)]) + opening
        options = self._whole_frame(size) if self._is_smolvlm else {}
        inputs = self._processor(text=[chat], images=[[Image.fromarray(frame)]], return_tensors="pt", **options)
        ids = inputs["input_ids"][0].tolist()
        if not self._is_smolvlm:  # other families number an image's positions in ways of their own
            del inputs["input_ids"], inputs["attention_mask"]
            return Generation(self, self._read_prefix(()), ids, dict(inputs))
        start = ids.index(self._network.config.image_token_id)
        prefix = self._read_prefix(tuple(ids[:start]))
        return Generation(self, prefix, ids[start:], {"pixel_values": inputs["pixel_values"]})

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

    def _read_prefix_afresh(self, ids: tuple[int, ...]) -> DynamicCache:
        kv_cache = DynamicCache(config=self._network.config)
        if ids:
            self.read(kv_cache, list(ids), {})
        return kv_cache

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

    def __init__(
        self, model: LocalModel, prefix: DynamicCache, waiting: list[int], image: dict[str, Any] | None = None
    ) -> None:
        self.model = model
        self._kv_cache = copy.deepcopy(prefix)
        self._waiting = waiting
        self._image = image or {}
        self._next = torch.empty(0)
        self.prompt_tokens = self.tokens

    @property
    def tokens(self) -> int:
        return int(self._kv_cache.get_seq_length()) + len(self._waiting)

    def add(self, ids: list[int]) -> None:
        self._waiting = self._waiting + ids

    def next_logprobs(self) -> torch.Tensor:
        if self._waiting:
            self._next = self.model.read(self._kv_cache, self._waiting, self._image)
            self._waiting, self._image = [], {}
        return self._next

    def mark(self) -> tuple[int, torch.Tensor]:
        return self.tokens, self.next_logprobs()

    def rewind(self, mark: tuple[int, torch.Tensor]) -> None:
        tokens, self._next = mark
        self._waiting = []
        self._kv_cache.crop(tokens - self.tokens)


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
