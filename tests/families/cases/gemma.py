from families.case import SMALL, Case

GEMMA = SMALL | {"head_dim": 32, "sliding_window": 24, "hidden_activation": "gelu_pytorch_tanh"}
CENTRED_NORMS = {r"norm\.weight": lambda noise: 0.3 * noise}  # They are stored less one.
NO_WINDOW, SILU = {"sliding_window": 512}, {"hidden_activation": "silu"}
ONE_TOKEN_WIDER = {"sliding_window": 25}

GEMMA2 = GEMMA | {
    "model_type": "gemma2",
    "query_pre_attn_scalar": 32,
    "attn_logit_softcapping": 2.0,
    "final_logit_softcapping": 3.0,
}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "query_pre_attn_scalar": 32, "num_hidden_layers": 7}
SIGLIP = {
    "model_type": "siglip_vision_model",
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
    "vision_use_head": False,
}

LOCAL, GLOBAL = "sliding_attention", "full_attention"
GEMMA4_ROPE = {
    LOCAL: {"rope_type": "default", "rope_theta": 1e4},
    GLOBAL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
GEMMA4 = GEMMA | {
    "model_type": "gemma4_text",
    "pad_token_id": 0,
    "layer_types": [LOCAL, GLOBAL],
    "global_head_dim": 64,
    "rope_parameters": GEMMA4_ROPE,
    "final_logit_softcapping": 3.0,
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
EDGE = {
    "num_hidden_layers": 5,
    "layer_types": [LOCAL, LOCAL, GLOBAL, LOCAL, GLOBAL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": SMALL["vocab_size"],
}
EXPERTS = {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}
GEMMA4_WEIGHTS = {
    "q_norm": lambda noise: 0.2 + 0.06 * noise,  # Scores are not scaled.
    r"router\.proj": lambda noise: noise,  # Its input is.
}


def with_unused_keys(shapes):
    """The first checkpoints also gave K and V to the layers that share another's."""
    names = ["k_proj", "v_proj", "k_norm"]
    name_of = "model.language_model.layers.{}.self_attn.{}.weight".format
    return shapes | {name_of(i + 2, name): shapes[name_of(i, name)] for i in (1, 2) for name in names}


CASES = {
    "gemma2": Case(
        GEMMA2,
        [ONE_TOKEN_WIDER, SILU, {"attn_logit_softcapping": None}, {"final_logit_softcapping": None}],
        CENTRED_NORMS,
    ),
    "gemma3": Case(
        {
            "model_type": "gemma3",
            "text_config": GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
            "vision_config": SIGLIP,
            "mm_tokens_per_image": 4,
        },
        [NO_WINDOW, {"rope_scaling": None}, {"rope_local_base_freq": 1e6}, {"sliding_window_pattern": 7}],
        CENTRED_NORMS,
    ),
    "gemma3-text": Case(
        GEMMA3 | {"num_hidden_layers": 2, "sliding_window_pattern": 2, "rope_local_base_freq": 500.0},
        [{"sliding_window_pattern": 6}, {"rope_local_base_freq": 1e4}],
        CENTRED_NORMS,
    ),
    "gemma4-edge": Case(
        {"model_type": "gemma4", "text_config": GEMMA4 | EDGE},
        [NO_WINDOW, {"hidden_size_per_layer_input": 0}, {"final_logit_softcapping": None}],
        GEMMA4_WEIGHTS,
        with_unused_keys,
    ),
    "gemma4-experts": Case(
        GEMMA4 | KEYS_AS_VALUES | EXPERTS, [{"top_k_experts": 3}, {"enable_moe_block": False}], GEMMA4_WEIGHTS
    ),
    "gemma4-unified": Case(
        {
            "model_type": "gemma4_unified",
            "text_config": GEMMA4 | KEYS_AS_VALUES | {"model_type": "gemma4_unified_text"},
        },
        [{"rope_parameters": GEMMA4_ROPE | {GLOBAL: GEMMA4_ROPE[GLOBAL] | {"partial_rotary_factor": 1.0}}}],
        GEMMA4_WEIGHTS,
    ),
}
