"""A real Ray head and workers on loopback."""

import contextlib
import secrets
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.pipeline.workspaces import (
    everything_played,
    finish,
    query,
    rooms_params,
    run,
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


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def kill(node):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    node.wait()


class Cluster:
    def __init__(self, home):
        # Without this file a head asks the clouds' metadata services where it runs, even with usage statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        self.env["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        self.address, self.nodes, self.home = free_address(), [], home

    def add(self, *options, **variables):
        common = ["--block", "--node-ip-address=127.0.0.1", "--disable-usage-stats", "--object-store-memory=80000000"]
        node = start(
            self.home, "ray", "start", *common, *options, env={**self.env, **variables, "PYTHONUNBUFFERED": "1"}
        )
        self.nodes.append(node)
        assert any("Ray runtime started" in line for line in node.stdout)
        return node

    def add_worker(self, **variables):
        return self.add(f"--address={self.address}", "--num-cpus=2", "--num-gpus=0", **variables)


@pytest.fixture
def cluster():
    pytest.importorskip("prefect_ray", reason="the extra `ray` is not installed")
    with tempfile.TemporaryDirectory() as home:  # the paths of Ray's sockets must be short
        cluster = Cluster(Path(home))
        try:
            port = cluster.address.partition(":")[2]
            cluster.add("--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={home}")
            yield cluster
        finally:
            for node in reversed(cluster.nodes):
                kill(node)


def test_results_equal_the_local_engines_though_a_worker_is_killed(tmp_path, cluster, prefect, server):
    params = rooms_params(server.url, labellers=["llm", "rules"])
    params["studies"]["second"] = params["studies"]["rooms"] | {"seed": 1}
    params["pools"]["pair"].append({"learner": "dqn", "steps": 600})
    params["evaluate"]["methods"] = ["llm_ens", "search:rules", "sampled_vote"]
    local, remote = (write_inputs(tmp_path / name, params) for name in ("local", "remote"))
    (remote / "data/inputs/rooms.py").write_text(STALL + (remote / "data/inputs/rooms.py").read_text())
    on_ray = ["llmens", "run", "--set", f"runtime={{engine: ray, address: '{cluster.address}'}}"]
    env = {**prefect, **cluster.env}

    doomed = cluster.add_worker(SIGN=str(tmp_path / "sign"))
    process = start(remote, *on_ray, "--set", "llm.max_calls=50", env=env)
    wait_until((tmp_path / "sign").exists, process)
    kill(doomed)
    cluster.add_worker()
    assert "max_calls" in finish(process, 2)
    assert len(server.requests) == 50  # by both studies together

    run(remote, *on_ray, env=env)
    run(local, "llmens", "run", env=prefect)
    assert everything_played(remote) == everything_played(local)
    assert query(remote, "SELECT DISTINCT study FROM results ORDER BY 1") == [("rooms",), ("second",)]


def test_a_head_that_does_not_answer_is_found_before_any_work(tmp_path):
    root = write_inputs(tmp_path, rooms_params(runtime={"engine": "ray", "address": free_address()}))
    assert "no Ray head answers" in run(root, "llmens", "run", status=2)
