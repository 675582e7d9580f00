from families.case import SMALL, Case

LLAMA = SMALL | {"model_type": "llama", "rope_theta": 5000.0}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

CASES = {
    "llama": Case(LLAMA, [{"rope_theta": 10000.0}]),
    "llama-biases-wide-heads": Case(
        LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 64, "num_key_value_heads": 1},
        [{"attention_bias": False}, {"mlp_bias": False}],
    ),
    "llama-rope-factors": Case(LLAMA | {"rope_scaling": LLAMA3_ROPE}, [{"rope_scaling": None}]),
    "llama-rope-linear-mha-tied": Case(
        LLAMA
        | {"rope_scaling": {"type": "linear", "factor": 4.0}, "num_key_value_heads": 4, "tie_word_embeddings": True},
        [{"rope_scaling": None}],
    ),
}
