"""Tiny seeded transformers models, converted by us and run by both engines.

Our logits show that the engine is right. llama.cpp's on the same file show that the file follows the published
conventions, and so that other people's files will load.
"""

import json

import numpy as np
import pytest

from peers.tools import convert, llama_cpp_logits, our_logits, run_transformers

pytestmark = pytest.mark.peers

TOLERANCE = 5e-3  # The weights are F32, but both engines keep K and V in F16.

PLAIN_ROPE = {"rope_type": "default", "rope_theta": 5000.0}
LLAMA = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_parameters": PLAIN_ROPE,
    "tie_word_embeddings": False,
}
LLAMA3_ROPE = PLAIN_ROPE | {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MULTIPLIERS = {
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.1,
    "logits_scaling": 3.0,
}
GRANITE = LLAMA | MULTIPLIERS | {"model_type": "granite"}
EXPERTS = {"model_type": "granitemoe", "intermediate_size": 64, "num_local_experts": 6, "num_experts_per_tok": 2}


def case(config, *controls):
    """Each control turns one feature off, to show that the logits would reveal an engine that ignored it."""
    return {"config": config, "controls": controls}


CASES = {
    "llama-gqa": case(LLAMA, {"rope_parameters": PLAIN_ROPE | {"rope_theta": 10000.0}}),
    "llama-mha-tied": case(LLAMA | {"num_key_value_heads": 4, "tie_word_embeddings": True}),
    "llama-wide-heads": case(LLAMA | {"head_dim": 64, "num_key_value_heads": 1}),
    "llama-biases": case(
        LLAMA | {"attention_bias": True, "mlp_bias": True}, {"attention_bias": False}, {"mlp_bias": False}
    ),
    "llama-rope-factors": case(LLAMA | {"rope_parameters": LLAMA3_ROPE}, {"rope_parameters": PLAIN_ROPE}),
    "llama-rope-linear": case(
        LLAMA | {"rope_parameters": PLAIN_ROPE | {"rope_type": "linear", "factor": 4.0}},
        {"rope_parameters": PLAIN_ROPE},
    ),
    "granite": case(GRANITE, {"attention_multiplier": 32**-0.5}, *({name: 1.0} for name in MULTIPLIERS)),
    "granitemoe": case(GRANITE | EXPERTS, {"num_experts_per_tok": 1}, {"num_experts_per_tok": 3}),
}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    run_transformers("tiny", json.dumps(CASES), folder)
    return folder


def worst_error(logits, expected):
    """The relative RMS error of the position where it is highest."""
    return float((np.linalg.norm(logits - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())


@pytest.mark.parametrize("name", CASES)
def test_both_engines_match_transformers_on_our_file(name, checkpoints, tmp_path, record_property):
    folder, path = checkpoints / name, tmp_path / "model.gguf"
    expected = np.load(folder / "logits.npy")
    for index, control in enumerate(CASES[name]["controls"]):
        assert worst_error(np.load(folder / f"control-{index}.npy"), expected) > 5 * TOLERANCE, control

    convert(folder, path, "f32")
    theirs, ours = (
        worst_error(np.stack(list(engine(path, folder / "tokens.npy"))), expected)
        for engine in (llama_cpp_logits, our_logits)
    )
    record_property("Tiny model", name)
    record_property("Our error", f"{ours:.1e}")
    record_property("llama.cpp's error", f"{theirs:.1e}")
    assert ours < TOLERANCE
    assert theirs < TOLERANCE
