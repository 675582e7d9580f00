"""A context's options for its memory and RoPE, checked and named as the fields of llama_context_params."""

from collections.abc import Mapping
from typing import Literal

from llama._arguments import flag, integer, positive, real

KvType = Literal["f16", "q8_0", "q4_0"]
RopeScaling = Literal["none", "linear", "yarn"]

DEFAULT_CHECKPOINTS = 8
MAX_CHECKPOINTS = 1024

KV_TYPES = {"f16": 1, "q8_0": 8, "q4_0": 2}
_ROPE_SCALINGS = {"none": 0, "linear": 1, "yarn": 2}


def memory_settings(type_k: str, type_v: str, swa_full: bool, n_checkpoints: int) -> dict[str, float]:
    return {
        "type_k": choice("type_k", type_k, KV_TYPES),
        "type_v": choice("type_v", type_v, KV_TYPES),
        "swa_full": flag("swa_full", swa_full),
        "n_checkpoints": integer("n_checkpoints", n_checkpoints, 0, MAX_CHECKPOINTS),
    }


def rope_settings(
    scaling: str | None, original_length: int | None, ext_factor: float | None, **factors: float | None
) -> dict[str, float]:
    """Leaves out what is None."""
    settings = {name: positive(name, value) for name, value in factors.items() if value is not None}
    if scaling is not None:
        settings["rope_scaling_type"] = choice("rope_scaling", scaling, _ROPE_SCALINGS)
    if original_length is not None:
        settings["yarn_orig_ctx"] = integer("yarn_orig_ctx", original_length, 1)
    if ext_factor is not None:
        settings["yarn_ext_factor"] = real("yarn_ext_factor", ext_factor, 0, 1)
    return settings


def choice(name: str, value: object, ids: Mapping[str, int]) -> int:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if value.lower() not in ids:
        raise ValueError(f"{name} must be one of {', '.join(ids)}, not {value!r}")
    return ids[value.lower()]
