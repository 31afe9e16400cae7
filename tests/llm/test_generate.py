import pytest

from llmens.core.errors import UserError
from llmens.llm.messages import outline, strict_schema
from llmens.situations.generate import SituationsReply, generate_situations
from tests.llm.asking import TWO, connect, statuses
from tests.llm.scripted_server import SITUATIONS, Say, prompt_of


def test_the_schema_is_one_that_openai_enforces():
    situation = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "description": {"type": "string"}},
        "required": ["name", "description"],
        "additionalProperties": False,
    }
    assert strict_schema(SituationsReply) == {
        "type": "object",
        "properties": {"situations": {"type": "array", "items": situation, "minItems": 2, "maxItems": 26}},
        "required": ["situations"],
        "additionalProperties": False,
    }
    assert outline(strict_schema(SituationsReply)) == '{"situations": [{"name": "...", "description": "..."}, ...]}'


def test_a_bad_proposal_is_asked_again_with_its_fault_and_a_rerun_is_free(server, tmp_path):
    twins = [SITUATIONS[0], {"name": "CALM", "description": "Again."}]
    server.script = [Say({"situations": SITUATIONS[:1]}), Say({"situations": twins}), Say(None, refusal="No.")]
    llm = connect(server.url, tmp_path)
    assert generate_situations(llm, "Maze", "Eat the {dots}.") == TWO
    assert statuses(llm) == ["unreadable", "unreadable", "refused", "ok"]
    assert "Eat the {dots}." in prompt_of(server.requests[0])
    assert "at least 2" in prompt_of(server.requests[1])
    assert "same name" in prompt_of(server.requests[2])
    assert generate_situations(connect(server.url, tmp_path), "Maze", "Eat the {dots}.") == TWO
    assert len(server.requests) == 4


def test_a_model_that_repeats_its_fault_is_asked_four_times(server, tmp_path):
    server.respond = lambda body: Say('{"situations": [', "length")
    with pytest.raises(UserError, match=r"4 attempts.*cut off.*own situations"):
        generate_situations(connect(server.url, tmp_path), "Maze", "Eat the dots.")
    assert len(server.requests) == 4
