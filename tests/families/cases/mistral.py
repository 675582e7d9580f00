from families.case import SMALL, Case
from families.tasks import Decoder

MISTRAL = SMALL | {"model_type": "mistral", "sliding_window": None}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 8.0,
    "original_max_position_embeddings": 64,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.3,
}
PIXTRAL = {
    "model_type": "pixtral",
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
WRAPPER = {"model_type": "mistral3", "vision_config": PIXTRAL}
WRAPPED = Decoder("AutoModelForImageTextToText")
MINISTRAL3 = SMALL | {"model_type": "ministral3", "head_dim": 32, "rope_parameters": YARN, "tie_word_embeddings": True}

CASES = {
    "mistral-window": Case(
        MISTRAL | {"sliding_window": 24}, [{"sliding_window": 25}], llama_cpp_differs="it ignores the window"
    ),
    "ministral": Case(
        MISTRAL | {"head_dim": 16, "sliding_window": 24, "layer_types": ["full_attention", "sliding_attention"]},
        [{"layer_types": ["sliding_attention"] * 2}],
        llama_cpp_differs="it ignores the window",
    ),
    "mistral-small": Case(
        WRAPPER | {"text_config": MISTRAL | {"head_dim": 32}, "tie_word_embeddings": False}, task=WRAPPED
    ),
    "mixtral": Case(MISTRAL | {"model_type": "mixtral", "num_local_experts": 4}, [{"num_experts_per_tok": 3}]),
    "mistral3": Case(
        WRAPPER | {"text_config": MINISTRAL3},
        [{"rope_parameters": YARN | {"llama_4_scaling_beta": 0.0}}, {"rope_parameters": YARN | {"mscale_all_dim": 0}}],
        task=WRAPPED,
    ),
}
