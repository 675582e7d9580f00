from families.case import SMALL, Case
from families.recurrent_weights import STEPS

KEPT = ("vocab_size", "bos_token_id", "eos_token_id", "pad_token_id", "hidden_size", "num_hidden_layers")
NO_ATTENTION = {key: SMALL[key] for key in KEPT}
JAMBA = SMALL | {
    "model_type": "jamba",
    "num_hidden_layers": 4,
    "attn_layer_period": 4,
    "attn_layer_offset": 2,
    "expert_layer_period": 2,
    "expert_layer_offset": 1,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "mamba_dt_rank": 8,
}
GRANITE = SMALL | {
    "model_type": "granitemoehybrid",
    "num_hidden_layers": 3,
    "layer_types": ["mamba", "attention", "mamba"],
    "position_embedding_type": "nope",
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.4,
    "logits_scaling": 3.0,
    "tie_word_embeddings": True,
    "intermediate_size": 32,
    "shared_intermediate_size": 96,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "mamba_n_heads": 8,
    "mamba_d_head": 16,
    "mamba_d_state": 32,
}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 96}

CASES = {
    "mamba": Case(NO_ATTENTION | {"model_type": "mamba", "time_step_rank": "auto"}, weights=STEPS),
    "mamba-falcon": Case(
        NO_ATTENTION | {"model_type": "falcon_mamba", "time_step_rank": 8, "tie_word_embeddings": False}, weights=STEPS
    ),
    "mamba2": Case(
        NO_ATTENTION | {"model_type": "mamba2", "num_heads": 4, "head_dim": 32, "state_size": 24, "n_groups": 2},
        weights=STEPS,
    ),
    "jamba": Case(JAMBA, [{"num_experts_per_tok": 3}], STEPS),
    "jamba-dense": Case(JAMBA | {"num_experts": 1, "num_experts_per_tok": 1}, weights=STEPS),
    "granitehybrid": Case(
        GRANITE,
        [{"position_embedding_type": "rope"}, {"residual_multiplier": 1.0}, {"attention_multiplier": 0.25}],
        STEPS,
    ),
    "granitehybrid-dense-rope": Case(
        GRANITE | DENSE | {"position_embedding_type": "rope"}, [{"position_embedding_type": "nope"}], STEPS
    ),
}
