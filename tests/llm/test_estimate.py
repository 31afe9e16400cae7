import pytest

from llmens.llm.settings import LlmSettings
from llmens.situations.generate import generate_situations, shipped_description
from llmens.situations.labellers.llm import LlmLabeller
from llmens.stages.estimate import estimate_usage
from tests.llm.asking import TWO, connect, label, snapshot
from tests.llm.scripted_server import Say

DESCRIPTION = shipped_description("MsPacman")


def run(llm):
    llm.calls.clear()
    situations = generate_situations(llm, "MsPacman", DESCRIPTION)
    LlmLabeller(llm, "MsPacman", DESCRIPTION, situations).label([snapshot(shade) for shade in range(20)])
    totals = (sum(call[column] for call in llm.calls) for column in ("prompt_tokens", "completion_tokens", "cost_usd"))
    return len(llm.calls), *totals


def test_an_estimate_from_prices_alone_makes_no_call_and_is_within_a_fifth(server, tmp_path):
    llm = connect(server.url, tmp_path)
    usage = estimate_usage(llm.settings, tmp_path, DESCRIPTION, [], generations=1, labels=20)
    assert server.requests == []
    calls, prompt_tokens, completion_tokens, cost = run(llm)
    # How much a model will write cannot be known beforehand, but it is about a hundredth of the tokens.
    tokens = usage.prompt_tokens + usage.completion_tokens
    assert (usage.calls, tokens, usage.cost_usd) == pytest.approx((calls, prompt_tokens + completion_tokens, cost), 0.2)
    measured = estimate_usage(llm.settings, tmp_path, DESCRIPTION, TWO, generations=1, labels=20)
    assert measured[:4] == pytest.approx((calls, prompt_tokens, completion_tokens, cost), rel=0.01)


def test_the_preflight_teaches_it_what_an_unknown_model_charges_for_an_image(server, tmp_path):
    llm = connect(server.url, tmp_path, model="unlisted")
    llm.check()
    usage = estimate_usage(llm.settings, tmp_path, DESCRIPTION, [], generations=1, labels=20)
    assert usage.prompt_tokens == pytest.approx(run(llm)[1], rel=0.2)


def test_stored_replies_of_this_model_alone_set_the_means(server, tmp_path):
    server.script = [Say("word " * 100), Say("word " * 200), Say("word")]
    llm = connect(server.url, tmp_path)
    label(llm, 1, 2)
    label(connect(server.url, tmp_path, model="other"), 1)
    assert estimate_usage(llm.settings, tmp_path, "", TWO, generations=0, labels=10).completion_tokens == 1500


def test_money_follows_the_price(tmp_path):
    def cost(**settings):
        return estimate_usage(LlmSettings(**settings), tmp_path, "", TWO, generations=0, labels=100_000).cost_usd

    mini = {"backend": "openai", "model": "gpt-4o-mini"}
    assert 42.5 < cost(**mini) < 48  # 2,833 tokens a frame at $0.15 a million, and some text
    assert cost(**mini, price={"input": 0.3, "output": 1.2}) == pytest.approx(2 * cost(**mini))
    assert cost(backend="openai", model="unlisted") is None
    assert cost() == 0
