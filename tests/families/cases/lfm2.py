from families.case import SMALL, Case

LFM2 = SMALL | {"model_type": "lfm2", "num_hidden_layers": 4, "rope_theta": 500.0, "norm_eps": 1e-5, "conv_L_cache": 3}

CASES = {
    "lfm2": Case(
        LFM2
        | {"full_attn_idxs": [2], "block_ff_dim": 150, "block_auto_adjust_ff_dim": True}
        | {"block_ffn_dim_multiplier": 1.1, "block_multiple_of": 32},
        [{"rope_theta": 1e6}],
    ),
    "lfm2-plain-widths": Case(
        LFM2 | {"layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False, "conv_L_cache": 4}
    ),
}
