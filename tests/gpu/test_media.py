import json

import pytest

import llama
from families.case import worst_error
from media.case import all_cases, fixture_path, write_model

CASES = all_cases()


@pytest.mark.parametrize("n_gpu_layers", [-1, 1])
@pytest.mark.parametrize(
    "name", [name if name == "gemma3" else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_projectors_match_transformers(name, n_gpu_layers, gpu, tmp_path):
    path = write_model(name, tmp_path)
    with llama.Model(path, device=gpu, n_gpu_layers=n_gpu_layers) as model:
        assert f"the projector on {gpu}" in model.placement
    logits = CASES[name].task.ours(path, device=gpu, n_gpu_layers=n_gpu_layers)
    assert worst_error(logits, json.loads(fixture_path(name).read_text())["outputs"]) < CASES[name].tolerance
