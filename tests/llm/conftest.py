import ssl

import pytest

from llmens.llm import client
from tests.llm.scripted_server import ScriptedServer


@pytest.fixture
def server(monkeypatch):
    """The scripted server speaks plain HTTP, and reading the certificates is the slowest part of a new client."""
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are noted and not taken."""
    noted = []
    monkeypatch.setattr(client, "sleep", noted.append)
    return noted
