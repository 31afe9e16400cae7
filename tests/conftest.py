import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the suite runs one process a core
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.pop("OPENAI_API_KEY", None)
os.environ.pop("OPENAI_BASE_URL", None)
os.environ.pop("PREFECT_API_URL", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker, so that it is built once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("rooms" if "rooms_run" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def shared_agents():
    folder = Path(__file__).parents[2] / "shared" / "agents"
    if not folder.is_dir():
        pytest.skip("the public Stable-Baselines3 agents are not in ../shared/agents")
    return folder


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """The environment of commands that share one Prefect server, which saves each of them starting its own."""
    from tests.pipeline.workspaces import rooms_params, run, write_inputs

    root = write_inputs(tmp_path_factory.mktemp("ui"), rooms_params())
    [address] = re.findall(r"http://\S+", run(root, "llmens", "ui", "--background", "--port", "0"))
    yield {"PREFECT_API_URL": f"{address}/api", "PREFECT_HOME": str(root / "client")}
    run(root, "llmens", "ui", "--stop")
