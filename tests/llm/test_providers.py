"""The ways of particular providers and of reasoning models, played by the scripted server."""

import json

import pytest
from openai.types.shared import ChatModel

from llmens.core.errors import UserError
from llmens.llm import server as server_module
from llmens.llm.budget import Budget
from llmens.llm.client import MAX_UNFINISHED
from llmens.llm.models import is_reasoning_model, price_of, shutdown_dates
from llmens.llm.settings import DEFAULT_MODELS, LlmSettings
from llmens.situations.generate import generate_situations
from tests.llm.asking import DANGER, TWO, connect, label, statuses
from tests.llm.scripted_server import Fail, Raw, Say, ScriptedServer, schema_of

LIMIT_REACHED = Fail(400, "Could not finish the message because max_tokens or model output limit was reached.")


def reply(content, status=200):
    return Raw(json.dumps(content), status)


def labelled(labels):
    return [found.status for found in labels]


def test_the_default_model_is_listed_has_a_price_and_is_not_being_shut_down():
    assert DEFAULT_MODELS["openai"] in ChatModel.__args__
    assert price_of(LlmSettings(backend="openai")).output > 0
    assert shutdown_dates()["gpt-4o-mini"] == "2027-01-14"  # so the list is still understood
    assert DEFAULT_MODELS["openai"] not in shutdown_dates()


def test_a_model_that_has_been_shut_down_is_explained_and_its_replies_still_serve(server, tmp_path):
    llm = connect(server.url, tmp_path, model="gpt-4o")
    before = label(llm, 1)
    server.respond = lambda body: Fail(404, "The model `gpt-4o` does not exist", code="model_not_found")
    with pytest.raises(UserError, match=rf"2027-01-14.*llm\.model.*{DEFAULT_MODELS['openai']}"):
        label(llm, 2)
    assert label(llm, 1) == before


@pytest.mark.parametrize(("model", "warned"), [("gpt-4o-mini", True), (None, False)])
def test_a_coming_shutdown_is_announced(server, tmp_path, monkeypatch, caplog, model, warned):
    monkeypatch.setattr(server_module, "OPENAI_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    label(connect(None, tmp_path, model=model), 1)
    assert ("shutdown date" in caplog.text) == warned


def test_reasoning_models_are_known_by_name():
    assert all(map(is_reasoning_model, ["gpt-6-luna", "gpt-5.4-mini", "openai/gpt-5", "o3", "o4-mini"]))
    assert not any(map(is_reasoning_model, ["gpt-4o", "gpt-4.1", "gpt-5-chat-latest", "olmo", "gpt-oss:20b"]))


def reasoner(efforts, thinking=900):
    """Takes only those efforts and a temperature of 1. Unless its effort is none, it thinks before it answers."""

    def respond(body):
        effort = body.get("reasoning_effort")
        if effort and effort not in efforts:
            return Fail(400, f"Unsupported value: '{effort}' is not supported.", param="reasoning_effort")
        if body.get("temperature", 1) != 1:
            return Fail(400, "Unsupported value: 'temperature' only supports the default (1).", param="temperature")
        if effort != "none" and body["max_completion_tokens"] < thinking:
            return Say("", "length", thinking=body["max_completion_tokens"])
        return None

    return respond


@pytest.mark.parametrize(
    ("efforts", "sent", "limit"), [(["none", "low"], "none", 300), (["low", "high"], "low", 2300), ([], None, 2300)]
)
def test_the_default_settings_get_answers_from_a_reasoning_model(server, tmp_path, efforts, sent, limit):
    server.respond = reasoner(efforts)
    llm = connect(server.url, tmp_path, model=None)
    llm.check()
    assert generate_situations(llm, "Maze", "Eat the dots.") == TWO
    assert labelled(label(llm, 1, 2)) == ["ok", "ok"]
    assert (server.requests[-1].get("reasoning_effort"), server.requests[-1]["max_completion_tokens"]) == (sent, limit)
    assert Budget(llm.settings, tmp_path).spent().calls == 4


@pytest.mark.parametrize(
    ("wrong", "right", "cure"),
    [
        ({"temperature": 0.2}, {"temperature": 1}, "llm.temperature: 1"),
        ({"reasoning_effort": "minimal"}, {"reasoning_effort": "high"}, "Set llm.reasoning_effort"),
    ],
)
def test_a_refused_setting_of_the_user_is_named_and_never_dropped(server, tmp_path, wrong, right, cure):
    server.respond = reasoner(["none", "high"])
    with pytest.raises(UserError, match=cure):
        label(connect(server.url, tmp_path, model=None, **wrong), 1)
    assert len(server.requests) == 1
    assert labelled(label(connect(server.url, tmp_path, model=None, **right), 1)) == ["ok"]


@pytest.mark.parametrize("cure", [{"max_tokens": 1000}, {"reasoning_effort": "none"}])
def test_a_run_of_cut_off_replies_stops_and_each_cure_works(server, tmp_path, cure):
    server.respond = reasoner(["none"])
    for _ in range(2):
        with pytest.raises(UserError, match=r"Raise llm\.max_tokens \(now 300\).*llm\.reasoning_effort: none"):
            label(connect(server.url, tmp_path, model="thinker", concurrency=1), *range(40))
        assert len(server.requests) == MAX_UNFINISHED
    assert labelled(label(connect(server.url, tmp_path, model="thinker", **cure), *range(12))) == ["ok"] * 12


@pytest.mark.parametrize("response", [LIMIT_REACHED, Say("<think>Let me see", "length"), Say(None), Say(" \n")])
def test_every_kind_of_unfinished_reply_stops_each_kind_of_request(server, tmp_path, response):
    server.respond = lambda body: response
    for ask, most in [
        (lambda llm: llm.check(), 1),
        (lambda llm: generate_situations(llm, "Maze", ""), 4),
        (lambda llm: label(llm, *range(40)), MAX_UNFINISHED + 3),
    ]:
        llm = connect(server.url, tmp_path)
        with pytest.raises(UserError, match=r"Raise llm\.max_tokens"):
            ask(llm)
        assert len(llm.calls) <= most and all(call["cost_usd"] > 0 for call in llm.calls)


def test_empty_replies_are_asked_again_once_the_server_is_mended(server, tmp_path):
    server.respond = lambda body: Say("")
    with pytest.raises(UserError, match="server's own log"):
        label(connect(server.url, tmp_path), *range(20))
    server.respond = None
    assert labelled(label(connect(server.url, tmp_path), *range(20))) == ["ok"] * 20


def test_scattered_or_repeated_cut_off_replies_stop_nothing(server, tmp_path):
    server.script = [*[Say("", "length")] * 7, Say(DANGER), *[Say("", "length")] * 7]
    llm = connect(server.url, tmp_path, concurrency=1)
    assert labelled(label(llm, *range(15))).count("cut_off") == 14
    assert [label(llm, 14)[0].status for _ in range(10)] == ["cut_off"] * 10


def test_a_schema_that_brings_only_whitespace_is_given_up(server, tmp_path):
    server.respond = lambda body: Say("{" + " \n" * 150, "length") if schema_of(body) else None
    assert labelled(label(connect(server.url, tmp_path, concurrency=1), *range(10))) == ["cut_off"] * 3 + ["ok"] * 7
    server.respond = lambda body: Say("{" + " \n" * 150, "length")
    with pytest.raises(UserError, match=r"whitespace.*another llm\.model"):
        label(connect(server.url, tmp_path), *range(20, 40))


def gemini_429(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"@type": "google.rpc.RetryInfo", "retryDelay": "37.5s"}]
    error = {"code": 429, "message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}
    return reply([{"error": {**error, "details": details}}], 429)


def test_geminis_wait_is_read_from_the_body_and_its_daily_quota_stops(server, tmp_path, waits):
    server.script = [gemini_429("GenerateRequestsPerMinute"), Say(DANGER), gemini_429("GenerateRequestsPerDay")]
    llm = connect(server.url, tmp_path)
    assert labelled(label(llm, 1)) == ["ok"]
    with pytest.raises(UserError, match=r"exceeded your current quota.*tomorrow"):
        label(llm, 2)
    assert waits == [37.5]


@pytest.mark.parametrize(
    ("content", "status", "calls"),
    [
        ({"error": {"code": 429, "message": "Rate limited"}}, "rate_limited", 1),
        ({"error": {"code": 502, "message": "Provider returned error"}}, "unavailable", 1),
        ({"choices": [{"finish_reason": "error", "message": {"content": '{"situ'}}]}, "unavailable", 2),
        ({"choices": [{"error": {"code": "server_error"}, "message": {"content": ""}}]}, "unavailable", 2),
    ],
)
def test_an_error_sent_with_200_is_tried_again_and_not_stored(server, tmp_path, waits, content, status, calls):
    server.script = [reply(content)]
    llm = connect(server.url, tmp_path)
    assert labelled(label(llm, 1)) == ["ok"]
    assert statuses(llm) == [status, "ok"]
    assert Budget(llm.settings, tmp_path).spent().calls == calls


def through_openrouter(cause, code=400, status=400):
    metadata = {"raw": json.dumps({"error": {"message": cause}})}
    return reply({"error": {"code": code, "message": "Provider returned error", "metadata": metadata}}, status)


@pytest.mark.parametrize(
    ("response", "shown"),
    [
        (through_openrouter("the picture is too small"), "picture is too small"),
        (through_openrouter("no money", 402, status=200), "Add credit"),
    ],
)
def test_a_providers_cause_behind_openrouter_is_shown(server, tmp_path, response, shown):
    server.script = [response]
    with pytest.raises(UserError, match=shown):
        label(connect(server.url, tmp_path), 1)


@pytest.mark.parametrize("refuse", [through_openrouter, lambda cause: Fail(400, cause)])
def test_claude_gets_a_schema_without_bounds_which_we_still_enforce(server, tmp_path, refuse):
    short = [Say({"situations": [{"name": "calm", "description": "All is well."}]})]

    def respond(body):
        if "minItems" in json.dumps(schema_of(body)) or "maxItems" in json.dumps(schema_of(body)):
            return refuse("output_format.schema: For 'array' type, property 'maxItems' is not supported")
        return short.pop() if short else None

    server.respond = respond
    llm = connect(server.url, tmp_path)
    assert generate_situations(llm, "Maze", "Eat the dots.") == TWO
    assert statuses(llm) == ["unsupported", "unreadable", "ok"]
    assert schema_of(server.requests[-1])["required"] == ["situations"]


@pytest.mark.parametrize(
    ("message", "cure"),
    [("model 'my-vision' not found", r"Check llm\.model"), ("No endpoints support image input", "take no images")],
)
def test_a_missing_model_is_told_from_one_without_vision(server, tmp_path, message, cure):
    server.script = [Fail(404, message)]
    with pytest.raises(UserError, match=cure):
        connect(server.url, tmp_path, model="my-vision").check()


def test_a_frame_that_azure_filters_is_unlabelled_and_the_run_goes_on(server, tmp_path):
    server.script = [Fail(400, "Your input image may contain content that is not allowed.", code="content_filter")]
    llm = connect(server.url, tmp_path, concurrency=1)
    assert labelled(label(llm, 1, 2)) == labelled(label(llm, 1, 2)) == ["refused", "ok"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("name", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_server_on_this_machine_is_reached_past_a_proxy(server, tmp_path, monkeypatch, name):
    for exception in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(exception, raising=False)
    with ScriptedServer() as proxy:
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        assert labelled(label(connect(server.url, tmp_path), 1)) == ["ok"]
    assert len(server.requests) == 1
