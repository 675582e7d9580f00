"""Mean KL divergence from transformers' float32 logits, on real checkpoints and real text."""

import hashlib

import numpy as np
import pytest

from peers.tools import cached, convert, llama_cpp_logits, our_logits, prose_file, quantize, run_transformers

pytestmark = pytest.mark.peers

REPOSITORIES = {
    "smol135": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
WINDOWS, WINDOW_LENGTH = 4, 512


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def reference_for(model):
    """A folder with tokens.npy and logits.npy."""
    text = prose_file()

    def make(folder):
        folder.mkdir()
        run_transformers(REPOSITORIES[model], text, WINDOWS, WINDOW_LENGTH, folder)

    return cached(f"{model}-reference-{digest(text.read_bytes(), WINDOWS, WINDOW_LENGTH)}", make)


def file_for(model, quant):
    """We convert the F16 file, and llama.cpp makes the others from it."""
    if quant == "F16":
        return cached(f"{model}-f16.gguf", lambda path: convert(REPOSITORIES[model], path, "f16"))
    return cached(f"{model}-{quant.lower()}.gguf", lambda path: quantize(file_for(model, "F16"), path, quant))


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def mean_kl(engine, path, reference):
    divergences = []
    expected = np.load(reference / "logits.npy", mmap_mode="r")
    for wanted, got in zip(expected, engine(path, reference / "tokens.npy"), strict=True):
        for p, q in zip(map(log_softmax, wanted), map(log_softmax, got), strict=True):
            divergences.append(float((np.exp(p) * (p - q)).sum()))
    return float(np.mean(divergences))


def llama_cpp_kl(path, reference):
    name = f"{path.stem}-llama-cpp-kl-{digest(reference.name, path.stat().st_size, path.stat().st_mtime_ns)}.txt"
    return float(
        cached(name, lambda note: note.write_text(str(mean_kl(llama_cpp_logits, path, reference)))).read_text()
    )


@pytest.fixture
def measure(record_property):
    def our_kl_and_theirs(model, quant):
        path, reference = file_for(model, quant), reference_for(model)
        theirs = llama_cpp_kl(path, reference)
        ours = mean_kl(our_logits, path, reference)
        record_property("Model", REPOSITORIES[model].partition("/")[2])
        record_property("Type", quant)
        record_property("Our KL", f"{ours:.3g}")
        record_property("llama.cpp's KL", f"{theirs:.3g}")
        record_property("Ratio", f"{ours / theirs:.3f}")
        return ours, theirs

    return our_kl_and_theirs


@pytest.mark.parametrize(("model", "limit"), [("smol135", 1e-4), ("granite", 5e-4)])
def test_what_we_convert_matches_transformers_in_both_engines(measure, model, limit):
    ours, theirs = measure(model, "F16")
    assert ours < limit
    assert theirs < 10 * limit  # Its own rounding is not ours to judge; a wrong file is off by far more.


@pytest.mark.parametrize(
    ("model", "quant"),
    [
        *[("smol135", quant) for quant in ("BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0")],
        # SmolLM2-135M's rows are not whole K-quant blocks.
        *[("granite", quant) for quant in ("Q6_K", "Q5_K_M", "Q4_K_M")],
    ],
)
def test_we_are_as_close_as_llama_cpp_on_its_own_files(measure, model, quant):
    ours, theirs = measure(model, quant)
    assert ours <= 1.1 * theirs
