import socket

import pytest

from support.mock_hub import MockHub


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock Hub, which this process and its children use in place of the real one."""
    from huggingface_hub import constants

    server = MockHub(tmp_path / "hub")
    downloads = str(tmp_path / "downloads")
    for name, value in {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": downloads, "NO_PROXY": "*", "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)
    for name in ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
        monkeypatch.setattr(constants, name, True)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    # The library has read its variables already.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", downloads)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    look_up = socket.getaddrinfo

    def only_the_mock(host, port, *args, **options):
        if (host, port) != server.server_address:
            pytest.fail(f"a request was about to go to {host}:{port}")
        return look_up(host, port, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_mock)
    yield server
    server.stop()
