import pytest

import llama
from media.case import write_model
from support.chat_models import TEMPLATES, write_chat_model
from support.scripted_models import write_scripted_model
from support.servers import running


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    """It has Hermes' format for tools, and <think>."""
    path = tmp_path_factory.mktemp("server") / "chat.gguf"
    return llama.Model(write_chat_model(path, chat_template=TEMPLATES["hermes"]))


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    return llama.Model(write_model("idefics3", tmp_path_factory.mktemp("vision")))


@pytest.fixture(scope="session")
def endless_model(tmp_path_factory):
    """After an "a", or in a chat, it writes "a" for as long as it may. After a "b" it writes "cd" and ends."""
    path = tmp_path_factory.mktemp("server") / "endless.gguf"
    return llama.Model(write_scripted_model(path, b"\naa", b"bcd", n_ctx_train=1 << 20))


@pytest.fixture(scope="session")
def _shared_server(chat_model):
    with running(chat_model, max_tokens=2000) as server:
        yield server


@pytest.fixture
def server(_shared_server):
    """Tell it what to write with `server.say(...)`. Otherwise it writes at random."""
    _shared_server.say()
    return _shared_server


@pytest.fixture(scope="session")
def endless(endless_model):
    with running(endless_model) as server:
        yield server
