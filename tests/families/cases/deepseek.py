from families.case import SMALL, Case

YARN = {"type": "yarn", "factor": 8, "original_max_position_embeddings": 64, "mscale": 0.707, "mscale_all_dim": 0.707}
LITE = SMALL | {
    "model_type": "deepseek_v2",
    "num_key_value_heads": 4,
    "q_lora_rank": None,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 24,
    "rope_scaling": YARN,
    "first_k_dense_replace": 1,
    "n_routed_experts": 4,
    "n_shared_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "topk_group": 1,
}
GROUPS = {"q_lora_rank": 32, "n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 4}
V2 = LITE | GROUPS | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 4.0}
V3 = (
    LITE
    | GROUPS
    | {"model_type": "deepseek_v3", "n_shared_experts": 1, "rope_scaling": YARN | {"mscale": 1, "mscale_all_dim": 1}}
)


def with_prediction_head(shapes):
    """V3 has one more layer, which guesses the token after the next."""
    return shapes | {"model.layers.2.enorm.weight": [64], "model.layers.2.input_layernorm.weight": [64]}


CASES = {
    "deepseek2-lite": Case(LITE, [{"rope_scaling": YARN | {"mscale": 1, "mscale_all_dim": 1}}]),
    "deepseek2-v2": Case(
        V2,
        [{"topk_method": "greedy"}, {"routed_scaling_factor": 1.0}],
        llama_cpp_differs="it ranks groups by their best two experts",
    ),
    "deepseek2-v3": Case(
        V3,
        [{"topk_group": 4}, {"norm_topk_prob": False}, {"routed_scaling_factor": 1.0}],
        {"correction_bias": lambda noise: 0.1 * noise},
        with_prediction_head,
    ),
}
