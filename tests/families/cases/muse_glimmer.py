from families.case import SMALL, Case
from families.tasks import Decoder

TEXT = SMALL | {
    "model_type": "muse_glimmer_text",
    "num_hidden_layers": 4,
    "head_dim": 32,
    "sliding_window": 24,
    "qk_scale_factor": 1.5,
    "output_multiplier": 2.0,
    "final_logit_softcapping": 5.0,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

CASES = {
    "muse-glimmer": Case(
        {
            "model_type": "muse_glimmer",
            "text_config": TEXT,
            "vision_config": VISION,
            "out_hidden_size": 64,
            "projector_hidden_size": 16,
        },
        [
            {"sliding_window": 25},
            {"qk_scale_factor": 1.0},
            {"output_multiplier": 1.0},
            {"final_logit_softcapping": 1e3},
            {"post_norm_eps": 1e-5},
            {"layer_rope_theta": [1e4] * 4},
        ],
        # A block's output is small enough for the epsilon of the norm after it to matter.
        {"layernorm": lambda noise: 0.3 * noise, "o_proj|down_proj": lambda noise: 5e-4 * noise},
        task=Decoder("AutoModelForImageTextToText"),
    )
}
