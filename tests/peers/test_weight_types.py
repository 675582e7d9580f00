"""Every weight type, as llama.cpp writes it, in both engines. The weights are random.

Divergence from the float model is mostly the quantizer's doing, and could hide a small fault in a kernel. Divergence
from the scalar reference on the same file is the engine's alone.
"""

import gguf
import numpy as np
import pytest

import llama
from llama.tools.imatrix import collect_statistics
from llama.tools.imatrix_file import write_statistics
from peers.tools import cached, llama_cpp_logits, our_logits, quantize
from support.tiny_models import write_tiny_model

pytestmark = pytest.mark.peers

TYPES = [
    *("Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "Q6_K", "Q5_K", "Q4_K", "Q3_K", "Q2_K"),
    *("IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"),
    *("TQ2_0", "TQ1_0", "MXFP4", "NVFP4", "Q1_0"),
]


def log_probabilities(windows):
    logits = np.concatenate(list(windows)).astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def mean_kl(log_p, log_q):
    return float((np.exp(log_p) * (log_p - log_q)).sum(axis=1).mean())


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    """A folder with the model, an importance matrix and the tokens; and the model's predictions."""
    folder, rng = tmp_path_factory.mktemp("floats"), np.random.default_rng(0)
    with llama.Model(write_tiny_model(folder / "model.gguf", weight_type="F32", n_ff=512)) as model:
        text = bytes(rng.integers(32, 127, 1024).tolist()).decode()
        write_statistics(collect_statistics(model, text, n_ctx=128, process_output=True), folder / "imatrix.gguf")
    np.save(folder / "tokens.npy", rng.integers(0, 258, (4, 96)))
    return folder, log_probabilities(our_logits(folder / "model.gguf", folder / "tokens.npy", "reference"))


@pytest.mark.parametrize("kind", TYPES)
def test_we_are_as_close_as_llama_cpp(floats, kind, record_property):
    folder, exact = floats
    # Not every type has a mix of its own name to pass with --pure, so the type is set for each tensor instead.
    options = ["--imatrix", folder / "imatrix.gguf", "--token-embedding-type", kind, "--tensor-type", f"blk={kind}"]
    path = cached(f"random-{kind.lower()}.gguf", lambda path: quantize(folder / "model.gguf", path, "Q8_0", *options))
    assert {t.tensor_type.name for t in gguf.GGUFReader(path).tensors if len(t.shape) > 1} == {kind}

    tokens = folder / "tokens.npy"
    reference = log_probabilities(our_logits(path, tokens, "reference"))
    engines = [log_probabilities(engine(path, tokens)) for engine in (our_logits, llama_cpp_logits)]
    ours, theirs = (mean_kl(exact, found) for found in engines)
    our_own, their_own = (mean_kl(reference, found) for found in engines)
    record_property("Type", kind)
    record_property("Our KL", f"{ours:.3g}")
    record_property("llama.cpp's KL", f"{theirs:.3g}")
    record_property("Ratio", f"{ours / theirs:.3f}")
    record_property("Ours from the reference", f"{our_own:.1e}")
    record_property("llama.cpp's from the reference", f"{their_own:.1e}")
    assert ours <= 1.1 * theirs
    assert our_own <= 1.1 * their_own
    assert their_own < 2e-3  # Or the reference itself would be reading the file wrongly.
