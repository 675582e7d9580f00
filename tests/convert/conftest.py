import pytest

from support.mock_hub import MockHub, use_as_hub


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock Hub, which this process and its children use in place of the real one."""
    server = MockHub(tmp_path / "hub")
    use_as_hub(server, tmp_path / "downloads", monkeypatch)
    yield server
    server.stop()
