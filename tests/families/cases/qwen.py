from families.case import SMALL, Case

QWEN2 = SMALL | {"model_type": "qwen2", "rope_theta": 1e6, "use_sliding_window": False, "sliding_window": 24}
QWEN3 = QWEN2 | {"model_type": "qwen3", "head_dim": 32}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
EXPERTS = {
    "model_type": "qwen3_moe",
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}

CASES = {
    "qwen2": Case(QWEN2 | {"tie_word_embeddings": True}, [{"use_sliding_window": True, "max_window_layers": 0}]),
    "qwen2-window": Case(
        QWEN2 | {"use_sliding_window": True, "max_window_layers": 1},
        [{"max_window_layers": 0}],
        llama_cpp_differs="it ignores the window",
    ),
    "qwen3-yarn": Case(
        QWEN3 | {"rope_scaling": YARN}, [{"rope_scaling": None}, {"rope_scaling": YARN | {"attention_factor": 1.0}}]
    ),
    "qwen3moe": Case(QWEN3 | EXPERTS, [{"norm_topk_prob": False}, {"num_experts_per_tok": 3}]),
}
