"""Turns a checkpoint's config.json into GGUF metadata."""

import math
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from llama._native.gguf import architecture_for
from llama.convert.files import quote, read_json_object
from llama.errors import ModelFormatError, UnsupportedModelError

# Each GGUF key, under the architecture's name, with its name in config.json and its type.
# A model has the keys whose settings are among its family's defaults.
KEYS: dict[str, tuple[str, type[np.uint32 | np.float32]]] = {
    "vocab_size": ("vocab_size", np.uint32),
    "context_length": ("max_position_embeddings", np.uint32),
    "embedding_length": ("hidden_size", np.uint32),
    "block_count": ("num_hidden_layers", np.uint32),
    "feed_forward_length": ("intermediate_size", np.uint32),
    "attention.head_count": ("num_attention_heads", np.uint32),
    "attention.head_count_kv": ("num_key_value_heads", np.uint32),
    "attention.key_length": ("head_dim", np.uint32),
    "attention.value_length": ("head_dim", np.uint32),
    "attention.layer_norm_rms_epsilon": ("rms_norm_eps", np.float32),
    "rope.dimension_count": ("head_dim", np.uint32),
    "rope.freq_base": ("rope_theta", np.float32),
    "expert_count": ("num_local_experts", np.uint32),
    "expert_used_count": ("num_experts_per_tok", np.uint32),
    "attention.scale": ("attention_multiplier", np.float32),
    "embedding_scale": ("embedding_multiplier", np.float32),
    "residual_scale": ("residual_multiplier", np.float32),
    "logit_scale": ("logits_scaling", np.float32),
}

# These size tables that are built before the weights can confirm them.
LIMITS = {"vocab_size": 2**22, "num_hidden_layers": 2**12, "head_dim": 2**16}

# What transformers assumes where config.json is silent. None is worked out from other settings.
_LLAMA: dict[str, object] = {
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "hidden_act": "silu",
}
_GRANITE = _LLAMA | {
    "attention_multiplier": 1.0,
    "embedding_multiplier": 1.0,
    "residual_multiplier": 1.0,
    "logits_scaling": 1.0,
}
_MISTRAL = _LLAMA | {
    "max_position_embeddings": 131072,
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "sliding_window": 4096,
}
DEFAULTS = {
    "llama": _LLAMA,
    "mistral": _MISTRAL,
    "granite": _GRANITE,
    "granitemoe": _GRANITE | {"num_local_experts": 8, "num_experts_per_tok": 2},
}


class Config:
    """A config.json that has been checked to describe a model that this version runs."""

    def __init__(self, path: Path, label: str) -> None:
        self._where = f"the config.json of '{label}'"
        stated = read_json_object(path)
        model_type = stated.get("model_type")
        if not isinstance(model_type, str):
            raise ModelFormatError(f"{self._where} has no model_type")
        architecture = architecture_for(model_type)
        if architecture is None or model_type not in DEFAULTS:
            self._refuse(f"the model_type {quote(model_type)}", f"; these are: {', '.join(DEFAULTS)}")

        self._settings: dict[str, Any] = DEFAULTS[model_type] | stated
        self._rope = self._read_rope()
        self._derive_settings()
        self._check_features()

        self.metadata: dict[str, object] = {"general.architecture": architecture}
        for key, (name, dtype) in KEYS.items():
            if name in DEFAULTS[model_type]:
                value = self.count(name) if dtype is np.uint32 else self._real(self._settings, name)
                self.metadata[f"{architecture}.{key}"] = dtype(value)
        if self._rope["rope_type"] == "linear":
            self.metadata[f"{architecture}.rope.scaling.type"] = "linear"
            self.metadata[f"{architecture}.rope.scaling.factor"] = np.float32(self._real(self._rope, "factor"))
        self.rope_factors = self._llama3_factors() if self._rope["rope_type"] == "llama3" else None

    def count(self, name: str) -> int:
        value = self._settings[name]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        limit = LIMITS.get(name, 2**31 - 1)
        if type(value) is not int or not 0 < value <= limit:
            self._reject(name, value, f"an integer from 1 to {limit}")
        return value

    def flag(self, name: str) -> bool:
        value = self._settings.get(name)
        if value not in (None, False, True):
            self._reject(name, value, "true or false")
        return bool(value)

    def _real(self, settings: dict[str, Any], name: str) -> float:
        value = settings.get(name)
        limits = np.finfo(np.float32)
        if type(value) not in (int, float) or value is None or not float(limits.tiny) <= value <= float(limits.max):
            self._reject(name, value, "a positive number")
        return float(value)

    def _read_rope(self) -> dict[str, Any]:
        """RoPE's settings, from the old form (rope_theta and rope_scaling) or the new (rope_parameters)."""
        name = "rope_scaling" if self._settings.get("rope_scaling") else "rope_parameters"
        stated = self._settings.get(name) or {}
        if not isinstance(stated, dict):
            self._reject(name, stated, "an object")
        if any(isinstance(value, dict) for value in stated.values()):
            self._refuse("RoPE settings for each type of layer")
        implied = {
            "rope_type": stated.get("type", "default"),
            "rope_theta": self._settings["rope_theta"],
            "partial_rotary_factor": self._settings.get("partial_rotary_factor"),
            "original_max_position_embeddings": self._settings["max_position_embeddings"],
        }
        return implied | stated

    def _derive_settings(self) -> None:
        self._settings["rope_theta"] = self._rope["rope_theta"]
        if self._settings["num_key_value_heads"] is None:
            self._settings["num_key_value_heads"] = self.count("num_attention_heads")
        if self._settings["head_dim"] is None:
            self._settings["head_dim"] = self.count("hidden_size") // self.count("num_attention_heads")

    def _check_features(self) -> None:
        settings = self._settings
        if settings.get("quantization_config"):
            self._refuse("a quantization_config", ": convert the model's unquantized checkpoint")
        if settings["hidden_act"] not in ("silu", "swish"):
            self._refuse(f"the activation {quote(settings['hidden_act'])}")
        if self._rope["rope_type"] not in ("default", "linear", "llama3"):
            self._refuse(f"the RoPE scaling {quote(self._rope['rope_type'])}", "; these are: linear, llama3")
        if self._rope["partial_rotary_factor"] not in (None, 1):
            self._refuse(f"a partial_rotary_factor of {quote(self._rope['partial_rotary_factor'])}")
        # A window as long as the context hides nothing.
        has_window = settings.get("sliding_window") is not None and settings.get("use_sliding_window", True)
        if has_window and self.count("sliding_window") < self.count("max_position_embeddings"):
            self._refuse(f"a sliding_window of {self.count('sliding_window')} tokens")

    def _llama3_factors(self) -> NDArray[np.float32]:
        """What each rotary frequency is divided by: 1 for fast ones, `factor` for slow ones, a blend between."""
        factor, low, high, trained_length = (
            self._real(self._rope, name)
            for name in ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
        )
        head_dim = self.count("head_dim")
        if high < low:
            self._reject("high_freq_factor", high, "at least low_freq_factor")
        frequencies = self._real(self._rope, "rope_theta") ** -(np.arange(0, head_dim, 2) / head_dim)
        turns = trained_length * frequencies / math.tau
        kept = np.clip((turns - low) / (high - low), 0, 1) if high > low else (turns > low).astype(float)
        return np.asarray(1 / (kept + (1 - kept) / factor), np.float32)

    def _reject(self, name: str, value: object, wanted: str) -> NoReturn:
        raise ModelFormatError(f"in {self._where}, {name} is {quote(value)}, but must be {wanted}")

    def _refuse(self, feature: str, advice: str = "") -> NoReturn:
        raise UnsupportedModelError(f"{self._where} has {feature}, which is not supported{advice}")
