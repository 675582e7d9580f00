"""Settings for models that do not exist: those of which only the size is known, and those that calibration times."""

from typing import Any

HEAD_SIZE = 128


def dense_config(
    width: int, mlp_width: int, n_layers: int, n_heads: int, n_key_heads: int, **more: Any
) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": n_layers,
        "num_attention_heads": n_heads,
        "num_key_value_heads": n_key_heads,
        "head_dim": HEAD_SIZE,
        "vocab_size": 256,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
    } | more


def config_of_size(n_params: int, n_active: int, n_ctx_train: int) -> dict[str, Any]:
    """A model of usual proportions, with grouped attention over the whole context in every layer."""
    has_experts = n_active < 0.9 * n_params
    n_used = n_active if has_experts else n_params
    width = _rounded(4096 * (n_used / 8e9) ** (1 / 3), 256)
    n_layers = max(round(36 * (n_params / 8e9) ** 0.25), 2)
    n_heads = _rounded(width / HEAD_SIZE, 4)
    n_key_heads = 8 if n_heads % 8 == 0 and n_heads >= 16 and not has_experts else 4
    # The vocabulary is the size of today's, unless that would take much of the model.
    is_tied = n_params < 5e9
    n_vocab = min(150_000, _rounded(n_used / 4 / width, 256))
    others = n_vocab * width * (1 if is_tied else 2) + n_layers * 2 * (n_heads + n_key_heads) * HEAD_SIZE * width
    in_mlps = (n_used - others) / (3 * width * n_layers)

    config = dense_config(width, _rounded(in_mlps, 256), n_layers, n_heads, n_key_heads)
    config |= {"vocab_size": n_vocab, "max_position_embeddings": n_ctx_train, "tie_word_embeddings": is_tied}
    if not has_experts:
        return config
    in_experts = (n_params - others) / (3 * width * n_layers)
    expert_width = max(_rounded(in_mlps / 16, 256), _rounded(in_experts / 512, 256))
    n_experts = max(round(in_experts / expert_width), 2)
    return config | {
        "model_type": "qwen3_moe",
        "moe_intermediate_size": expert_width,
        "num_experts": n_experts,
        "num_experts_per_tok": min(max(round(in_mlps / expert_width), 1), n_experts),
    }


def _rounded(value: float, step: int) -> int:
    return max(round(value / step), 1) * step
