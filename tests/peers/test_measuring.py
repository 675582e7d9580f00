"""`llama perplexity` and `llama imatrix` against llama.cpp's tools of the same names."""

import json
import random
import re
import sys

import gguf
import numpy as np
import pytest

from llama.tools.imatrix_file import read_imatrix
from peers.tools import cached, convert, prose_file, quantize, run, run_llama_cpp_tool
from support.tiny_models import write_tiny_model

pytestmark = pytest.mark.peers

LLAMA = [sys.executable, "-m", "llama"]


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_text(
        "".join(random.Random(0).choices(["the ", *"abcdefghij 012.\n"], k=2000))
    )
    return path


def compare_perplexities(name, model, text, n_ctx, n_chunks, record_property):
    arguments = ["-m", model, "-f", text, "-c", n_ctx]
    # It sometimes ends before its last lines are out, so it is given a chunk to spare.
    options = ["--chunks", n_chunks + 1, "-b", n_ctx, "--ppl-output-type", 1]
    theirs = run_llama_cpp_tool("llama-perplexity", *arguments, *options)
    # A row for each chunk: its place, the perplexity so far, its logarithm, and the error of that.
    rows = re.findall(r"^ *\d+ +([\d.]+) +[\d.]+ +([\d.]+)$", theirs, re.MULTILINE)
    value, error = map(float, rows[n_chunks - 1])
    printed = run(*LLAMA, "perplexity", *arguments, "--chunks", n_chunks, "--json")
    ours = json.JSONDecoder().raw_decode(printed)[0]["models"][0]["perplexity"]
    record_property("Model", name)
    record_property("Our perplexity", f"{ours['value']:.4f} ± {ours['error']:.4f}")
    record_property("llama.cpp's", f"{value:.4f} ± {value * error:.4f}")
    record_property("Difference", f"{ours['value'] / value - 1:+.3%}")
    assert (ours["value"], ours["error"]) == pytest.approx((value, value * error), rel=0.005)


def test_perplexity_of_a_real_model(record_property):
    model = cached("smol135-f16.gguf", lambda path: convert("HuggingFaceTB/SmolLM2-135M-Instruct", path, "f16"))
    compare_perplexities("SmolLM2-135M-Instruct", model, prose_file(), 512, 3, record_property)


@pytest.mark.parametrize("add_bos", [False, True])
def test_perplexity_of_chunks_so_short_that_every_token_shows(tmp_path, text, add_bos, record_property):
    model = write_tiny_model(tmp_path / "model.gguf", add_bos=add_bos)
    compare_perplexities(f"Random, {'with' if add_bos else 'no'} BOS", model, text, 8, 4, record_property)


def contents(path):
    reader = gguf.GGUFReader(path)
    return {key: field.contents() for key, field in reader.fields.items()}, {t.name: t.data for t in reader.tensors}


def distance(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(("arch", "options"), [("llama", []), ("llama", ["--process-output"]), ("granitemoe", [])])
def test_importance_matrices_agree_and_each_side_reads_the_others(tmp_path, text, arch, options, record_property):
    model = write_tiny_model(tmp_path / "model.gguf", arch, "F32", tied=False, add_bos=True)
    ours, theirs, old, merged = (tmp_path / name for name in ("ours.gguf", "theirs.gguf", "old.dat", "merged.gguf"))
    arguments = ["-m", model, "-f", text, "-c", 128, "--chunks", 4, *options]
    run(*LLAMA, "imatrix", *arguments, "-o", ours)
    run_llama_cpp_tool("llama-imatrix", *arguments, "-b", 128, "-o", theirs)
    run_llama_cpp_tool("llama-imatrix", *arguments, "-b", 128, "-o", old, "--output-format", "dat")

    (our_keys, our_tensors), (their_keys, their_tensors) = contents(ours), contents(theirs)
    assert our_keys == their_keys | {"imatrix.datasets": [text.name]}
    assert [(name, a.shape) for name, a in our_tensors.items()] == [
        (name, a.shape) for name, a in their_tensors.items()
    ]
    counts = [(our_tensors[name], their_tensors[name]) for name in our_tensors if name.endswith(".counts")]
    moved = max(np.abs(one - other).sum() / 2 for one, other in counts)
    worst = max(distance(our_tensors[name], their_tensors[name]) for name in our_tensors)
    record_property("Importance matrix", " ".join([arch, *options]))
    record_property("Worst relative distance", f"{worst:.1e}")
    record_property("Tokens routed otherwise", f"{moved:.0f}")
    assert all(one.sum() == other.sum() for one, other in counts)
    assert moved <= 2  # Rounding decides between experts whose scores all but tie.
    assert worst < (0.01 if moved else 1e-3)

    expected = read_imatrix(ours).importance
    run_llama_cpp_tool("llama-imatrix", "-m", model, "--in-file", f"{ours},{theirs}", *options, "-o", merged)
    for path in theirs, old, merged:
        found = read_imatrix(path).importance
        assert {name: a.shape for name, a in found.items()} == {name: a.shape for name, a in expected.items()}
        assert max(distance(found[name], expected[name]) for name in expected) < 0.01

    def weights_quantized_with(*imatrix):
        quantize(model, tmp_path / "quantized.gguf", "Q4_K_S", *imatrix)
        tensors = [t for t in gguf.GGUFReader(tmp_path / "quantized.gguf").tensors if t.name in expected]
        return np.concatenate([gguf.dequantize(t.data, t.tensor_type).ravel() for t in tensors])

    with_theirs = weights_quantized_with("--imatrix", theirs)
    without = distance(weights_quantized_with(), with_theirs)
    assert distance(weights_quantized_with("--imatrix", ours), with_theirs) < without / 4
