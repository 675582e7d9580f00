import re

from families.case import SMALL, Case
from families.recurrent_weights import CENTRED_NORMS, STEPS
from families.tasks import Decoder

WEIGHTS = STEPS | CENTRED_NORMS
HYBRID = SMALL | {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
ROPE = {
    "rope_type": "default",
    "rope_theta": 500.0,
    "partial_rotary_factor": 0.25,
    "mrope_section": [3, 3, 2],
    "mrope_interleaved": True,
}
EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 96,
}
QWEN35 = HYBRID | {"model_type": "qwen3_5_text", "rope_parameters": ROPE}
QWEN35_MOE = QWEN35 | EXPERTS | {"model_type": "qwen3_5_moe_text"}
del QWEN35_MOE["intermediate_size"]
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
VISION |= {"patch_size": 2, "num_position_embeddings": 4}


def with_vision(text, **settings):
    return {
        "model_type": text["model_type"].removesuffix("_text"),
        "text_config": text,
        "vision_config": VISION,
    } | settings


def with_draft_head(shapes):
    return shapes | {"mtp.fc.weight": [64, 128], "mtp.layers.0.input_layernorm.weight": [64]}


def with_stacked_experts(shapes):
    kept = {name: shape for name, shape in shapes.items() if ".experts." not in name}
    for layer in sorted({re.sub(r"\.experts\..*", "", name) for name in shapes if ".experts." in name}):
        kept |= {f"{layer}.experts.gate_up_proj": [6, 64, 64], f"{layer}.experts.down_proj": [6, 64, 32]}
    return kept


CASES = {
    "qwen35": Case(
        with_vision(QWEN35 | {"full_attention_interval": 2, "tie_word_embeddings": True}, tie_word_embeddings=True),
        [{"rope_parameters": ROPE | {"partial_rotary_factor": 1.0}}],
        WEIGHTS,
        layout=with_draft_head,
        task=Decoder("AutoModelForImageTextToText"),
    ),
    "qwen35-text-odd-heads": Case(
        QWEN35
        | {"linear_key_head_dim": 40, "linear_value_head_dim": 40, "linear_num_value_heads": 2}
        | {"layer_types": ["linear_attention", "full_attention"] * 2},
        weights=WEIGHTS,
    ),
    "qwen35moe": Case(
        with_vision(QWEN35_MOE),
        [{"num_experts_per_tok": 3}],
        WEIGHTS,
        layout=with_stacked_experts,
        task=Decoder("AutoModelForImageTextToText"),
    ),
    "qwen3next": Case(
        HYBRID
        | EXPERTS
        | {"model_type": "qwen3_next", "rope_theta": 500.0, "partial_rotary_factor": 0.25}
        | {"num_hidden_layers": 2, "full_attention_interval": 2},
        [{"norm_topk_prob": False}, {"partial_rotary_factor": 1.0}],
        WEIGHTS,
    ),
}
