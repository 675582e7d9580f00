from families.case import SMALL, Case

MULTIPLIERS = {
    "embedding_multiplier": 6.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.1,
    "logits_scaling": 3.0,
}
GRANITE = SMALL | MULTIPLIERS | {"model_type": "granite"}
EXPERTS = {"model_type": "granitemoe", "intermediate_size": 32, "num_local_experts": 6, "num_experts_per_tok": 2}

CASES = {
    "granite": Case(GRANITE, [{"attention_multiplier": 16**-0.5}, *({name: 1.0} for name in MULTIPLIERS)]),
    "granitemoe": Case(GRANITE | EXPERTS, [{"num_experts_per_tok": 1}, {"num_experts_per_tok": 3}]),
}
