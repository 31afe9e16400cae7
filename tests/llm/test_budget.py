import pytest

from llmens.config.llm import LlmSettings
from llmens.config.strict import parse
from llmens.errors import UserError
from llmens.llm.budget import Budget, caps
from tests.llm.asking import connect, label


def test_the_same_cap_stops_again_and_a_higher_one_continues(server, tmp_path):
    for _ in range(2):
        with pytest.raises(UserError, match=r"answers are kept\. Raise llm\.max_calls"):
            label(connect(server.url, tmp_path, max_calls=5), *range(12))
        assert len(server.requests) == 5
    assert len(label(connect(server.url, tmp_path, max_calls=12), *range(12))) == 12
    assert len(server.requests) == 12


@pytest.mark.parametrize("concurrency", [1, 8])
def test_the_cap_on_money_is_not_passed(server, tmp_path, concurrency):
    llm = connect(server.url, tmp_path, max_cost_usd=0.003, concurrency=concurrency)
    with pytest.raises(UserError, match=r"Raise llm\.max_cost_usd"):
        label(llm, *range(20))
    paid = sum(call["cost_usd"] for call in llm.calls)
    assert 0.0015 < paid <= 0.003
    assert Budget(llm.settings, tmp_path).spent().cost_usd == pytest.approx(paid)


def test_a_damaged_ledger_is_counted_again_from_the_replies(server, tmp_path):
    label(connect(server.url, tmp_path), 1, 2)
    (tmp_path / "spent-openai.json").write_text("{")
    with pytest.raises(UserError, match="has made 2 for"):
        label(connect(server.url, tmp_path, max_calls=2), 3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (None, None)),
        ({"backend": "openai"}, (None, 5.0)),
        ({"backend": "openai", "model": "gpt-4o-mini-2024-07-18"}, (None, 5.0)),
        ({"backend": "openai", "model": "unlisted"}, (2000, None)),
        ({"backend": "openai", "model": "unlisted", "base_url": "http://localhost:11434/v1"}, (None, None)),
        ({"backend": "openai", "max_calls": 9}, (9, None)),
    ],
)
def test_whatever_may_cost_money_has_a_cap(settings, expected):
    assert caps(LlmSettings(**settings)) == expected


def test_a_cap_on_money_needs_a_price():
    with pytest.raises(UserError, match=r"llm\.price"):
        caps(LlmSettings(backend="openai", model="unlisted", max_cost_usd=1.0))


@pytest.mark.parametrize(
    ("given", "cure"),
    [
        ({"base_url": "http://localhost:1/v1"}, "Add `backend: openai`"),
        ({"backend": "openai", "base_url": "localhost:11434"}, "an address such as"),
        ({"backend": "openai", "base_url": "http://me:secret@localhost/v1"}, "OPENAI_API_KEY"),
    ],
)
def test_a_wrong_address_is_refused_without_being_repeated(given, cure):
    with pytest.raises(UserError, match=rf"llm\.base_url.*{cure}") as refusal:
        parse(LlmSettings, given, "params.yaml", "llm")
    assert "secret" not in str(refusal.value)
