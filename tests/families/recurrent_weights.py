"""Weights for recurrent layers that make some states forget within a token and others remember for dozens."""

STEPS = {
    "A_log": lambda noise: noise - 1.5,
    r"dt_bias|dt_proj\.bias": lambda noise: noise - 1,
}
# Qwen's hybrids add one to each norm's weight, except within the recurrent layer.
CENTRED_NORMS = {r"linear_attn\.norm": lambda noise: 1 + 0.3 * noise, "norm": lambda noise: 0.3 * noise}
