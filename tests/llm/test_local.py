"""The local back end, on small networks with random weights, and one slow test of a real model."""

import json
import shutil
import sys
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
import torch
import transformers as hf
from pydantic import BaseModel, Field
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from llmens.core.errors import UserError
from llmens.llm import local
from llmens.llm.cache import request_key
from llmens.llm.client import Llm
from llmens.llm.messages import Request, strict_schema
from llmens.llm.settings import LlmSettings
from llmens.rules.situation import Situation
from llmens.situations.generate import generate_situations, shipped_description
from llmens.situations.labellers.llm import LlmLabeller
from tests.llm.asking import snapshot

SIZES = {"hidden_size": 32, "intermediate_size": 32}
TEXT = {**SIZES, "vocab_size": 320, "num_hidden_layers": 2, "num_attention_heads": 1, "num_key_value_heads": 1}
VISION = {**SIZES, "depth": 1, "num_heads": 1, "out_hidden_size": 32}


def full_attention():
    vision = {**VISION, "deepstack_visual_indexes": [0]}
    return hf.Qwen3VLForConditionalGeneration(
        hf.Qwen3VLConfig(text_config=TEXT, vision_config=vision, image_token_id=1)
    )


def linear_attention():
    layers = {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
    }
    return hf.Qwen3_5ForConditionalGeneration(hf.Qwen3_5Config(text_config=TEXT | layers, vision_config=VISION))


def sliding_window():
    text = {**TEXT, "head_dim": 8, "sliding_window": 4}
    vision = {**SIZES, "num_hidden_layers": 1, "num_attention_heads": 1}
    return hf.Gemma3ForConditionalGeneration(hf.Gemma3Config(text_config=text, vision_config=vision))


def byte_tokenizer():
    """A token is a byte, or one of many ways to end a string, so that random weights write short ones."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f'{letter}"' for letter in "abcdefghijklmnopqrstuvwxyz")]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")


@pytest.fixture
def load(monkeypatch):
    """Load a random network. The processor is a stand-in, since the real ones need torchvision."""

    def load(build, tokenizer=None):
        torch.manual_seed(0)
        processor = SimpleNamespace(
            tokenizer=tokenizer or byte_tokenizer(), apply_chat_template=lambda *_, **__: "Reply:"
        )
        parts = iter([processor, network := build()])
        monkeypatch.setattr(local, "_from_disk_first", lambda *_, **__: next(parts))
        return local.Local(LlmSettings(model="random"), "cpu"), network

    yield load
    local.load_model.cache_clear()


class Condition(BaseModel):
    comparison: Literal["<", "<=", "="]
    count: Annotated[int, Field(ge=0, le=99)]


class Rule(BaseModel):
    title: str
    conditions: Annotated[list[Condition], Field(min_length=2, max_length=9)]


def ask_for_a_rule(backend, attempt=0, limit=1000):
    return backend.answer(Request("generate", "Go.", limit, strict_schema(Rule), attempt=attempt))


@pytest.mark.parametrize("build", [full_attention, linear_attention, sliding_window])
def test_a_random_network_with_any_kind_of_cache_writes_a_reply_of_the_schema(load, build):
    answer = ask_for_a_rule(load(build)[0])
    rule = Rule.model_validate(json.loads(answer.text), strict=True)
    assert (answer.ending, answer.prompt_tokens) == ("stop", len("Reply:"))
    assert rule.title and len(rule.conditions) <= 4


def test_a_reply_ends_at_its_limit_and_depends_only_on_the_request(load):
    backend, _ = load(full_attention)
    first, other, again = (ask_for_a_rule(backend, attempt, limit=20) for attempt in (0, 1, 0))
    assert first == again != other
    assert first.ending == "cut_off"


def test_a_tokenizer_that_llguidance_cannot_read_is_refused(load):
    backend, _ = load(full_attention, SimpleNamespace(encode=lambda text, **_: text.encode(), added_tokens_encoder={}))
    with pytest.raises(UserError, match=r"tokenizer\.json.*backend: openai"):
        ask_for_a_rule(backend)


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


@pytest.mark.parametrize("package", ["transformers", "llguidance", "torchvision"])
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


def test_an_earlier_image_does_not_change_how_qwen_reads_text(load):
    _, network = load(full_attention)
    model = local.load_model("random", "cpu")
    before = model.start_reply("").next_logprobs()
    ids = torch.tensor([[5, *[1] * 16, 6]])
    image = {"pixel_values": torch.rand(64, 1536), "image_grid_thw": torch.tensor([[1, 8, 8]])}
    with torch.inference_mode():
        network(input_ids=ids, mm_token_type_ids=(ids == 1).int(), **image)
    assert torch.equal(model.start_reply("").next_logprobs(), before)


@pytest.mark.slow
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
    local.load_model.cache_clear()
