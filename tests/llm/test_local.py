"""The local back end: leading, on a model that writes at random, and one test of the real model."""

import json
import shutil
import sys
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel, Field
from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration

from llmens.core.errors import UserError
from llmens.llm import local
from llmens.llm.cache import request_key
from llmens.llm.client import Llm
from llmens.llm.local import ConstrainedDecoder, load_model
from llmens.llm.messages import Request, strict_schema
from llmens.llm.settings import LlmSettings
from llmens.situations.generate import generate_situations, shipped_description
from llmens.situations.labeller import Situation
from llmens.situations.labellers.llm import LlmLabeller
from tests.llm.asking import snapshot


class Babbler:
    """Stands for a generation, its model and its tokenizer. A token is a character, and any may come next."""

    all_special_ids = (0,)

    def __init__(self, seed):
        self.model = self.tokenizer = self
        self.ids = []
        self.noise = torch.Generator().manual_seed(seed)

    def encode(self, text):
        return list(text.encode())

    def decode(self, ids):
        return bytes(ids).decode()

    def add(self, ids):
        self.ids += ids

    def next_logprobs(self):
        return torch.rand(128, generator=self.noise)

    def mark(self):
        return len(self.ids)

    def rewind(self, mark):
        del self.ids[mark:]


class Condition(BaseModel):
    comparison: Literal["<", "<=", "="]
    threshold: Annotated[float, Field(allow_inf_nan=False)]
    only: Literal["one"]


class Rule(BaseModel):
    title: str
    conditions: Annotated[list[Condition], Field(min_length=2, max_length=3)]


def babble(seed, attempt=0):
    return ConstrainedDecoder(Babbler(seed), 1.0, np.random.default_rng(attempt)).fill(strict_schema(Rule))


@settings(max_examples=25)
@given(st.integers(0, 10_000))
def test_even_a_random_model_is_led_to_a_reply_of_the_right_shape(seed):
    assert Rule.model_validate_json(json.dumps(babble(seed)), strict=True).title
    assert babble(seed) == babble(seed) != babble(seed, attempt=1)


def local_llm(cache, **given):
    return Llm(LlmSettings(**given), cache, study="", stage="")


@pytest.mark.parametrize(
    ("config", "problem"), [('{"model_type": "llama"}', "takes no images"), ("{", "cannot load"), (None, "cannot load")]
)
def test_the_preflight_refuses_a_folder_without_a_vision_model(tmp_path, config, problem):
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises(UserError, match=problem):
        local_llm(tmp_path / "cache", model=str(tmp_path)).check()


def test_the_preflight_needs_no_weights_and_a_missing_folder_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"vision_config": {}}')
    local_llm(tmp_path / "cache", model=str(tmp_path)).check()
    with pytest.raises(UserError, match=r"cannot load.*absent"):
        local_llm(tmp_path / "cache", model=str(tmp_path / "absent")).check()


@pytest.mark.parametrize("package", ["transformers", "torchvision"])
def test_a_missing_extra_is_refused_with_its_cure(tmp_path, monkeypatch, package):
    (tmp_path / "config.json").write_text('{"vision_config": {}, "video_token_id": 7}')
    monkeypatch.setitem(sys.modules, package, None)
    llm = local_llm(tmp_path / "cache", model=str(tmp_path))
    for use in (llm.check, lambda: generate_situations(llm, "Maze", "Eat the dots.")):
        with pytest.raises(UserError, match=rf"needs the package {package}.*\.\[local\]"):
            use()


def test_a_model_in_a_folder_is_known_by_its_content(tmp_path):
    for name in ("first", "retrained"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text(name)
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    first, moved, retrained = (
        request_key(LlmSettings(model=str(tmp_path / name)), Request("label", "Which?", 9))
        for name in ("first", "moved", "retrained")
    )
    assert first == moved != retrained


def test_an_earlier_image_does_not_change_how_qwen_reads_text(monkeypatch):
    """The weights are small and random. The processor is a stand-in, since the real one needs torchvision."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32}
    text = {**sizes, "vocab_size": 128, "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    vision = {**sizes, "depth": 1, "num_heads": 1, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    config = Qwen3VLConfig(text_config=text, vision_config=vision, image_token_id=1)
    network = Qwen3VLForConditionalGeneration(config)
    tokenizer = SimpleNamespace(encode=lambda text, **_: text.encode(), added_tokens_encoder={})
    processor = SimpleNamespace(tokenizer=tokenizer, apply_chat_template=lambda *_, **__: "Name the situations.")
    loaded = iter([processor, network])
    monkeypatch.setattr(local, "_from_disk_first", lambda *_, **__: next(loaded))
    model = local.LocalModel("qwen", "cpu")

    before = model.start_reply("").next_logprobs()
    ids = torch.tensor([[5, *[1] * 16, 6]])
    image = {"pixel_values": torch.rand(64, 1536), "image_grid_thw": torch.tensor([[1, 8, 8]])}
    with torch.inference_mode():
        network(input_ids=ids, mm_token_type_ids=(ids == 1).int(), **image)
    assert torch.equal(model.start_reply("").next_logprobs(), before)


def test_the_real_model_proposes_situations_and_sees_the_frame(tmp_path):
    llm = local_llm(tmp_path, model="HuggingFaceTB/SmolVLM-500M-Instruct", local_reasons=True)
    llm.check()
    situations = generate_situations(llm, "CartPole", shipped_description("CartPole"))
    assert 2 <= len(situations) <= 4
    assert any("pole" in situation.description for situation in situations)

    colours = [Situation(name=name, description=f"The screen is {name}.") for name in ("red", "blue")]
    frames = [snapshot(colour, (210, 160, 3)) for colour in ((0, 0, 255), (255, 0, 0))]
    assert LlmLabeller(llm, "Colours", "Its <image> stays text.", colours).label(frames[:1])[0].status == "ok"
    blue, red = LlmLabeller(llm, "Colours", "The screen has one colour.", colours).label(frames)
    # Its choice of letter follows the options' order more than the frame (docs/llm.md); its words follow the frame.
    assert "blue" in blue.reason and "red" in red.reason and 0.5 < blue.confidence <= 1

    # Reading the text once for all frames must give what one plain pass over everything gives.
    model = load_model(llm.settings.model_name, "cpu")
    model.start_frame_reply("Look.", frames[0].frame, 128, "Colour?", "")
    reused = model.start_frame_reply("Look.", frames[1].frame, 128, "Colour?", "").next_logprobs()
    inputs = model._processor(
        text="<|im_start|>User: Look.<image>Colour?<end_of_utterance>\nAssistant:",
        images=[Image.fromarray(frames[1].frame)],
        return_tensors="pt",
        **model._whole_frame(128),
    )
    with torch.inference_mode():
        plain = model._network(**inputs).logits[0, -1].log_softmax(-1)
    assert torch.allclose(reused, plain, atol=1e-2)
    load_model.cache_clear()
