"""The cache and the budget when several processes share them, and when one is killed."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from llmens.llm.budget import Budget
from tests.llm.asking import connect, label
from tests.llm.scripted_server import HANG

_LABEL_TWELVE = """
import signal, sys
from pathlib import Path
from tests.llm.asking import connect, label
signal.signal(signal.SIGINT, signal.default_int_handler)
llm = connect(sys.argv[1], Path(sys.argv[2]), concurrency=2, max_calls=int(sys.argv[3]))
assert not {"openai", "torch", "transformers"} & set(sys.modules)
label(llm, *range(12))
"""


@contextmanager
def labelling(server, cache, max_calls=100):
    command = [sys.executable, "-c", _LABEL_TWELVE, server.url, str(cache), str(max_calls)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_processes_share_one_cap_and_never_pay_for_the_same_frame(server, tmp_path):
    with labelling(server, tmp_path, 7) as one, labelling(server, tmp_path, 7) as other:
        assert "Raise llm.max_calls" in one.communicate()[1]
        assert "Raise llm.max_calls" in other.communicate()[1]
    assert len({str(body["messages"]) for body in server.requests}) == len(server.requests) == 7


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_after_a_kill_only_the_calls_in_flight_are_paid_again(server, tmp_path, how):
    answers, hung = iter(range(5)), threading.Semaphore(0)

    def hang_after_five(body):
        if next(answers, None) is None:
            hung.release()
            return HANG
        return None

    server.respond = hang_after_five
    with labelling(server, tmp_path) as process:
        assert hung.acquire(timeout=100) and hung.acquire(timeout=100)
        process.send_signal(how)
        assert process.wait(timeout=60) != 0  # while the server still hangs
    server.respond = None
    llm = connect(server.url, tmp_path, max_cost_usd=0.02)  # so tight that a call waits for any other in flight
    assert [found.status for found in label(llm, *range(12))] == ["ok"] * 12
    assert len(server.requests) == Budget(llm.settings, tmp_path).spent().calls == 14
