"""Machines unlike the one that llmens was built on."""

import shutil
import socket
import sys

import pytest
import torch

from llmens.core.errors import UserError
from llmens.workspace.jobs import run_job
from tests.pipeline.workspaces import BIN, CHECKOUT, rooms_params, run, write_inputs


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", "pyproject.toml", "requirements.txt", "requirements-dev.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    return tmp_path


def test_make_names_every_installed_program_by_its_path(clone):
    """Apple's make 3.81 does not look for a bare command in the PATH that the Makefile exports."""
    recipes = run(clone, "make", "--dry-run", "--no-print-directory", "repro", "test", "test-slow", "bench")
    programs = {next(word for word in line.split() if "=" not in word) for line in recipes.splitlines()}
    assert ".venv/bin/dvc" in programs
    assert programs.isdisjoint(path.name for path in BIN.iterdir())


def test_make_refuses_a_wrong_python_before_it_installs_anything(clone):
    old = clone / "python3.9"
    old.write_text(f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 9, 0)\nexec(sys.argv[2])\n")
    old.chmod(0o755)
    assert "needs Python 3.11, 3.12 or 3.13" in run(clone, "make", "repro", f"PYTHON={old}", status=2)
    assert not (clone / ".venv").exists()


def test_the_demo_installs_nothing_that_lacks_a_wheel_somewhere():
    pinned = {line.partition("==")[0].lower() for line in (CHECKOUT / "requirements.txt").read_text().splitlines()}
    assert "gymnasium" in pinned and pinned.isdisjoint({"box2d", "ray", "transformers"})


def test_no_request_for_the_prefect_server_goes_to_a_proxy(tmp_path, prefect):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = dict.fromkeys(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"], address)
        run(
            write_inputs(tmp_path, rooms_params()),
            "llmens",
            "train",
            "rooms",
            env=prefect | env | {"NO_PROXY": "", "no_proxy": ""},
        )
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(
    ("error", "expected", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), UserError, r'"train a".*lower runtime\.workers'),
        (RuntimeError("CUDA error: out of memory"), UserError, r'"train a".*lower runtime\.workers'),
        (RuntimeError("CUDA error: misaligned address"), RuntimeError, "misaligned"),
    ],
)
def test_only_a_full_gpu_is_blamed_on_the_number_of_workers(error, expected, message):
    def fail(_device, _on_progress):
        raise error

    with pytest.raises(expected, match=message):
        run_job("train a", fail, "cpu", calls_llm=False)
