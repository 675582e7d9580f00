import numpy as np

from families.case import SMALL, Case

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, "truncate": True}
GPT_OSS = SMALL | {
    "model_type": "gpt_oss",
    "head_dim": 32,
    "sliding_window": 24,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_scaling": YARN,
}
# Gates are large enough to be clamped.
WEIGHTS = {
    "gate_up_proj$": lambda noise: 0.5 * noise,
    "down_proj$": lambda noise: 0.01 * noise,
    "_blocks": lambda noise: (noise * 1e4).astype(int).astype(np.uint8),
    "gate_up_proj_scales": lambda noise: (125 + noise / 2).astype(np.uint8),
    "down_proj_scales": lambda noise: (119 + noise / 2).astype(np.uint8),
}


def packed(shapes):
    """The experts as they are published: 32 weights in 16 bytes, with one byte of scale."""
    for name in [name for name in shapes if name.endswith("_proj")]:
        experts, columns, rows = shapes.pop(name)
        shapes[f"{name}_scales"] = [experts, rows, columns // 32]
        shapes[f"{name}_blocks"] = [experts, rows, columns // 32, 16]
    return shapes


CASES = {
    "gpt-oss": Case(GPT_OSS, [{"sliding_window": 25}, {"swiglu_limit": 100.0}, {"swiglu_alpha": 1.0}], WEIGHTS),
    "gpt-oss-unrounded-yarn": Case(
        GPT_OSS | {"rope_scaling": YARN | {"truncate": False}},
        [{"rope_scaling": YARN}],
        WEIGHTS,
        llama_cpp_differs="it always rounds the ends of YaRN's ramp",
    ),
    "gpt-oss-mxfp4": Case(
        # Every expert is used, so that rounding cannot tip a choice.
        GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}, "num_experts_per_tok": 4},
        weights=WEIGHTS,
        layout=packed,
        tolerance=3e-2,  # The experts' inputs are rounded to eight bits.
    ),
}
