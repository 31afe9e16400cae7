import shutil
import sys
from types import SimpleNamespace

import pytest

from tests.llm.scripted_server import ScriptedServer
from tests.pipeline import rooms
from tests.pipeline.workspaces import SITUATIONS, by_colour, command, run, run_params, write_inputs


@pytest.fixture
def server():
    with ScriptedServer(choose=by_colour, situations=SITUATIONS) as running:
        yield running


@pytest.fixture
def own_imports(monkeypatch):
    """Let commands run in this process without leaving a workspace's modules behind."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "rooms", rooms)  # the name that the workspaces know it by
    yield
    for name in ("mine", "helper", "deep", "tools", "worlds"):
        sys.modules.pop(name, None)


@pytest.fixture
def printed(capsys, own_imports):
    """Run a command that starts no flow in this process, and give what it printed."""

    def output(*words):
        capsys.readouterr()
        command(*words)
        return capsys.readouterr().out

    return output


@pytest.fixture
def copy(rooms_run, tmp_path, monkeypatch):
    """A copy of that run, whose module this process takes to lie where a command would find it."""
    monkeypatch.setattr(rooms.__spec__, "origin", str(tmp_path / "copy/data/inputs/rooms.py"))
    return shutil.copytree(rooms_run.root, tmp_path / "copy")


@pytest.fixture(scope="session")
def rooms_run(tmp_path_factory, prefect):
    """One unbroken run with every labeller. Its server is gone afterwards. Tests must leave its files as they are."""
    with ScriptedServer(choose=by_colour, situations=SITUATIONS) as server:
        root = write_inputs(tmp_path_factory.mktemp("rooms"), run_params(server.url))
        estimate = run(root, "llmens", "estimate")
        output = run(root, "llmens", "run", env={**prefect, "OPENAI_API_KEY": "sk-never-stored"})
    return SimpleNamespace(root=root, estimate=estimate, output=output, requests=server.requests)
