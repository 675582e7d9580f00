import pytest

import llama
from support.embedders import converted, write_case


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """It has 160 positions, and adds a token on each side of a text."""
    return llama.Model(converted(write_case(tmp_path_factory.mktemp("bert") / "model", "bert", "mean")))


@pytest.fixture(scope="session")
def reranker(tmp_path_factory):
    return llama.Model(converted(write_case(tmp_path_factory.mktemp("reranker") / "model", "bert-reranker")))
