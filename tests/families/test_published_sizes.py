"""The cases are tiny. These models have published sizes, or at least such heads and whole K-quant blocks."""

import math
import os

import gguf
import numpy as np
import pytest

import llama
import llama.gguf
from families.case import Case, overlaid
from families.published import CONFIGS, describe, layer_types
from families.tasks import Decoder
from llama.convert.recipes import Recipe
from llama.tools.quantize import quantize

pytestmark = pytest.mark.slow


def write_hollow(path, metadata, layout, matrix_type="Q4_0"):
    """Its weights are zeros that take no room on disk."""
    writer, total = gguf.GGUFWriter(path, metadata.pop("general.architecture")), 0
    for key, value in metadata.items():
        plain = np.asarray(value).tolist()
        writer.add_key_value(key, plain, gguf.GGUFValueType.get_type(plain))
    for tensor in layout:
        kind = gguf.GGMLQuantizationType["F32" if tensor.quant_class == "exact" else matrix_type]
        weights_in_block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(tensor.shape) // weights_in_block * block_bytes
        writer.add_tensor_info(tensor.name, tensor.shape[::-1], np.dtype(np.float32), size, kind)
        total += size + writer.data_alignment
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + writer.data_alignment + total)
    return path


@pytest.mark.parametrize(
    ("name", "n_tensors", "billions"),
    [
        ("Qwen2.5-7B", 339, 7.62),
        ("Qwen3-4B", 398, 4.02),
        ("Qwen3-30B-A3B", 579, 30.53),
        ("Qwen2.5-VL-7B", 339, 7.62),
        ("Qwen3-VL-30B-A3B", 579, 30.53),
        ("Qwen3.5-9B", 427, 8.95),
        ("Qwen3.5-35B-A3B", 733, 34.66),
        ("gemma-3-1b", 340, 1.00),
        ("gemma-3-4b", 444, 3.88),
        ("gemma-4-E4B", 666, 7.46),
        ("gemma-4-26B-A4B", 658, 25.23),
        ("gpt-oss-20b", 459, 20.91),
        ("Ministral-3-3B", 236, 3.43),
        ("Phi-4-mini", 196, 3.84),
        ("DeepSeek-V3", 1086, 671.03),
    ],
)
def test_a_model_of_full_size_loads_with_its_whole_context(name, n_tensors, billions, tmp_path):
    metadata, layout = describe(CONFIGS[name], tmp_path)
    assert len(layout) == n_tensors
    path = write_hollow(tmp_path / "hollow.gguf", metadata, layout)
    with llama.Model(path, repack=False) as model, llama.Context(model, n_threads=1) as context:
        assert round(model.n_params / 1e9, 2) == billions
        assert context.n_ctx == model.n_ctx_train
    path.unlink()


NARROW = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
FEW_EXPERTS = {"num_experts": 4, "moe_intermediate_size": 256}
GEMMA4 = layer_types("sliding_attention", 2, 4) | {"sliding_window": 100}
SHRINKING = {
    "Qwen3-4B": {},
    "Qwen3.5-9B": layer_types("linear_attention", 2, 2),
    "Qwen3.5-35B-A3B": layer_types("linear_attention", 2, 2) | FEW_EXPERTS | {"num_experts_per_tok": 2},
    "gemma-4-E4B": GEMMA4 | {"num_kv_shared_layers": 2},
    "gemma-4-26B-A4B": GEMMA4 | FEW_EXPERTS | {"top_k_experts": 2},
    "Phi-4-mini": {"head_dim": 128},
    "DeepSeek-V3": {"num_attention_heads": 16, "q_lora_rank": 256, "first_k_dense_replace": 1}
    | {"n_routed_experts": 16, "moe_intermediate_size": 256, "n_group": 2, "topk_group": 1},
}
RANDOM = Case({}, weights={"ssm_a$": lambda noise: -np.exp(noise - 2), "q_norm": lambda noise: 0.1 + 0.02 * noise})


def values_of(tensor):
    if tensor.name.startswith("rope_"):
        return Recipe.parse(tensor.recipes).apply(None)
    return RANDOM.tensor(tensor.name, tensor.shape[::-1])


@pytest.mark.parametrize("name", SHRINKING)
def test_k_quants_give_the_logits_of_their_decoded_weights(name, tmp_path):
    metadata, layout = describe(overlaid(CONFIGS[name], NARROW | SHRINKING[name]), tmp_path)
    floats, quantized = tmp_path / "floats.gguf", tmp_path / "quantized.gguf"
    llama.gguf.write(floats, metadata, {tensor.name: values_of(tensor) for tensor in layout})
    quantize(floats, quantized, "Q4_K_M", progress=False)
    tensors = llama.gguf.read(quantized).tensors
    assert {"Q4_K", "Q6_K"} <= {tensor.type for tensor in tensors.values()}
    llama.gguf.write(floats, metadata, {key: tensor.decode() for key, tensor in tensors.items()})

    task = Decoder()
    outputs, expected = task.ours(quantized), task.ours(floats)
    # Only the activations' eight bits differ. The median, because they tip a few choices of experts.
    assert np.median(np.linalg.norm(outputs - expected, axis=-1) / np.linalg.norm(expected, axis=-1)) < 0.15
    task.check_same_bits(quantized, outputs)

    # The reference does not round activations, so it is a close check on heads of these sizes.
    with llama.Model(quantized, device="reference") as model, llama.Context(model, 8, 1) as context:
        np.testing.assert_allclose(context.decode(task.tokens[:8], all_logits=True), expected[:8], atol=0.01)
