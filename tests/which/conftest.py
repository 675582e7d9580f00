import socket

import pytest

from support.mock_web import ANCHORS, MockWeb, checkpoint, config


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Unless a test asks for `web`, it is offline."""
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path / "cache" / "which"


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A mock that this process and its children use in place of the Hub and the leaderboards."""
    from huggingface_hub import constants

    server = MockWeb()
    server.list_on_boards(["Nova-8B", *ANCHORS])
    server.models = [checkpoint("acme/Nova-8B")]
    server.configs = {"acme/Nova-8B": config()}
    variables = {"HF_ENDPOINT": server.url, "LLAMA_ENGINE_LEADERBOARDS": server.url, "NO_PROXY": "*", "no_proxy": "*"}
    for name, value in (variables | {"HF_HUB_CACHE": str(tmp_path / "downloads")}).items():
        monkeypatch.setenv(name, value)
    for name in ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
        monkeypatch.setattr(constants, name, True)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    # The library has read its variables already.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("llama.fit.models.catalogue.PROBE_SECONDS", 10)  # A busy machine is not a missing network.

    look_up = socket.getaddrinfo

    def only_the_mock(host, port, *args, **options):
        if (host, port) != server.server_address:
            pytest.fail(f"a request was about to go to {host}:{port}")
        return look_up(host, port, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_mock)
    yield server
    server.stop()
