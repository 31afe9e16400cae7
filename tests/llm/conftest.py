import ssl

import pytest

from llmens.llm import client
from tests.llm.scripted_server import ScriptedServer


@pytest.fixture(autouse=True)
def _no_certificates(monkeypatch, request):
    """The scripted server speaks plain HTTP, and reading the certificates is the slowest part of a new client."""
    if not request.node.get_closest_marker("slow"):  # a slow test may download a model
        monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)


@pytest.fixture
def server():
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are noted and not taken."""
    noted = []
    monkeypatch.setattr(client, "sleep", noted.append)
    return noted
