"""llama.cpp's logits on our files against transformers' on the checkpoints, which proves the files' conventions."""

import numpy as np
import pytest

from llama.convert import convert
from support.checkpoints import write_checkpoint

pytestmark = pytest.mark.peers

GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False, "head_dim": 32}),
        ("llama", {"rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}}),
        ("mistral", {"sliding_window": None}),
        ("granite", GRANITE),
        ("granitemoe", GRANITE),
    ],
)
def test_llama_cpp_runs_our_files_as_transformers_runs_the_checkpoints(tmp_path, model_type, settings):
    llama_cpp, torch, transformers = map(pytest.importorskip, ["llama_cpp", "torch", "transformers"])
    write_checkpoint(folder := tmp_path / "model", model_type, **settings)
    tokens = np.random.default_rng(0).integers(0, 256, 64).tolist()

    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = reference(torch.tensor([tokens])).logits[0].detach().numpy()
    path = convert(folder, tmp_path / "model.gguf", "f32")
    peer = llama_cpp.Llama(str(path), n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    peer.eval(tokens)
    # What remains comes from the peer's F16 cache.
    np.testing.assert_allclose(peer.scores[: len(tokens)], expected, atol=0.02 * expected.std())
