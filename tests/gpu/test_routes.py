import pytest

import llama
from routes.test_recording import TOKENS, routes_of
from support.tiny_models import write_tiny_model


@pytest.mark.parametrize("placement", [{}, {"n_gpu_layers": 2}, {"cpu_moe": True}])
def test_routes_are_the_cpus_under_any_placement(gpu, tmp_path, placement):
    path = write_tiny_model(tmp_path / "sparse.gguf", "granitemoe", "F32", n_layer=3, n_ff=64)
    pieces = [TOKENS[:20], [3], [4]]
    expected = routes_of(llama.Model(path, device="cpu"), pieces, all_logits=False, n_ubatch=8)
    model = llama.Model(path, device=gpu, **placement)
    plain, guessing = (routes_of(model, pieces, all_logits=False, early=early, n_ubatch=8) for early in (False, True))
    assert (plain.experts == guessing.experts).all()
    # Rounding may change the order of a near tie.
    assert (plain.experts == expected.experts).mean() > 0.97
    assert (guessing.early == expected.early).mean() > 0.97
