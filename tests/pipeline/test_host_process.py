"""The library leaves its host's process as it found it, and no dependency sends usage data."""

import sys

import pytest

from llmens.core.telemetry import hub_telemetry_off
from tests.pipeline.workspaces import command, run

VARIABLES = ["DO_NOT_TRACK", "DVC_NO_ANALYTICS", "HF_HUB_DISABLE_TELEMETRY", "PREFECT_SERVER_ANALYTICS_ENABLED"]
HOST = """
import gc, logging, os, signal, sys, threading, warnings

def state():
    loggers = [logging.getLogger(name) for name in ("", "llmens")]
    return {
        "variables": dict(os.environ),
        "loggers": [(one.level, one.propagate, list(one.handlers)) for one in loggers],
        "threads": threading.active_count(),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signals": [signal.getsignal(one) for one in (signal.SIGINT, signal.SIGTERM)],
        "path": list(sys.path),
    }

before, filters = state(), list(warnings.filters)
import llmens
assert (state(), warnings.filters) == (before, filters)

import cv2, numpy, torch  # what these do when they are imported is their own affair
before = state(), cv2.getNumThreads(), torch.get_num_threads()
ensemble = llmens.load(sys.argv[1], functions={"left": lambda _: 0, "right": lambda _: 1})
assert ensemble.predict(numpy.ones(1, numpy.float32))[0] == 1
after = state(), cv2.getNumThreads(), torch.get_num_threads()
assert after == before, (set(after[0]["variables"]) - set(before[0]["variables"]), after[1:], before[1:])
"""


@pytest.fixture(autouse=True)
def no_opt_out(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


def test_importing_loading_and_predicting_change_nothing_in_the_process(rooms_run, tmp_path, own_imports):
    command("export", "rooms", tmp_path, "-w", rooms_run.root, "--method", "llm_ens:rules")
    run(tmp_path, sys.executable, "-c", HOST, tmp_path)


@pytest.mark.parametrize("package", ["llmens_flows", "llmens_tasks"])
def test_the_flows_and_tasks_switch_telemetry_off_unless_the_user_chose(tmp_path, package):
    code = f"import os, {package}; print(*map(os.environ.get, {VARIABLES}))"
    assert run(tmp_path, sys.executable, "-c", code, env={"DO_NOT_TRACK": "0"}) == "0 1 1 false\n"


def test_the_hubs_telemetry_is_off_during_a_download_only(monkeypatch):
    from huggingface_hub import constants, utils

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    with hub_telemetry_off():
        assert "torch/" not in utils.build_hf_headers(token=False)["user-agent"]
    assert "torch/" in utils.build_hf_headers(token=False)["user-agent"]
