import json
import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmens.core.errors import UserError
from llmens.llm.cache import stored_keys
from llmens.llm.messages import Answer, Request
from llmens.situations.labeller import Label
from llmens.situations.labellers.llm import LlmLabeller, read_label
from tests.llm.asking import DANGER, TWO, connect, label, snapshot, statuses
from tests.llm.scripted_server import Say


def test_labels_follow_their_frames_and_identical_frames_are_asked_once(server, tmp_path):
    server.choose = lambda frame, names: names[int(frame.mean() > 100)]
    labels = label(connect(server.url, tmp_path), 0, 200, 0, 250, 200, 10)
    assert [found.situation for found in labels] == [0, 1, 0, 1, 1, 0]
    assert len(server.requests) == 4


def test_the_same_bytes_in_another_shape_are_another_frame(server, tmp_path):
    LlmLabeller(connect(server.url, tmp_path), "Maze", "", TWO).label([snapshot(1, (8, 6, 3)), snapshot(1, (6, 8, 3))])
    assert len(server.requests) == 2


def test_as_many_calls_run_at_once_as_allowed_and_no_more(server, tmp_path):
    together = threading.Barrier(3, timeout=60)

    def wait_for_the_others(body):
        together.wait()

    server.respond = wait_for_the_others
    label(connect(server.url, tmp_path, concurrency=3), *range(9))
    assert (server.most_at_once, len(server.requests)) == (3, 9)


def test_after_an_error_no_call_starts_and_those_in_flight_are_stored(server, tmp_path):
    together = threading.Barrier(2, timeout=60)
    server.respond = lambda body: Say(f"number {together.wait()}")
    llm = connect(server.url, tmp_path, concurrency=2)

    def fail_on_any_answer(answer):
        raise UserError("stop")

    requests = [Request("check", f"Say {number}.", 10) for number in range(8)]
    with pytest.raises(UserError, match="stop"):
        llm.ask_all(requests, fail_on_any_answer)
    assert len(server.requests) == len(stored_keys(tmp_path)) == 2


@pytest.mark.parametrize(
    "text",
    [
        '{"situation": "danger", "reason": "Not calm: 0 exits and 3 ghosts, unlike situation 0"}',
        'Here you are:\n```json\n{"Situation": "Danger"}\n```',
        '<think>{"situation": "calm"}?</think>{"reason": "", "situation": "danger"}',
        " Danger.",
        "situation: danger. reason: it is not calm.",
        '"situation": danger, "reason": the pole leans left.',
    ],
)
def test_a_server_that_ignores_the_schema_is_understood_where_it_is_plain(text):
    assert read_label(Answer(text=text), TWO).situation == 1


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (Say("It is not calm, I would say 1"), "unreadable"),
        (Say("situation: calm or danger"), "unreadable"),
        (Say({"situation": 0}), "unreadable"),
        (Say({"situation": "panic"}), "unreadable"),
        (Say('{"situation": "calm"} {"situation": "danger"}'), "unreadable"),
        (Say("\ud83d"), "unreadable"),
        (Say(None), "unreadable"),
        (Say(None, refusal="I cannot help with that."), "refused"),
        (Say("calm", "content_filter"), "refused"),
        (Say('{"situation": "calm", "reas', "length"), "cut_off"),
        (Say("{" + " \n" * 300, "length"), "cut_off"),
    ],
)
def test_a_bad_reply_is_unlabelled_and_billed_once(server, tmp_path, response, status):
    server.script = [response]
    llm = connect(server.url, tmp_path)
    [first], [again] = label(llm, 1), label(llm, 1)
    assert first == again and (first.situation, first.status) == (None, status)
    assert statuses(llm) == [status, status]
    assert llm.calls[0]["cost_usd"] > 0 and llm.calls[1]["cost_usd"] == 0


def test_confidence_is_the_probability_of_the_name_and_none_without_logprobs(server, tmp_path):
    tokens = [('{"situation":"', -3.0), ("dan", math.log(0.8)), ("ger", math.log(0.5)), ('","reason":""}', -2.0)]
    server.script = [Say(DANGER, logprobs=tokens), Say(DANGER)]
    scored, plain = label(connect(server.url, tmp_path, concurrency=1), 1, 2)
    assert scored.confidence == pytest.approx(0.4)
    assert plain == Label(1, None, "A ghost is near.", "ok")


@given(st.sampled_from([0, 1]), st.text())
def test_nothing_in_the_reason_changes_the_label(index, reason):
    text = json.dumps({"situation": TWO[index].name, "reason": f"{reason} calm danger 0 1"})
    assert read_label(Answer(text=text), TWO).situation == index


@given(st.text(alphabet='{}[]":, \nsituaonre01'))
def test_a_reply_that_names_no_situation_gets_none(text):
    assert read_label(Answer(text=text), TWO).situation is None
