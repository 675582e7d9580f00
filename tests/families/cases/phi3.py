from families.case import SMALL, Case
from families.tasks import Decoder

PHI3 = SMALL | {"model_type": "phi3", "original_max_position_embeddings": 512}
LONG_ROPE = {"type": "longrope", "short_factor": [1, 1.1, 1.3, 1.6, 2, 2.5], "long_factor": [1.5, 2, 4, 8, 16, 32]}
LONG = PHI3 | {
    "rope_scaling": LONG_ROPE,
    "partial_rotary_factor": 0.75,
    "original_max_position_embeddings": 256,
    "max_position_embeddings": 4096,
    "sliding_window": 262144,
}

# With "phi3" in its name, llama.cpp would insist on the real vocabulary.
CASES = {
    "phi-window": Case(
        PHI3 | {"sliding_window": 24}, [{"sliding_window": 25}], llama_cpp_differs="it ignores the window"
    ),
    "phi-long-factors": Case(
        LONG,
        [{"rope_scaling": LONG_ROPE | {"long_factor": LONG_ROPE["short_factor"]}}, {"max_position_embeddings": 256}],
    ),
    "phi-short-factors": Case(
        LONG, [{"rope_scaling": LONG_ROPE | {"short_factor": [1] * 6}}], task=Decoder(length=150)
    ),
}
