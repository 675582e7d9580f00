from families.case import SMALL, Case
from families.tasks import Decoder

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

# The older VL configs have the language model's settings at the top.
SECTIONS = {"type": "mrope", "mrope_section": [2, 3, 3]}
TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 64, "patch_size": 2}
QWEN25_VL = QWEN2 | {"model_type": "qwen2_5_vl", "rope_theta": 500.0, "rope_scaling": SECTIONS, "vision_config": TOWER}
INTERLEAVED = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [6, 5, 5]}
QWEN3_VL_TEXT = SMALL | {"head_dim": 32, "rope_theta": 500.0, "rope_scaling": INTERLEAVED}
WITH_TOWER = Decoder("AutoModelForImageTextToText")


def qwen3_vl(model_type, text, tower):
    return {
        "model_type": model_type,
        "text_config": text | {"model_type": f"{model_type}_text"},
        "vision_config": tower,
    }


def with_transposed_experts(shapes):
    """Qwen3-VL's are published with a row for each input."""
    experts = {"gate_up_proj": [4, 64, 96], "down_proj": [4, 48, 64]}
    return {name: experts.get(name.rpartition(".")[2], shape) for name, shape in shapes.items()}


def with_upright_experts(shapes):
    published = with_transposed_experts(shapes)
    return {name: [4, *shape[:0:-1]] if ".experts." in name else shape for name, shape in published.items()}


VL_EXPERTS = EXPERTS | {"moe_intermediate_size": 48}
DEEP_TOWER = TOWER | {"num_position_embeddings": 4, "deepstack_visual_indexes": [0]}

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
    "qwen2vl": Case(QWEN25_VL, [{"rope_theta": 1e6}], task=WITH_TOWER),
    "qwen3vl": Case(qwen3_vl("qwen3_vl", QWEN3_VL_TEXT, DEEP_TOWER), [{"rope_theta": 1e6}], task=WITH_TOWER),
    "qwen3vlmoe": Case(
        qwen3_vl("qwen3_vl_moe", QWEN3_VL_TEXT | VL_EXPERTS, DEEP_TOWER),
        [{"num_experts_per_tok": 3}],
        layout=with_upright_experts,
        task=WITH_TOWER,
    ),
}
