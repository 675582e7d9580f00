import random

import pytest

from support.tiny_models import write_tiny_model


@pytest.fixture(scope="session")
def text():
    return "".join(random.Random(0).choices(["the ", "thin ", "cat", "é", ".\n", *"abcdefgh 01234"], k=400))


@pytest.fixture(scope="session")
def text_path(text, tmp_path_factory):
    (path := tmp_path_factory.mktemp("texts") / "my tëxt.txt").write_bytes(text.encode())
    return path


@pytest.fixture(scope="session")
def quantized(tmp_path_factory):
    """The `tiny` model's weights, rounded."""
    folder = tmp_path_factory.mktemp("quantized")
    return [write_tiny_model(folder / f"tiny-{kind}.gguf", weight_type=kind) for kind in ("Q8_0", "Q4_0")]


@pytest.fixture(scope="session")
def experts_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("experts") / "experts.gguf", "granitemoe", n_ff=64)


@pytest.fixture(scope="session", params=["F16", "Q8_0", "Q4_K"])
def nan_path(tmp_path_factory, request):
    """Quantized weights meet quantized inputs, and rounding to integers must not hide the NaN."""

    def edit(tensors):
        tensors["blk.0.attn_norm.weight"][0][3] = float("nan")

    return write_tiny_model(tmp_path_factory.mktemp("damaged") / "nan.gguf", weight_type=request.param, edit=edit)
