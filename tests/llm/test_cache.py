import pytest

from llmens.experience.parquet import SCHEMAS, read_table, write_table
from llmens.llm.cache import refill, request_key
from llmens.llm.messages import Request
from llmens.llm.settings import DEFAULT_MODELS, LlmSettings
from tests.llm.asking import connect, label, snapshot
from tests.llm.scripted_server import Fail, Say


def test_a_call_has_every_column_and_costs_what_its_tokens_do(server, tmp_path):
    server.script = [Say("calm")]
    llm = connect(server.url, tmp_path, price={"input": 2.0, "output": 10.0})
    label(llm, 1), label(llm, 1)
    paid, cached = llm.calls
    assert set(paid) == set(SCHEMAS["llm_calls"].names)
    assert (paid["study"], paid["stage"], paid["model"], paid["cached"]) == ("maze", "label", "gpt-4o-mini", False)
    assert paid["cost_usd"] == pytest.approx(paid["prompt_tokens"] * 2e-6 + 1e-5)
    assert cached == {**paid, "cached": True, "cost_usd": 0.0, "seconds": 0.0}


@pytest.mark.parametrize(
    "reply",
    [
        Say({"situation": "calm"}, logprobs=[('{"situation": "', -0.0), ("calm", -0.5), ('"}', -9999)]),
        Say(None, refusal="No."),
        Say("{", "length", usage=False),
    ],
    ids=["logprobs", "refusal", "cut off"],
)
def test_every_kind_of_reply_is_read_back_from_the_cache_and_from_an_export(server, tmp_path, reply):
    server.script = [reply]
    first = connect(server.url, tmp_path / "first")
    labels = label(first, 1)
    refill(tmp_path / "clone", first.calls)
    assert label(first, 1) == label(connect(server.url, tmp_path / "clone"), 1) == labels
    assert len(server.requests) == 1


def test_the_key_holds_what_affects_the_answer_and_nothing_else(server, tmp_path):
    def key(url=server.url, asked=(), **settings):
        fields = {"kind": "label", "prompt": "Which?", "max_tokens": 9, "frame": snapshot(1).frame, **dict(asked)}
        return request_key(connect(url, tmp_path, **settings).settings, Request(**fields))

    changes = {
        "prompt": "What?",
        "max_tokens": 8,
        "frame": snapshot(2).frame,
        "attempt": 1,
        "schema": {"type": "object"},
    }
    keys = [key(), key(f"{server.url}/other"), key(model="other"), key(temperature=0.5), key(reasoning_effort="low")]
    keys += [key(asked=[change]) for change in changes.items()]
    assert len(set(keys)) == 10
    free = {"concurrency": 9, "max_calls": 1, "timeout_seconds": 1.0, "price": {"input": 1.0, "output": 1.0}}
    assert key(f"{server.url}/", model="gpt-4o-mini", **free) == key()


@pytest.mark.parametrize(
    ("backend", "first_default"), [("openai", "gpt-4o-mini"), ("local", "HuggingFaceTB/SmolVLM-500M-Instruct")]
)
def test_a_stored_plan_keeps_its_model_when_the_default_changes(backend, first_default):
    stored = LlmSettings(backend=backend).model_dump(mode="json")
    assert LlmSettings(**stored).as_stored().model == DEFAULT_MODELS[backend]
    assert LlmSettings(**stored | {"model": None}).as_stored().model == first_default
    assert "reasoning_effort" not in stored


def test_a_reply_is_stored_before_it_is_parsed(server, tmp_path):
    llm, request = connect(server.url, tmp_path), Request("check", "Say yes.", 9)
    with pytest.raises(ZeroDivisionError):
        llm.ask(request, lambda answer: 1 / 0)
    assert "calm" in llm.ask(request, lambda answer: (answer.text, "ok"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda old: old[:40],
        lambda old: b"",
        lambda old: b"\xff\xfe\x00",
        lambda old: b"{}",
        lambda old: old.replace(b"3 things", b"4 things"),
    ],
)
def test_a_damaged_entry_is_asked_again(server, tmp_path, caplog, damage):
    llm = connect(server.url, tmp_path)
    before = label(llm, 1)
    [path] = tmp_path.glob("replies/*/*.json")
    path.write_bytes(damage(path.read_bytes()))
    assert label(llm, 1) == label(llm, 1) == before
    assert len(server.requests) == 2 and "damaged" in caplog.text


def test_exported_calls_refill_the_cache_of_a_fresh_clone(server, tmp_path, waits):
    server.script = [Fail(500), Say("nonsense")]
    llm = connect(server.url, tmp_path / "first")
    before = label(llm, 1, 2, 3)
    write_table(tmp_path / "stage", "llm_calls", llm.calls)
    refill(tmp_path / "clone", read_table(tmp_path / "stage", "llm_calls").to_pylist())
    assert label(connect(server.url, tmp_path / "clone", max_calls=0), 1, 2, 3) == before


def test_refilling_writes_nothing_for_a_damaged_row(server, tmp_path):
    llm = connect(server.url, tmp_path / "first")
    label(llm, 1)
    [call] = llm.calls
    refill(tmp_path / "clone", [{**call, "key": "../../elsewhere"}, {**call, "reply": "{"}])
    assert [path.name for path in tmp_path.iterdir()] == ["first"]
