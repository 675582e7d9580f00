import pytest

import llama
from tools.conftest import experts_path, text, text_path  # noqa: F401


@pytest.fixture(scope="session")
def sparse(experts_path):  # noqa: F811
    return llama.Model(experts_path, device="cpu")
