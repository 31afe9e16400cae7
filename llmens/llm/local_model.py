"""A Hugging Face vision model in this process, and a reply that it reads and writes token by token."""

import copy
import logging
from functools import cache, lru_cache
from typing import Any

import psutil
import torch
from PIL import Image
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache

from llmens.core.errors import UserError
from llmens.core.telemetry import hub_telemetry_off
from llmens.envs.state import Frame
from llmens.llm.models import cannot_load, check_local_model

logger = logging.getLogger(__name__)

_SMOLVLM = ("idefics3", "smolvlm")
_FLOAT32_BYTES = 4


@cache
def load_model(name: str, device: str) -> "LocalModel":
    return LocalModel(name, device)


class LocalModel:
    def __init__(self, name: str, device: str) -> None:
        check_local_model(name)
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

    def open(self, prompt: str) -> "Generation":
        """Start a reply to a prompt that has no image."""
        ids = self.encode(self._chat([self._text(prompt)]))
        if hasattr(self._network.base_model, "rope_deltas"):  # Qwen would shift this text by its last image's offset
            self._network.base_model.rope_deltas = None
        return Generation(self, self._read_prefix(tuple(ids[:-1])), ids[-1:])

    def observe(self, before: str, frame: Frame, size: int, after: str, opening: str) -> "Generation":
        """Start a reply about a frame. The text `before` the frame is processed once for all frames."""
        chat = self._chat([self._text(before), {"type": "image"}, self._text(after)]) + opening
        options = self._whole_frame(size) if self._is_smolvlm else {}
        inputs = self._processor(text=[chat], images=[[Image.fromarray(frame)]], return_tensors="pt", **options)
        ids = inputs["input_ids"][0].tolist()
        if not self._is_smolvlm:  # other families number an image's positions in ways of their own
            del inputs["input_ids"], inputs["attention_mask"]
            return Generation(self, self._read_prefix(()), ids, dict(inputs))
        start = ids.index(self._network.config.image_token_id)
        return Generation(
            self, self._read_prefix(tuple(ids[:start])), ids[start:], {"pixel_values": inputs["pixel_values"]}
        )

    @torch.inference_mode()
    def read(self, memory: DynamicCache, ids: list[int], image: dict[str, Any]) -> torch.Tensor:
        """Add `ids` to `memory`, and give the log-probabilities of the next token."""
        limit = getattr(self._network.config.get_text_config(), "max_position_embeddings", None)
        if limit and memory.get_seq_length() + len(ids) > limit:
            raise UserError(
                f'"{self._name}" reads at most {limit:,} tokens. Shorten the description or the situations.'
            )
        inputs = {
            name: value.to(self._network.device) for name, value in {"input_ids": torch.tensor([ids]), **image}.items()
        }
        logits: torch.Tensor = self._network(**inputs, cache=memory, use_cache=True, logits_to_keep=1).logits
        return logits[0, -1].float().log_softmax(-1).cpu()

    def _read_prefix_afresh(self, ids: tuple[int, ...]) -> DynamicCache:
        memory = DynamicCache(config=self._network.config)
        if ids:
            self.read(memory, list(ids), {})
        return memory

    def _whole_frame(self, size: int) -> dict[str, Any]:
        """Return the processor's options for one square image. By default SmolVLM enlarges it and cuts it into 17."""
        config = self._network.config
        pixels_per_token = config.vision_config.patch_size * config.scale_factor
        tokens_a_side = min(size, config.vision_config.image_size) // pixels_per_token
        self._processor.image_seq_len = tokens_a_side**2  # it ignores this when it is given as an option
        edge = {"longest_edge": tokens_a_side * pixels_per_token}
        return {"do_image_splitting": False, "size": edge, "max_image_size": edge}

    def _chat(self, parts: list[dict[str, str]]) -> str:
        messages = [{"role": "user", "content": parts}]
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def _text(self, text: str) -> dict[str, str]:
        """Wrap text for the chat template, breaking up special tokens such as `<image>` so that they stay text."""
        for special in self.tokenizer.added_tokens_encoder:
            text = text.replace(special, f"{special[0]} {special[1:]}") if special.startswith("<") else text
        return {"type": "text", "text": text}


class Generation:
    """A reply being generated. Added tokens wait until a prediction is needed, and are then read in one pass."""

    def __init__(
        self, model: LocalModel, prefix: DynamicCache, waiting: list[int], image: dict[str, Any] | None = None
    ) -> None:
        self.model = model
        self._memory = copy.deepcopy(prefix)
        self._waiting = waiting
        self._image = image or {}
        self._next = torch.empty(0)
        self.prompt_tokens = self.tokens

    @property
    def tokens(self) -> int:
        return int(self._memory.get_seq_length()) + len(self._waiting)

    def add(self, ids: list[int]) -> None:
        self._waiting = self._waiting + ids

    def next_logprobs(self) -> torch.Tensor:
        if self._waiting:
            self._next = self.model.read(self._memory, self._waiting, self._image)
            self._waiting, self._image = [], {}
        return self._next

    def mark(self) -> tuple[int, torch.Tensor]:
        return self.tokens, self.next_logprobs()

    def rewind(self, mark: tuple[int, torch.Tensor]) -> None:
        tokens, self._next = mark
        self._waiting = []
        self._memory.crop(tokens - self.tokens)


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
