import pytest

from convert.conftest import cache, hub  # noqa: F401 (fixtures)
from quantize.models import write_text
from support.tiny_models import write_tiny_model


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("quantize") / "dense modèle.gguf", tied=False, biases=True)


@pytest.fixture(scope="session")
def moe(tmp_path_factory):
    path = tmp_path_factory.mktemp("quantize") / "moe.gguf"
    return write_tiny_model(path, "granitemoe", n_layer=1, n_expert=3, n_expert_used=2)


@pytest.fixture
def out(tmp_path):
    """A path in a folder that holds nothing else."""
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "model.gguf"


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("quantize") / "texte à lire.txt", 2048)
