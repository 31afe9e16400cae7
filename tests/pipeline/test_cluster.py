"""A real Ray head and workers on loopback."""

import secrets
import socket
import tempfile
from pathlib import Path

import pytest

from llmens.core.errors import UserError
from tests.pipeline.workspaces import (
    command,
    everything_played,
    finish,
    query,
    rooms_params,
    run,
    run_stages,
    start,
    wait_until,
    write_inputs,
)

# A job on the first worker leaves a sign, and then waits to be killed.
STALL = """
import os, pathlib, time
if os.environ.get("SIGN"):
    pathlib.Path(os.environ["SIGN"]).touch()
    time.sleep(600)
"""
NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80_000_000}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory() as home:  # the paths of Ray's sockets must be short
        # Without this file a head asks the clouds' metadata services where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        monkeypatch.setenv("HOME", home)
        monkeypatch.setenv("RAY_TMPDIR", home)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps every server on loopback
        monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        utilities = pytest.importorskip("ray.cluster_utils", reason="the extra `ray` is not installed")
        head = {**NODE, "num_cpus": 0, "include_dashboard": False}
        cluster = utilities.Cluster(initialize_head=True, head_node_args=head)
        yield cluster
        cluster.shutdown()


@pytest.mark.slow
def test_results_equal_the_local_engines_though_a_worker_is_killed(
    tmp_path, prefect, cluster, server, monkeypatch, own_imports
):
    params = rooms_params(server.url, labellers=["llm", "rules"])
    params["studies"]["second"] = params["studies"]["rooms"] | {"seed": 1}
    params["pools"]["pair"].append({"learner": "dqn", "steps": 600})
    params["evaluate"]["methods"] = ["llm_ens", "search:rules", "sampled_vote"]
    local, remote = (write_inputs(tmp_path / name, params) for name in ("local", "remote"))
    (remote / "data/inputs/rooms.py").write_text(STALL + (remote / "data/inputs/rooms.py").read_text())
    on_ray = ["llmens", "run", "--set", f"runtime={{engine: ray, address: '{cluster.address}'}}"]

    monkeypatch.setenv("SIGN", str(tmp_path / "sign"))
    doomed = cluster.add_node(**NODE)
    monkeypatch.delenv("SIGN")
    process = start(remote, *on_ray, "--set", "llm.max_calls=50", env=prefect)
    wait_until((tmp_path / "sign").exists, process)
    cluster.remove_node(doomed, allow_graceful=False)
    cluster.add_node(**NODE)
    assert "max_calls" in finish(process, 2)
    assert len(server.requests) == 50  # by both studies together

    run(remote, *on_ray, env=prefect)
    run_stages(local)
    assert everything_played(remote) == everything_played(local)
    assert query(remote, "SELECT DISTINCT study FROM results ORDER BY 1") == [("rooms",), ("second",)]


def test_a_head_that_does_not_answer_is_found_before_any_work(tmp_path, own_imports):
    root = write_inputs(tmp_path, rooms_params(runtime={"engine": "ray", "address": free_address()}))
    with pytest.raises(UserError, match="no Ray head answers"):
        command("plan", "-w", root)
