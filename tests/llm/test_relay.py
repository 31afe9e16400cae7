"""The relay of `benchmarks/`, with the real client."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from benchmarks.relay import Relay, replaying
from llmens.core.errors import UserError
from llmens.llm.client import Llm
from llmens.llm.messages import Request
from llmens.llm.settings import LlmSettings


@pytest.fixture
def relay(tmp_path):
    with Relay(tmp_path / "relay", 0, 60) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def ask(relay, cache):
    llm = Llm(LlmSettings(backend="openai", base_url=relay.url, model="relayed"), cache, study="a", stage="label")
    return llm.ask(Request("generate", "What is 2 ± 1?", 10), lambda answer: (answer.text, "ok"))


def answer(request):
    request.with_name(request.name.replace("request.md", "reply.txt")).write_text("1 to 3 ✓", encoding="utf-8")


def test_a_request_waits_for_its_file_and_a_kept_reply_is_replayed(relay, tmp_path):
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(ask, relay, tmp_path / "cache")
        while not (requests := list(relay.folder.glob("*.request.md"))) and not asked.done():
            time.sleep(0.02)
        assert [one.read_text(encoding="utf-8") for one in requests] == ["What is 2 ± 1?\n"]
        answer(requests[0])
    relay.wait = 0
    assert asked.result() == ask(relay, tmp_path / "new cache") == "1 to 3 ✓"


def test_a_run_that_is_not_answered_stops_and_goes_on_later(relay, tmp_path):
    relay.wait = 0
    with pytest.raises(UserError, match=r"no \w+\.reply\.txt yet"):
        ask(relay, tmp_path)
    answer(*relay.folder.glob("*.request.md"))
    assert ask(relay, tmp_path) == "1 to 3 ✓"


def test_a_replay_answers_with_the_nearest_stored_request_and_says_so(tmp_path, capsys):
    for name, request in (("a", "Why is it so?"), ("b", "What is 3 ± 1?")):
        (tmp_path / f"{name}.request.md").write_text(f"{request}\n", encoding="utf-8")
        (tmp_path / f"{name}.reply.txt").write_text(name)
    with replaying(tmp_path) as url:
        assert ask(SimpleNamespace(url=url), tmp_path / "cache") == "b"
    assert "not stored" in capsys.readouterr().out and len(list(tmp_path.glob("*.md"))) == 2
