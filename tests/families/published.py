"""The settings of much-downloaded models, in the form of their config.json."""

import json
from fnmatch import fnmatchcase

from llama.convert.config import Config


def layer_types(usual, period, n_layers):
    types = ["full_attention" if i % period == 0 else usual for i in range(1, n_layers + 1)]
    return {"num_hidden_layers": n_layers, "layer_types": types}


def sizes(model_type, width, mlp_width, n_layers, n_heads, n_key_heads, n_vocab, length, **more):
    names = "model_type hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    values = model_type, width, mlp_width, n_layers, n_heads, n_key_heads
    return dict(zip(names.split(), values, strict=True), vocab_size=n_vocab, max_position_embeddings=length, **more)


def wrapped(model_type, *settings):
    return {"model_type": model_type, "text_config": {key: value for part in settings for key, value in part.items()}}


TIED = {"tie_word_embeddings": True}
QWEN = {"rope_theta": 1e6, "rope_scaling": None, "use_sliding_window": False}
QWEN35 = {
    "head_dim": 256,
    "mlp_only_layers": [],
    "linear_num_key_heads": 16,
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
    },
}
GEMMA4 = TIED | {
    "head_dim": 256,
    "global_head_dim": 512,
    "final_logit_softcapping": 30.0,
    "num_experts": None,
    "num_global_key_value_heads": None,
    "use_bidirectional_attention": None,
    "rope_parameters": {
        "full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 1e6, "rope_type": "proportional"},
        "sliding_attention": {"rope_theta": 1e4, "rope_type": "default"},
    },
}
LARGE_GEMMA4 = GEMMA4 | {
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "sliding_window": 1024,
    "use_bidirectional_attention": "vision",
}
YARN = {"type": "yarn", "beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0}

CONFIGS = {
    "Qwen2.5-7B": sizes("qwen2", 3584, 18944, 28, 28, 4, 152064, 32768, sliding_window=131072) | QWEN,
    "Qwen3-4B": sizes("qwen3", 2560, 9728, 36, 32, 8, 151936, 40960, head_dim=128, sliding_window=None) | QWEN | TIED,
    "Qwen3-30B-A3B": sizes("qwen3_moe", 2048, 6144, 48, 32, 4, 151936, 40960, head_dim=128, mlp_only_layers=[])
    | QWEN
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True},
    "Qwen2.5-VL-7B": sizes("qwen2_5_vl", 3584, 18944, 28, 28, 4, 152064, 128000)
    | QWEN
    | {"rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}},
    "Qwen3-VL-30B-A3B": wrapped(
        "qwen3_vl_moe",
        sizes("qwen3_vl_moe_text", 2048, 6144, 48, 32, 4, 151936, 262144, head_dim=128, mlp_only_layers=[]),
        {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "rope_theta": 5e6},
        {"rope_scaling": {"mrope_interleaved": True, "mrope_section": [24, 20, 20], "rope_type": "default"}},
    )
    | {"vision_config": {"deepstack_visual_indexes": [8, 16, 24]}},
    "Qwen3.5-9B": wrapped(
        "qwen3_5",
        sizes("qwen3_5_text", 4096, 12288, 32, 16, 4, 248320, 262144),
        QWEN35 | layer_types("linear_attention", 4, 32),
    ),
    "Qwen3.5-35B-A3B": wrapped(
        "qwen3_5_moe",
        sizes("qwen3_5_moe_text", 2048, None, 40, 16, 2, 248320, 262144),
        QWEN35 | layer_types("linear_attention", 4, 40),
        {"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512},
    ),
    "gemma-3-1b": sizes("gemma3_text", 1152, 6912, 26, 4, 1, 262144, 32768, sliding_window=512)
    | {"attn_logit_softcapping": None, "final_logit_softcapping": None, "rope_local_base_freq": 10000},
    "gemma-3-4b": wrapped(
        "gemma3",
        {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34},
        {"rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024},
    ),
    "gemma-4-E4B": wrapped(
        "gemma4",
        sizes("gemma4_text", 2560, 10240, 42, 8, 2, 262144, 131072, num_kv_shared_layers=18),
        GEMMA4 | layer_types("sliding_attention", 6, 42),
    ),
    "gemma-4-26B-A4B": wrapped(
        "gemma4",
        sizes("gemma4_text", 2816, 2112, 30, 16, 8, 262144, 262144),
        LARGE_GEMMA4 | layer_types("sliding_attention", 6, 30) | {"num_global_key_value_heads": 2},
        {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704},
    ),
    "gpt-oss-20b": sizes("gpt_oss", 2880, 2880, 24, 64, 8, 201088, 131072, num_local_experts=32, swiglu_limit=7.0)
    | layer_types("sliding_attention", 2, 24)
    | {"quantization_config": {"quant_method": "mxfp4"}},
    "Ministral-3-3B": wrapped(
        "mistral3",
        sizes("ministral3", 3072, 9216, 26, 32, 8, 131072, 262144, sliding_window=None) | TIED,
        {
            "rope_parameters": YARN
            | {"factor": 16.0, "llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 16384}
            | {"rope_theta": 1e6, "rope_type": "yarn"}
        },
    ),
    "Phi-4-mini": sizes("phi3", 3072, 8192, 32, 24, 8, 200064, 131072, sliding_window=262144)
    | TIED
    | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 4096}
    | {"rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [1] + [1.5] * 47}},
    "DeepSeek-V3": sizes("deepseek_v3", 7168, 18432, 61, 128, 128, 129280, 163840)
    | {"rope_scaling": YARN | {"factor": 40, "original_max_position_embeddings": 4096}},
}


def describe(config, folder):
    """The metadata and the tensors that a checkpoint with these settings converts to."""
    (folder / "config.json").write_text(json.dumps(config))
    made = Config(folder / "config.json", "published")

    def is_present(tensor):
        if not tensor.optional:
            return True
        if tensor.name == "output.weight":
            return not made.tied
        is_ignored = any(fnmatchcase(tensor.recipes, pattern) for pattern in made.ignored)
        return tensor.name.endswith(".weight") and not is_ignored

    return made.metadata, list(filter(is_present, made.layout))
