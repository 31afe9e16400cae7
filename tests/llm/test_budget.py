import shutil
import threading

import pytest

from llmens.core.errors import UserError
from llmens.core.settings import parse
from llmens.llm.budget import Budget, caps
from llmens.llm.models import cost_usd
from llmens.llm.settings import LlmSettings
from llmens.workspace.llm_access import open_llm
from llmens.workspace.paths import Workspace
from tests.llm.asking import DANGER, connect, label
from tests.llm.scripted_server import DROP, Say

OLLAMA, GATEWAY = "http://localhost:11434/v1", "http://localhost:4000/v1"
CENT_A_THOUSAND = {"input": 0.0, "output": 10.0}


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


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize(
    "counted",
    [
        lambda tokens: {"completion_tokens": 20, "total_tokens": 500 + tokens},
        lambda tokens: {"completion_tokens": tokens, "total_tokens": None},
    ],
    ids=["hidden thinking", "an ignored limit"],
)
def test_the_cap_holds_when_replies_are_longer_than_their_limit(server, tmp_path, concurrency, counted):
    lengths, billed = [100, 100, *[1000, 700] * 20], []

    def respond(body):
        billed.append(tokens := lengths.pop(0))
        return Say(DANGER, more_usage={"prompt_tokens": 500, **counted(tokens)})

    server.respond = respond
    for _ in range(2):
        llm = connect(server.url, tmp_path, price=CENT_A_THOUSAND, max_cost_usd=0.05, concurrency=concurrency)
        with pytest.raises(UserError, match=r"Raise llm\.max_cost_usd"):
            label(llm, *range(40))
        assert billed == [100, 100, 1000, 700, 1000, 700]
        assert Budget(llm.settings, tmp_path).spent().cost_usd == pytest.approx(0.036)
        (tmp_path / "spent-openai.json").unlink(missing_ok=True)


def test_calls_run_side_by_side_while_the_cap_has_room_for_long_replies(server, tmp_path):
    together = threading.Barrier(3, timeout=60)

    def wait_for_the_others(body):
        if len(server.requests) <= 3:
            together.wait()

    server.respond = wait_for_the_others
    label(connect(server.url, tmp_path, price=CENT_A_THOUSAND, max_cost_usd=1.1, concurrency=8), *range(16))
    assert server.most_at_once == 3  # each may write 32,768 tokens, for $0.33


@pytest.mark.parametrize(
    "response", [Say(DANGER, usage=False), Say(DANGER, more_usage={"completion_tokens": -5, "total_tokens": "many"})]
)
def test_a_reply_without_a_count_is_charged_its_whole_limit(server, tmp_path, response):
    server.script = [response]
    llm = connect(server.url, tmp_path, price=CENT_A_THOUSAND)
    label(llm, 1)
    assert llm.calls[0]["cost_usd"] == pytest.approx(0.003)


@pytest.mark.parametrize(
    "response", [Say(DANGER, more_usage={"cost": 1.0}), Say(DANGER, headers={"x-litellm-response-cost": "1.0"})]
)
def test_the_default_cap_holds_for_the_cost_that_a_gateway_reports(server, tmp_path, response):
    server.respond = lambda body: response
    with pytest.raises(UserError, match=r"\$5 by default.*made 4 for \$4\.0000.*input: 0, output: 0"):
        label(connect(server.url, tmp_path, model="team-alias", concurrency=1, max_calls=99), *range(9))
    assert (
        len(label(connect(server.url, tmp_path, model="team-alias", price={"input": 0, "output": 0}), *range(9))) == 9
    )


@pytest.mark.parametrize(
    ("usage", "price", "millionths"),
    [
        ({"prompt_tokens_details": {"cache_write_tokens": 4000}}, None, 500),
        ({"prompt_tokens_details": {"cache_write_tokens": 1000, "cached_tokens": 2000}}, None, 100 + 125 + 20),
        ({"cache_creation_input_tokens": 4000}, {"input": 1, "output": 0}, 5000),
        ({"cache_creation_input_tokens": 4000}, {"input": 1, "output": 0, "cache_write": 2}, 8000),
    ],
)
def test_tokens_of_the_providers_cache_have_their_own_price(server, tmp_path, usage, price, millionths):
    """gpt-6-luna lists $0.10 for a million prompt tokens, $0.125 for written ones and $0.01 for those read."""
    server.script = [Say(DANGER, more_usage={"prompt_tokens": 4000, "completion_tokens": 1, **usage})]
    label(llm := connect(server.url, tmp_path, model="gpt-6-luna", price=price), 1)
    assert 1e6 * Budget(llm.settings, tmp_path).spent().cost_usd == pytest.approx(millionths, abs=1)


@pytest.mark.parametrize("lost", ["data/cache/spent-openai.json", "data/cache"], ids=["the ledger", "a fresh clone"])
def test_what_was_spent_outlasts_the_ledger_even_where_its_replies_are_gone(server, tmp_path, waits, lost):
    workspace = Workspace(tmp_path)
    output = workspace.output("maze", "label")

    def run(shades, **given):
        settings = LlmSettings(backend="openai", base_url=server.url, **given)
        staging_dir = workspace.new_staging_dir(output)
        with open_llm(settings, workspace, "maze", "label", staging_dir) as llm:
            label(llm, *shades)
        workspace.publish(staging_dir)
        return Budget(settings, workspace.cache).spent()

    server.script = [DROP]
    run([1, 2, 3], max_tokens=100)
    before = run([1, 2])  # replaces the output, and so the export of the first run's calls
    path = tmp_path / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(UserError, match="has made 6 for"):
        run([1, 2, 3], max_calls=6)
    assert run([1, 2]).cost_usd >= before.cost_usd > 0
    assert len(server.requests) == 6


def test_a_lost_ledger_is_counted_again_from_the_log_of_a_stage_that_failed(server, tmp_path, waits):
    workspace, settings = Workspace(tmp_path), LlmSettings(backend="openai", base_url=server.url, concurrency=1)
    server.script = [DROP, *[Say("")] * 8]
    with pytest.raises(UserError, match="empty"), open_llm(settings, workspace, "maze", "label", None) as llm:
        label(llm, *range(9))
    (workspace.cache / "spent-openai.json").unlink()
    with open_llm(settings, workspace, "maze", "label", None):
        assert Budget(settings, workspace.cache).spent().calls == 9


def test_a_damaged_export_of_calls_does_not_stop_its_stage_from_running_again(server, tmp_path, caplog):
    workspace, settings = Workspace(tmp_path), LlmSettings(backend="openai", base_url=server.url)
    with open_llm(settings, workspace, "maze", "label", workspace.output("maze", "label")) as llm:
        label(llm, 1)
    for path in [*tmp_path.glob("data/**/*.parquet"), *tmp_path.glob("data/**/spent-openai.json")]:
        path.write_bytes(b"{")
    with open_llm(settings, workspace, "maze", "label", None) as llm:
        label(llm, 1)
    assert Budget(settings, workspace.cache).spent().calls == len(server.requests) == 1
    assert "damaged" in caplog.text


def test_a_damaged_ledger_is_counted_again_from_the_replies(server, tmp_path):
    label(connect(server.url, tmp_path), 1, 2)
    (tmp_path / "spent-openai.json").write_text("{")
    with pytest.raises(UserError, match="has made 2 for"):
        label(connect(server.url, tmp_path, max_calls=2), 3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (None, 5.0)),
        ({"model": "gpt-4o-mini-2024-07-18"}, (None, 5.0)),
        ({"model": "unlisted"}, (2000, 5.0)),
        ({"max_calls": 9}, (9, 5.0)),
        ({"max_cost_usd": 20}, (None, 20.0)),
        ({"model": "unlisted", "base_url": OLLAMA}, (None, 5.0)),
        ({"model": "unlisted", "base_url": GATEWAY}, (2000, 5.0)),
    ],
)
def test_whatever_may_cost_money_has_a_cap(settings, expected, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    assert caps(LlmSettings(backend="openai", **settings)) == expected


@pytest.mark.parametrize("url", [None, OLLAMA, GATEWAY])
def test_a_cap_on_money_needs_a_price(url):
    given = {"backend": "openai", "model": "unlisted", "base_url": url, "max_cost_usd": 1.0}
    with pytest.raises(UserError, match=r"llm\.price"):
        caps(LlmSettings(**given))
    assert caps(LlmSettings(**given, price={"input": 0, "output": 0})) == (None, 1.0)


@pytest.mark.parametrize(
    ("url", "model", "dollars"),
    [
        (None, "gpt-4o-mini", 0.75),
        (None, "gpt-4o-2024-08-06", 12.5),
        (None, "unlisted", None),
        ("https://openrouter.ai/api/v1", "openai/gpt-4o-mini", 0.75),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-flash", 2.8),
        ("https://gateway.example/v1", "gpt-4o-mini", 0.75),
        ("https://gateway.example/v1", "mistral-small3.2", None),
        (GATEWAY, "gpt-4o-mini", 0.75),
        (GATEWAY, "anthropic/claude-haiku-4-5", 6.0),
        (GATEWAY, "gpt-oss-20b", 0),
        (GATEWAY, "deepseek-r1", 0),
        ("http://127.0.0.2:8000/v1", "Qwen/Qwen3-VL-8B-Instruct", 0),
        (OLLAMA, "gpt-4o-mini", 0),
        (OLLAMA, "mistral-small3.2", 0),
    ],
)
def test_the_price_follows_the_server_as_well_as_the_name(url, model, dollars):
    given = {"backend": "openai", "base_url": url, "model": model}
    assert cost_usd(LlmSettings(**given), 1e6, 1e6) == pytest.approx(dollars)
    assert cost_usd(LlmSettings(**given, price={"input": 1, "output": 2}), 1e6, 1e6) == 3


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
