"""Inputs for the quantizer, written with the `gguf` package."""

import math
import os

import gguf
import numpy as np

import llama

MIXES = [
    *("F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_1", "Q5_0", "Q5_K_M", "Q5_K_S", "Q4_1", "Q4_0", "Q4_K_M", "Q4_K_S"),
    *("IQ4_NL", "IQ4_XS", "NVFP4", "MXFP4_MOE", "Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS"),
    *("Q2_K", "Q2_K_S", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0", "Q1_0"),
]


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def logits_of(path):
    with llama.Model(path) as model, llama.Context(model, n_ctx=64) as context:
        return context.decode(list(range(40, 56)), all_logits=True)


def planned(source, mix, **options):
    return llama.quantize(source, None, mix, dry_run=True, progress=False, **options).tensor_types


def random_importance(model):
    """For every matrix in a layer: [experts, columns]."""
    rng = np.random.default_rng(1)
    shapes = {name: [*map(int, t.shape), 1] for name, t in tensors_of(model).items() if name.startswith("blk.")}
    return {name: rng.uniform(0.2, 5, (shape[2], shape[0])) for name, shape in shapes.items() if len(shape) > 2}


def write_imatrix(path, importance):
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["texts/calibration.txt"])
    writer.add_uint32("imatrix.chunk_count", 7)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, values in importance.items():
        writer.add_tensor(f"{name}.in_sum2", values.astype(np.float32))
        writer.add_tensor(f"{name}.counts", np.ones((len(values), 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_hollow_model(path, arch="llama", *, n_layer=16, width=256, group=1, n_expert=0, tied=False, extra=None):
    """A model of any size whose weights are zeros that take no room on disk."""
    writer = gguf.GGUFWriter(path, arch)
    sizes = {"context_length": 64, "embedding_length": width, "feed_forward_length": width, "block_count": n_layer}
    sizes |= {"attention.head_count": 8, "attention.head_count_kv": 8 // group, "vocab_size": 64}
    sizes |= {"expert_count": n_expert, "expert_used_count": 2} if n_expert else {}
    for key, value in sizes.items():
        writer.add_uint32(f"{arch}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")

    bank, suffix = ((n_expert,), "_exps") if n_expert else ((), "")
    layer = {"attn_q": (width, width), "attn_k": (width // group, width), "attn_v": (width // group, width)}
    layer |= {"attn_output": (width, width)}
    layer |= {f"ffn_{name}{suffix}": (*bank, width, width) for name in ("gate", "up", "down")}
    shapes = dict.fromkeys(["token_embd.weight"] if tied else ["token_embd.weight", "output.weight"], (64, width))
    shapes |= {f"blk.{i}.{name}.weight": shape for i in range(n_layer) for name, shape in layer.items()}
    shapes |= extra or {}
    for name, shape in shapes.items():
        writer.add_tensor_info(name, shape, np.dtype(np.float16), 2 * math.prod(shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + 32 + sum(2 * math.prod(shape) + 32 for shape in shapes.values()))
    return path


TEXT_TOKENS = np.array([*range(ord("!"), ord("t")), *range(ord("u"), ord("~"))])  # no "t", which merges


def write_text(path, n_tokens):
    """Random characters, each of which is one of a tiny model's tokens."""
    path.write_bytes(bytes(np.random.default_rng(0).choice(TEXT_TOKENS, n_tokens).tolist()))
    return path


def kl_between(base, model):
    def log_probabilities(path):
        with llama.Model(path) as loaded, llama.Context(loaded, n_ctx=128) as context:
            logits = context.decode(np.random.default_rng(1).choice(TEXT_TOKENS, 128).tolist(), all_logits=True)
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    expected, found = log_probabilities(base), log_probabilities(model)
    return (np.exp(expected) * (expected - found)).sum(axis=1).mean()
