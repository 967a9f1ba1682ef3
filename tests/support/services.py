"""Fixtures for models behind an API. tests/conftest.py or a test module imports them."""

import pytest

from support.endpoint import Endpoint
from support.loopback import KEY, Loopback


@pytest.fixture
def server(monkeypatch):
    """A `Loopback`, whose key is in the environment. Set `server.respond` to shape its replies."""
    for name in ("GEMINI_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    with Loopback() as loopback:
        yield loopback


@pytest.fixture
def server_without_ray(server, without_ray):
    """The same, for runs whose workers are in this process."""
    return server


@pytest.fixture
def endpoint(monkeypatch):
    """An `Endpoint`. Each recogniser's key is in the environment, and so is `ASR_KEY`."""
    for name in ("ASR_KEY", "AZURE_SPEECH_KEY", "GOOGLE_API_KEY", "DEEPGRAM_API_KEY", "ELEVENLABS_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    with Endpoint() as found:
        yield found
