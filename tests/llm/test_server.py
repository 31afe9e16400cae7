"""How real services behave, played by a scripted one."""

import logging
import time
import traceback
from email.utils import formatdate

import pytest

from llmens.core.errors import UserError
from llmens.llm import server as server_module
from llmens.llm.budget import Budget
from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from tests.llm.asking import DANGER, connect, label, statuses
from tests.llm.scripted_server import DROP, HANG, Fail, Raw, Say, ScriptedServer, frame_of

KEY = "gsk_0123456789/abcdefghij"


def test_a_frame_is_sent_in_low_detail_with_a_strict_schema_and_both_limits(server, tmp_path):
    label(connect(server.url, tmp_path), 7)
    [body] = server.requests
    assert body["messages"][0]["content"][1]["image_url"]["detail"] == "low"
    assert frame_of(body).tolist() == [[[7] * 3] * 6] * 8
    asked = body["response_format"]["json_schema"]
    assert asked["strict"] is True
    assert asked["schema"]["properties"]["situation"]["enum"] == ["calm", "danger"]
    assert (asked["schema"]["required"], asked["schema"]["additionalProperties"]) == (["situation", "reason"], False)
    assert (body["model"], body["temperature"]) == ("gpt-4o-mini", 1.0)
    assert body["max_tokens"] == body["max_completion_tokens"] == 300


def test_openai_itself_gets_the_key_and_only_the_new_limit(server, tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "OPENAI_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\n")
    label(connect(None, tmp_path), 1)
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert {"max_tokens", "max_completion_tokens"} & set(server.requests[0]) == {"max_completion_tokens"}


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("max_tokens", Fail(400, "Use 'max_completion_tokens' instead.", param="max_tokens")),
        ("max_tokens", Fail(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")),
        ("max_completion_tokens", Raw('{"detail": "Unexpected keys: max_completion_tokens"}', 422)),
        ("response_format", Fail(400, "json_schema is not available for this model")),
        ("logprobs", Fail(403, "You are not allowed to request logprobs from this model")),
    ],
)
def test_a_refused_parameter_is_left_out_from_then_on(server, tmp_path, name, refusal):
    server.respond = lambda body: refusal if name in body else None
    llm = connect(server.url, tmp_path, concurrency=1, max_calls=2)
    label(llm, 1, 2)
    assert statuses(llm) == ["unsupported", "ok", "ok"]
    assert set(server.requests[0]) - set(server.requests[2]) == {name}


def test_a_request_is_never_sent_without_a_token_limit(server, tmp_path):
    server.script = [Fail(400, "max_tokens is too large"), Fail(400, "max_completion_tokens is too large")]
    with pytest.raises(UserError, match="too large"):
        label(connect(server.url, tmp_path), 1)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("headers", "expected"),
    [({"Retry-After": "7"}, 7), ({"retry-after-ms": "250"}, 0.25), ({"Retry-After": "soon"}, 0.5), ({}, 0.5)],
)
def test_a_rate_limit_is_waited_out_as_the_server_says(server, tmp_path, waits, headers, expected):
    server.script = [Fail(429, code="rate_limit_exceeded", headers=headers)]
    llm = connect(server.url, tmp_path, max_calls=1)
    label(llm, 1)
    assert (waits, statuses(llm)) == ([expected], ["rate_limited", "ok"])


def test_a_wait_given_as_a_date_beyond_the_limit_stops_the_run(server, tmp_path, waits):
    server.script = [Fail(429, headers={"Retry-After": formatdate(time.time() + 3600, usegmt=True)})]
    with pytest.raises(UserError, match="run again later"):
        label(connect(server.url, tmp_path), 1)
    assert waits == []


def test_an_empty_quota_stops_at_once(server, tmp_path, waits):
    server.respond = lambda body: Fail(429, "You exceeded your current quota", code="insufficient_quota")
    with pytest.raises(UserError, match="Add credit"):
        label(connect(server.url, tmp_path), 1)
    assert (len(server.requests), waits) == (1, [])


def test_there_is_one_layer_of_retries_and_every_try_has_a_row(server, tmp_path, waits):
    server.respond = lambda body: Fail(503)
    llm = connect(server.url, tmp_path)
    with pytest.raises(UserError, match="answered 503"):
        label(llm, 1)
    assert waits == [0.5, 1, 2, 4, 8]
    assert statuses(llm) == ["unavailable"] * 6 and len(server.requests) == 6
    assert Budget(llm.settings, tmp_path).spent().calls == 0


def test_a_dropped_call_is_tried_again_and_counts_as_paid(server, tmp_path, waits):
    server.script = [DROP]
    llm = connect(server.url, tmp_path)
    label(llm, 1)
    assert statuses(llm) == ["unavailable", "ok"]
    assert llm.calls[0]["cost_usd"] is None
    assert Budget(llm.settings, tmp_path).spent().calls == 2


def test_a_hung_server_ends_in_a_message(server, tmp_path, waits):
    server.respond = lambda body: HANG
    llm = connect(server.url, tmp_path, timeout_seconds=0.3)
    with pytest.raises(UserError, match=r"no answer in 0\.3 s.*llm\.timeout_seconds"):
        label(llm, 1)
    assert statuses(llm) == ["timeout", "timeout"]


def test_a_run_whose_server_died_goes_on_from_its_answers(tmp_path, waits):
    with ScriptedServer() as first:
        llm = connect(first.url, tmp_path, max_calls=2)
        label(llm, 1)
    with pytest.raises(UserError, match="Start the server"):
        label(llm, 1, 2)
    with ScriptedServer(port=first.port) as second:
        assert [found.status for found in label(llm, 1, 2)] == ["ok", "ok"]
    assert len(second.requests) == 1


@pytest.mark.parametrize("body", ["<html>Welcome</html>", '{"error": "busy"}', '{"choices": []}', "[]"])
def test_a_200_that_is_no_completion_is_not_kept(server, tmp_path, body):
    server.script = [Raw(body)]
    llm = connect(server.url, tmp_path)
    with pytest.raises(UserError, match="other than a chat completion"):
        label(llm, 1)
    assert label(llm, 1)[0].status == "ok"


def test_a_reply_without_usage_is_still_charged(server, tmp_path):
    server.script = [Say(DANGER, usage=False)]
    llm = connect(server.url, tmp_path)
    label(llm, 1)
    assert llm.calls[0]["cost_usd"] > 2833 * 0.15e-6


@pytest.mark.parametrize(
    "script",
    [
        [Fail(401, f"Incorrect key: {KEY}")],
        [Fail(500, f"Bearer {KEY}"), Say({"situation": "calm", "reason": KEY})],
        [Raw(f"<p>{'x' * 285}{KEY}</p>")],
        [Raw('{"detail": "' + KEY.replace("/", r"\/") + '"}', 400)],
    ],
)
def test_an_echoed_key_reaches_no_log_file_or_message(server, tmp_path, monkeypatch, caplog, waits, script):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    server.script = script
    llm = connect(server.url, tmp_path)
    try:
        shown = str(label(llm, 1))
    except UserError as error:
        shown = "".join(traceback.format_exception(error))
    files = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert "[key]" in shown
    assert KEY[:10] not in shown + files + caplog.text + str(llm.calls)


def test_the_preflight_is_paid_once_and_then_needs_no_key(tmp_path, monkeypatch):
    with ScriptedServer() as server:
        monkeypatch.setattr(server_module, "OPENAI_URL", server.url)
        with pytest.raises(UserError, match="OPENAI_API_KEY is not set"):
            connect(None, tmp_path, max_calls=1).check()
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        connect(None, tmp_path, max_calls=1).check()
    monkeypatch.delenv("OPENAI_API_KEY")
    later = connect(None, tmp_path, max_calls=1)
    later.check()
    assert len(server.requests) == 1 and later.calls[0]["cached"]


@pytest.mark.parametrize(
    ("response", "cure"),
    [
        (Fail(404, "The model does not exist", code="model_not_found"), r'Check llm\.model \("gpt-4o-mini"\)'),
        (Fail(401, "Incorrect API key provided: sk-ab***yz."), r"\[key\].*Set OPENAI_API_KEY"),
        (Fail(400, "image_url is only supported by certain models."), "vision model"),
        (Fail(500, "image input is not supported by this server"), "vision model"),
        (Say("I see no image."), "seems not to see images"),
        (Say("", "length"), r"Raise llm\.max_tokens"),
    ],
)
def test_the_preflight_names_the_fault_and_passes_once_it_is_mended(server, tmp_path, response, cure):
    server.script = [response]
    llm = connect(server.url, tmp_path)
    with pytest.raises(UserError, match=cure):
        llm.check()
    llm.check()
    assert statuses(llm)[1:] == ["ok"]


def test_a_model_that_only_writes_rules_need_not_see(server, tmp_path):
    connect(server.url, tmp_path).check(vision=False)
    assert frame_of(server.requests[0]) is None


def test_a_key_for_another_server_is_not_sent_to_the_default_one(server, tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "OPENAI_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/other")
    with pytest.raises(UserError, match=r"Put the address in llm\.base_url"):
        Llm(LlmSettings(backend="openai"), tmp_path, study="", stage="").check()
    assert server.requests == []
