"""Kills, damage and dead servers end in the results of an unbroken run, or in a message with the cure."""

import json
import os
import shutil
import signal
import socket
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from llmens.core.errors import UserError
from tests.llm.scripted_server import HANG, Say
from tests.pipeline.workspaces import (
    assert_all_end,
    command,
    everything_played,
    finish,
    query,
    rooms_params,
    run,
    run_params,
    run_stages,
    start,
    wait_until,
    write_inputs,
)

pytestmark = pytest.mark.usefixtures("own_imports")

# Run at Python's start, this makes the nth write of a file go wrong.
SABOTAGE = """
import errno, itertools, os, signal
writes, sync = itertools.count(1), os.fsync
def fsync(file):
    if os.environ.get("FAULT") and next(writes) == int(os.environ["AT"]):
        if os.environ["FAULT"] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    sync(file)
os.fsync = fsync
"""
LONG_TRAINING = {"pair": [{"learner": "dqn", "steps": 10**7, "seeds": [0, 1]}]}


def at_startup(root, code):
    """The variables with which Python runs `code` before anything else."""
    (root / "startup").mkdir()
    (root / "startup/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(root / "startup"), os.environ.get("PYTHONPATH")]))}


def training(root):
    return len(list(root.glob("data/work/members/*/lock"))) == 2


@pytest.mark.slow
def test_a_kill_during_a_write_changes_no_result(rooms_run, copy, prefect):
    prefect = prefect | at_startup(copy, SABOTAGE)
    for folder in ("data/report", "data/work/jobs"):
        shutil.rmtree(copy / folder)
    for stage, write in {"sample": 4, "evaluate": 40}.items():
        run(copy, "llmens", stage, "rooms", status=-signal.SIGKILL, env={**prefect, "FAULT": "kill", "AT": str(write)})
    assert everything_played(copy) == (everything_played(rooms_run.root)[0], [])
    next(copy.glob("data/cache/replies/**/*.json")).write_text("{")
    run(copy, "llmens", "run", "--set", "runtime.workers=2", env=prefect)
    assert everything_played(copy) == everything_played(rooms_run.root)
    assert not list(copy.glob("data/studies/**/*.partial"))


@pytest.mark.slow
def test_a_cap_and_a_kill_cost_only_the_calls_in_flight(rooms_run, tmp_path, prefect, server):
    root = write_inputs(tmp_path, run_params(server.url))
    with pytest.raises(UserError, match="max_calls"):
        run_stages(root, "llm.max_calls=20")
    assert len(server.requests) == 20
    server.respond = lambda body: HANG if len(server.requests) > 40 else None
    process = start(root, "llmens", "label", "rooms", env=prefect)
    wait_until(lambda: len(server.requests) == 44, process)
    process.kill()
    process.communicate()
    server.respond = None
    run_stages(root)
    assert len(server.requests) == len(rooms_run.requests) + 4
    assert everything_played(root) == everything_played(rooms_run.root)
    assert query(root, "SELECT count(*) FROM llm_calls WHERE NOT cached AND status = 'ok'") == [
        (len(rooms_run.requests),)
    ]


def test_a_model_without_vision_is_found_before_training(tmp_path, server):
    server.script = [Say("I see no image.")]
    root = write_inputs(tmp_path, rooms_params(server.url, pools=LONG_TRAINING))
    with pytest.raises(UserError, match="seems not to see images"):
        command("plan", "-w", root)
    assert query(root, "SELECT stage, status FROM llm_calls") == [("plan", "unreadable")]


@pytest.mark.slow
def test_a_full_disk_is_named_and_harms_nothing(rooms_run, copy, prefect):
    prefect = prefect | at_startup(copy, SABOTAGE)
    output = run(copy, "llmens", "sample", "rooms", status=2, env={**prefect, "FAULT": "full", "AT": "2"})
    assert "the disk is full" in output
    assert everything_played(copy) == everything_played(rooms_run.root)


def test_a_failed_check_publishes_nothing(rooms_run, copy, monkeypatch):
    def lose_a_step(table, *rest, write=pq.write_table, **options):
        write(table[int("action" in table.schema.names) :], *rest, **options)

    shutil.rmtree(copy / "data/work/jobs")  # or no log would be written again
    monkeypatch.setattr(pq, "write_table", lose_a_step)
    with pytest.raises(UserError, match="nothing was published") as refusal:
        run_stages(copy, stages=["sample"])
    assert "a gap or a doubled step (not so in: sample agent:" in str(refusal.value)
    assert everything_played(copy) == everything_played(rooms_run.root)


def test_damaged_files_are_named_with_the_cure(copy):
    (copy / "data/studies/rooms/label/labellers/rules.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"rules\.safetensors is damaged.*Run `llmens label rooms`"):
        command("-w", copy, "export", "rooms", copy / "out", "--method", "llm_ens:rules")
    part = next(copy.glob("data/studies/rooms/sample/steps/*.parquet"))
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(UserError, match=rf"{part.name} is damaged.*Run `llmens sample rooms`"):
        run_stages(copy, stages=["aggregate"])


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_a_second_run_is_refused(tmp_path):
    root = write_inputs(tmp_path, rooms_params(pools=LONG_TRAINING, runtime={"workers": 2}))
    process = start(root, "llmens", "run")
    wait_until(lambda: training(root), process)
    children = psutil.Process(process.pid).children(recursive=True)
    assert any("llmens_flows.serve" in child.cmdline() for child in children)
    with pytest.raises(UserError, match="another llmens run is using"):
        command("-w", root, "run")
    assert query(root, "SELECT count(*) FROM steps") == [(0,)]
    os.killpg(process.pid, signal.SIGINT)
    assert "Stopped" in finish(process, 130)
    assert_all_end(children)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_plain_kill_does_not_wait_for_the_running_jobs(tmp_path, prefect, workers):
    root = write_inputs(tmp_path, rooms_params(pools=LONG_TRAINING, runtime={"workers": workers}))
    process = start(root, "llmens", "train", "rooms", env=prefect)
    wait_until(lambda: any(root.glob("data/work/members/*/lock")), process)
    children = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    assert "Stopped" in finish(process, 130)
    assert_all_end(children)


@pytest.mark.slow
def test_workers_do_not_outlive_a_killed_run_and_a_killed_worker_is_reported(tmp_path, prefect):
    for victim in ("run", "worker"):
        root = write_inputs(tmp_path / victim, rooms_params(pools=LONG_TRAINING, runtime={"workers": 2}))
        process = start(root, "llmens", "train", "rooms", env=prefect)
        wait_until(lambda root=root: training(root), process)
        children = psutil.Process(process.pid).children(recursive=True)
        if victim == "run":
            process.kill()
        else:
            next(child for child in children if "--multiprocessing-fork" in child.cmdline()).kill()
            assert "a worker process was killed" in finish(process, 2)
        assert_all_end(children)


def test_the_server_listens_on_loopback_and_rests_when_idle(prefect):
    server = psutil.Process(
        json.loads(Path(prefect["PREFECT_HOME"], "../data/prefect/server.json").resolve().read_text())["pid"]
    )
    assert {one.laddr.ip for one in server.net_connections() if one.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert min(server.cpu_percent(1) for _ in range(3)) < 25  # a flush interval below a second made it spin


@pytest.mark.slow
def test_a_dead_prefect_server_and_a_taken_port(tmp_path):
    root = write_inputs(tmp_path, rooms_params())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in run(root, "llmens", "ui", "--port", str(port), status=2)
    dead = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    assert "no Prefect server answers" in run(root, "llmens", "run", status=2, env=dead)

    process = start(root, "llmens", "run", env={"PREFECT_CLIENT_MAX_RETRIES": "0"})
    wait_until((root / "data/studies/rooms/train").exists, process)
    next(one for one in psutil.Process(process.pid).children() if "llmens_flows.serve" in one.cmdline()).kill()
    assert "the Prefect server stopped answering" in finish(process, 2)


def test_a_stage_under_dvc_uses_what_was_planned_or_stops(copy, prefect):
    command("plan", "-w", copy)
    params = json.loads((copy / "params.yaml").read_text())
    (copy / "params.yaml").write_text(json.dumps(params | {"sample": {"episodes": 2}}))
    run(copy, "llmens", "sample", "rooms", "--planned", env=prefect)
    assert query(copy, "SELECT count(*) FROM episodes WHERE phase = 'sample'") == [(10,)]
    (copy / "data/inputs/rules.yaml").write_text("one: state[0] > 2\nother: otherwise")
    with pytest.raises(UserError, match="has changed"):
        command("situations", "rooms", "--planned", "-w", copy)
