import numpy as np

from families.case import Case
from families.cases.qwen35 import QWEN35_MOE, WEIGHTS
from families.tasks import Decoder

QWEN4 = QWEN35_MOE | {
    "model_type": "qwen4_exp_text",
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "output_gate_type": "sigmoid",
    "hc_count": 4,
    "hc_lowrank": 32,
    "indexer_n_heads": 8,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 512,
    "indexer_compress_ratio": 4,
}
NGRAMS = {
    "ple_layer_ids": [2],
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 100,
    "split_ngram_parts": 4,
    "eos_token_id": Decoder().tokens[53],  # N-grams stop at it, so it must occur just before a row that is compared.
}

CASES = {
    "qwen4exp-sparse": Case(
        QWEN4 | {"indexer_budget": 32},
        [{"indexer_budget": 36}],
        WEIGHTS,
        llama_cpp_differs="beyond the budget, it matches only where the last block lacks just one token",
    ),
    "qwen4exp": Case(
        QWEN4 | NGRAMS,
        [{"output_gate_type": "silu"}, {"eos_token_id": 0}],
        WEIGHTS
        | {
            # What transformers works out from the settings.
            "layer_multipliers": lambda noise: np.array([34526218457398913, 944274685031161, 23288516139689531]),
            "heads_vocab_sizes": lambda noise: np.array([101, 103, 107, 109]),
            "heads_offsets": lambda noise: np.array([0, 101, 204, 311]),
        },
    ),
}
