"""Servers whose context is shorter than a prompt and its reply."""

import pytest

from llmens.core.errors import UserError
from llmens.llm.budget import Budget
from llmens.llm.cache import stored_keys
from llmens.llm.messages import Request
from tests.llm.asking import connect, statuses
from tests.llm.scripted_server import Fail, Say, prompt_of


def with_context(size, kept=None, reply_tokens=10):
    """A word is a token. Of a longer prompt the server keeps the last `kept`, and it says the first that it read."""

    def respond(body):
        words = prompt_of(body).split()
        words = words if len(words) <= size else words[-(kept or size) :]
        usage = {"prompt_tokens": len(words), "completion_tokens": min(reply_tokens, body["max_tokens"])}
        return Say(words[0], more_usage={**usage, "total_tokens": None})

    return respond


def first_word_read(llm, words, attempt=0):
    request = Request("generate", "task" + " rule" * (words - 1), 3000, attempt=attempt)
    return llm.ask(request, lambda answer: (answer.text, "ok"))


@pytest.mark.parametrize(
    ("respond", "words", "read"),
    [
        (with_context(4096), 7400, "4,096"),
        (with_context(3000), 3001, "3,000"),
        (with_context(4096, kept=2050), 7400, "2,050"),
        (with_context(4096, reply_tokens=2000), 3500, "4,096"),
    ],
    ids=["the default", "by one token", "to half the context", "by the reply"],
)
def test_a_cut_prompt_is_refused_and_asked_again_once_the_context_is_longer(server, tmp_path, respond, words, read):
    server.respond = respond
    llm = connect(server.url, tmp_path, model="qwen3-vl:8b-instruct")
    assert first_word_read(llm, 1500) == "task"
    with pytest.raises(UserError, match=rf"context.*only {read} tokens.*OLLAMA_CONTEXT_LENGTH=(16384|32768) "):
        first_word_read(llm, words)
    assert len(stored_keys(tmp_path)) == 1
    assert [call["reply"] for call in llm.calls[-2:]] == [None, None]  # so no log puts it back in the cache
    server.respond = with_context(16384)
    assert first_word_read(llm, words) == "task"


def test_a_length_that_fits_is_checked_once_and_the_check_is_billed(server, tmp_path):
    server.respond = with_context(8192)
    llm = connect(server.url, tmp_path, model="unlisted", price={"input": 1, "output": 0})
    for attempt, words in enumerate([4096, 4096, 2000]):
        assert first_word_read(llm, words, attempt) == "task"
    assert statuses(llm) == ["context_check", "ok", "ok", "ok"]
    assert Budget(llm.settings, tmp_path).spent().cost_usd == pytest.approx((4196 + 4096 + 4096 + 2000) / 1e6)
    (tmp_path / "spent-openai.json").unlink()
    assert Budget(llm.settings, tmp_path, lambda: llm.calls).spent().calls == 4


def test_a_provider_with_a_listed_price_is_not_paid_for_a_check(server, tmp_path):
    first_word_read(connect(server.url, tmp_path, model=None), 7400)
    assert len(server.requests) == 1


def test_a_server_that_refuses_a_long_prompt_keeps_its_token_limit(server, tmp_path):
    server.script = [Fail(400, "'max_tokens' is too large: 3000. This model's maximum context length is 4096 tokens")]
    with pytest.raises(UserError, match="longer context"):
        first_word_read(connect(server.url, tmp_path), 3000)
