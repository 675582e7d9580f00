"""Calibrating a named mix, which rounds with error feedback."""

import numpy as np
import pytest

import llama
import llama.gguf
from llama.tools.split import split
from quantize.models import TEXT_TOKENS, kl_between, write_text
from support.tiny_models import write_tiny_model

KEYS = "blk.0.attn_k.weight"
LEVEL_TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4", "NVFP4"]
LEVEL_TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"]
CODEBOOK_TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
NARROW = {"n_layer": 1, "n_ff": 32, "n_head": 1, "n_head_kv": 1, "head_size": 40}  # 32 rows of keys, and a few more


def correlate(tensors):
    """Gives the first layer inputs that lie near a few directions."""
    rng, (n_vocab, width) = np.random.default_rng(2), (261, tensors["output_norm.weight"][0].size)
    table = rng.standard_normal((n_vocab, 12)) @ rng.standard_normal((12, width)) + rng.standard_normal(
        (n_vocab, width)
    )
    tensors["token_embd.weight"] = ((table / 50).astype(np.float32), "F32")


def weights_of(path, name):
    return llama.gguf.read(path).tensors[name].decode()


def first_inputs(path):
    embedded = weights_of(path, "token_embd.weight")[TEXT_TOKENS]
    return embedded / np.sqrt((embedded**2).mean(axis=1, keepdims=True)) * weights_of(path, "blk.0.attn_norm.weight")


def calibrated(source, out, text, name, weight_type, **options):
    options = {"n_ctx": 64, "n_chunks": 8, "n_threads": 1} | options
    llama.quantize(source, out, "F32", tensor_types={name: weight_type}, calibrate=text, progress=False, **options)
    return weights_of(out, name)


def share_of_plain_error(source, found, weight_type):
    """In the first layer's keys, against rounding that knows each column's importance."""
    inputs, exact = first_inputs(source), weights_of(source, KEYS)
    plain = llama.gguf.encode(exact, weight_type, importance=(inputs**2).mean(axis=0)).decode()
    return (((found - exact) @ inputs.T) ** 2).sum() / (((plain - exact) @ inputs.T) ** 2).sum()


@pytest.fixture(scope="module")
def correlated(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("feedback") / "m.gguf", n_embd=512, edit=correlate, **NARROW)


@pytest.mark.parametrize("weight_type", LEVEL_TYPES + CODEBOOK_TYPES)
def test_errors_cancel_in_the_product(correlated, out, text, weight_type):
    found = calibrated(correlated, out, text, KEYS, weight_type)
    assert share_of_plain_error(correlated, found, weight_type) < (0.15 if weight_type in LEVEL_TYPES else 0.25)


def test_a_wide_matrix_goes_in_stretches(tmp_path, out, text):
    source = write_tiny_model(tmp_path / "wide.gguf", n_embd=4096 + 96, edit=correlate, **NARROW)
    found = calibrated(source, out, text, KEYS, "Q4_0", n_chunks=2)
    assert share_of_plain_error(source, found, "Q4_0") < 0.25


def test_a_few_tokens_do_little_harm_to_other_inputs(correlated, out, tmp_path, caplog):
    found = calibrated(correlated, out, write_text(tmp_path / "short.txt", 8), KEYS, "Q4_0", n_ctx=8, n_chunks=1)
    exact = weights_of(correlated, KEYS)
    assert ((found - exact) ** 2).sum() < 1.25 * ((llama.gguf.encode(exact, "Q4_0").decode() - exact) ** 2).sum()
    assert "8 tokens are few" in caplog.text


@pytest.mark.parametrize("weight_type", ["Q4_0", "TQ2_0"])
def test_weights_on_the_grid_stay_exact(tmp_path, out, text, weight_type):
    exact = np.random.default_rng(0).integers(-1, 2, (40, 256)).astype(np.float32) / 16
    source = write_tiny_model(tmp_path / "m.gguf", edit=lambda t: t.update({KEYS: (exact, "F32")}), **NARROW)
    np.testing.assert_array_equal(calibrated(source, out, text, KEYS, weight_type), exact)


def test_each_expert_goes_by_its_own_tokens(tmp_path, out, text):
    name, router = "blk.0.ffn_up_exps.weight", "blk.0.ffn_gate_inp.weight"

    def edit(tensors):
        tensors["blk.0.attn_output.weight"][0][:] = 0
        tensors["blk.0.ffn_norm.weight"] = tensors["blk.0.attn_norm.weight"]
        scores = tensors[router][0].view(np.float32)
        scores[1:] = [-scores[0], 0 * scores[0]]  # The last never wins.

    source = write_tiny_model(tmp_path / "m.gguf", "granitemoe", n_expert=3, n_expert_used=1, edit=edit, **NARROW)
    exact, inputs = weights_of(source, name), first_inputs(source)
    found, plain = calibrated(source, out, text, name, "Q4_0", n_chunks=32), llama.gguf.encode(exact, "Q4_0").decode()
    chosen = (inputs @ weights_of(source, router).T).argmax(axis=1)
    for expert in (0, 1):
        errors = [(((each - exact)[expert] @ inputs[chosen == expert].T) ** 2).sum() for each in (found, plain)]
        assert errors[0] < 0.3 * errors[1]
    np.testing.assert_array_equal(found[2], plain[2])


def test_the_whole_model_gains_and_keeps_its_types(dense, out, text, tmp_path):
    plain = llama.quantize(dense, tmp_path / "plain.gguf", "Q3_K_M")
    result = llama.quantize(dense, out, "Q3_K_M", calibrate=text, n_ctx=128, n_chunks=8)
    assert (result.mix, result.tensor_types) == ("Q3_K_M", plain.tensor_types)
    assert result.file_bytes == out.stat().st_size
    assert kl_between(dense, out) < 0.6 * kl_between(dense, plain.path)
    metadata = llama.gguf.read(out).metadata
    assert (metadata["quantize.imatrix.dataset"], metadata["quantize.imatrix.chunks_count"]) == (text.name, 8)


def test_a_text_serves_the_mixes_that_need_importance(correlated, out, text):
    result = llama.quantize(correlated, out, "IQ2_XS", calibrate=text, n_ctx=64, n_chunks=1)
    assert result.tensor_types[KEYS] == "IQ2_XS"


def test_a_split_model_stays_split(dense, out, text, tmp_path):
    first = next(iter(split(dense, tmp_path / "part", max_tensors=12)))
    options = {"calibrate": text, "n_ctx": 32, "n_chunks": 1}
    parts = llama.quantize(first, out, "Q4_0", keep_split=True, **options)
    whole = llama.quantize(dense, tmp_path / "whole.gguf", "Q4_0", **options)
    assert parts.path.name == "model-00001-of-00003.gguf"
    assert kl_between(whole.path, parts.path) == 0
