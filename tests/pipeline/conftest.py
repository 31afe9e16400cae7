from types import SimpleNamespace

import pytest

from tests.llm.scripted_server import ScriptedServer
from tests.pipeline.workspaces import SITUATIONS, by_colour, rooms_params, run, write_inputs


@pytest.fixture
def server():
    with ScriptedServer(choose=by_colour, situations=SITUATIONS) as running:
        yield running


@pytest.fixture(scope="session")
def rooms_run(tmp_path_factory, prefect):
    """One unbroken run with every labeller. Its server is gone afterwards. Tests must leave its files as they are."""
    with ScriptedServer(choose=by_colour, situations=SITUATIONS) as server:
        root = write_inputs(tmp_path_factory.mktemp("rooms"), rooms_params(server.url))
        estimate = run(root, "llmens", "estimate")
        output = run(root, "llmens", "run", env={**prefect, "OPENAI_API_KEY": "sk-never-stored"})
    return SimpleNamespace(root=root, estimate=estimate, output=output, requests=server.requests)
