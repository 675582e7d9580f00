import pytest
from hypothesis import settings

import llama
from support.tiny_models import write_tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.fixture(scope="session")
def tiny(tiny_path):
    with llama.Model(tiny_path) as model:
        yield model


@pytest.fixture(scope="session")
def slow_path(tmp_path_factory):
    """A model on which a prompt of 30,000 tokens takes long enough to interrupt, on any machine."""
    return write_tiny_model(tmp_path_factory.mktemp("models") / "slow.gguf", n_layer=8, n_ctx_train=1 << 16)
