from families.case import SMALL, Case
from families.rwkv_task import Rwkv

KEPT = ("vocab_size", "bos_token_id", "eos_token_id", "hidden_size", "intermediate_size")
RWKV = {key: SMALL[key] for key in KEPT} | {"num_hidden_layers": 3, "tie_word_embeddings": False}
RANKS = {"decay_low_rank_dim": 16, "a_low_rank_dim": 24, "v_low_rank_dim": 8, "gate_low_rank_dim": 32}
WEIGHTS = {
    r"time_maa_.$|\.x_.$": lambda noise: 0.5 + 0.25 * noise,
    r"time_decay$|w_lora.*bias": lambda noise: noise - 2,
    "time_faaaa|r_k": lambda noise: 0.5 * noise,
}

CASES = {
    "rwkv6": Case(
        RWKV | {"model_type": "rwkv6", "head_size": 32, "layer_norm_epsilon": 1e-5, "rescale_every": 6},
        weights=WEIGHTS,
        task=Rwkv(version=6),
    ),
    "rwkv7": Case(
        # Every published model has heads of 64, and llama.cpp's results are wrong for smaller ones.
        RWKV | RANKS | {"model_type": "rwkv7", "hidden_size": 128, "head_dim": 64, "norm_eps": 1e-5},
        weights=WEIGHTS,
        task=Rwkv(version=7),
    ),
}
