import pytest

from support.mock_hub import use_as_hub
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
    server = MockWeb()
    server.list_on_boards(["Nova-8B", *ANCHORS])
    server.models = [checkpoint("acme/Nova-8B")]
    server.configs = {"acme/Nova-8B": config()}
    use_as_hub(server, tmp_path / "downloads", monkeypatch)
    monkeypatch.setenv("LLAMA_ENGINE_LEADERBOARDS", server.url)
    monkeypatch.setattr("llama.fit.models.catalogue.PROBE_SECONDS", 10)  # A busy machine is not a missing network.
    yield server
    server.stop()
