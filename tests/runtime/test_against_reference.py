"""Whole models: the reference backend against numpy, and the CPU backend against the reference."""

import gguf
import numpy as np
import pytest

import llama
from support.tiny_models import RARER_TYPES, WEIGHT_TYPES, decoded, write_tiny_model

IDS = np.random.default_rng(0).integers(0, 256, 70)


def logits_of(path, **options):
    return llama.Context(llama.Model(path, **options)).decode(IDS, all_logits=True)


def relative_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def numpy_logits(path):
    """The forward pass in float64, on weights that the gguf package decodes."""
    reader = gguf.GGUFReader(path)
    tensors = {t.name: decoded(t.data, t.tensor_type).astype(np.float64) for t in reader.tensors}
    arch = reader.fields["general.architecture"].contents()

    def key(name, default=None):
        field = reader.fields.get(f"{arch}.{name}")
        return field.contents() if field else default

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * tensors[f"{name}.weight"]

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].swapaxes(-1, -2) + tensors.get(f"{name}.bias", 0)

    def heads(x):
        x = x.reshape(len(IDS), -1, size).swapaxes(0, 1)
        return x.repeat(key("attention.head_count") // len(x), axis=0)

    def rotate(x):
        turned = (x[..., :rotary:2] + 1j * x[..., 1:rotary:2]) * np.exp(1j * angles)
        return np.concatenate([np.ascontiguousarray(turned).view(np.float64), x[..., rotary:]], axis=-1)

    def mlp(x, name):
        gate = linear(x, name.format("gate"))
        return linear(gate / (1 + np.exp(-gate)) * linear(x, name.format("up")), name.format("down"))

    size, rotary = key("attention.key_length"), key("rope.dimension_count")
    frequencies = key("rope.freq_base") ** (-np.arange(0, rotary, 2) / rotary) / tensors.get("rope_freqs.weight", 1)
    angles = np.outer(np.arange(len(IDS)) / key("rope.scaling.factor", 1), frequencies)
    future = np.triu(np.full((len(IDS), len(IDS)), -np.inf), 1)

    x = tensors["token_embd.weight"][IDS] * key("embedding_scale", 1)
    for layer in (f"blk.{i}" for i in range(key("block_count"))):
        q, k, v = (heads(linear(norm(x, f"{layer}.attn_norm"), f"{layer}.attn_{part}")) for part in "qkv")
        q, k, v = rotate(q), rotate(k).astype(np.float16), v.astype(np.float16)
        attended = softmax(q @ k.swapaxes(1, 2) * key("attention.scale", size**-0.5) + future) @ v
        x = x + key("residual_scale", 1) * linear(np.hstack(attended), f"{layer}.attn_output")
        h = norm(x, f"{layer}.ffn_norm")
        if used := key("expert_used_count"):
            scores = linear(h, f"{layer}.ffn_gate_inp")
            shares = softmax(np.where(scores >= np.sort(scores)[:, [-used]], scores, -np.inf))
            h = np.einsum("te,etd->td", shares, mlp(h, layer + ".ffn_{}_exps"))
        else:
            h = mlp(h, layer + ".ffn_{}")
        x = x + key("residual_scale", 1) * h
    return linear(norm(x, "output_norm"), "output" if "output.weight" in tensors else "token_embd") / key(
        "logit_scale", 1
    )


MODELS = {
    "tied": {},
    "untied with biases": {"tied": False, "biases": True},
    "rope factors": {"rope_factors": True},
    "partial linear rope": {"metadata": {"llama.rope.dimension_count": 24, "llama.rope.scaling.factor": 4.0}},
    "one key head": {"n_head": 7, "n_head_kv": 1, "head_size": 80},
    "odd sizes": {"n_embd": 37, "n_ff": 51, "n_head": 3, "n_head_kv": 3, "head_size": 10},
    "granite": {"arch": "granite"},
    "experts": {"arch": "granitemoe", "n_embd": 72, "n_ff": 41},
}


@pytest.mark.parametrize(
    "options", [*MODELS.values(), *({"weight_type": t} for t in WEIGHT_TYPES)], ids=[*MODELS, *WEIGHT_TYPES]
)
def test_the_reference_matches_numpy(tmp_path, options):
    path = write_tiny_model(tmp_path / "model.gguf", **options)
    # Now and then the two round a key or a value to neighbouring halves.
    assert relative_errors(logits_of(path, device="reference"), numpy_logits(path)).max() < 3e-4


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_the_cpu_matches_the_reference_on_float_weights(tmp_path, tier, options):
    path = write_tiny_model(tmp_path / "model.gguf", **options)
    assert relative_errors(logits_of(path), logits_of(path, device="reference")).max() < 3e-4


@pytest.mark.parametrize("weight_type", [*WEIGHT_TYPES, *RARER_TYPES, "mixed"])
def test_the_cpu_matches_numpy_on_every_weight_type(tmp_path, tier, weight_type):
    path = write_tiny_model(tmp_path / "model.gguf", weight_type=weight_type, n_ff=512)
    # Quantized weights meet activations in eight bits. tests/native checks each kernel without that rounding.
    assert relative_errors(logits_of(path), numpy_logits(path)).mean() < (
        3e-4 if weight_type in {"F32", "F16", "BF16"} else 0.05
    )
