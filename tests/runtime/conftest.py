import pytest

import llama


@pytest.fixture(params=["avx512", "avxvnni", "avx2", "i8mm", "dotprod", "baseline"])
def tier(request, monkeypatch, tiny_path):
    """Makes the models that a test loads use one instruction set."""
    monkeypatch.setenv("LLAMA_CPU_TIER", request.param)
    try:
        llama.Model(tiny_path).close()
    except llama.BackendError:
        pytest.skip(f"this machine lacks {request.param}")
    return request.param
