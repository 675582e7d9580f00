"""llama-cpp-python's keywords, as this engine's. Each one takes effect or is refused."""

from collections.abc import Mapping
from typing import Any, TypedDict, TypeVar

import numpy as np

from llama._arguments import integer
from llama._placement import SplitMode
from llama.compat.callbacks import Ids, Logits, LogitsProcessor, LogitsProcessorList, StoppingCriteria
from llama.compat.grammar import LlamaGrammar

T = TypeVar("T")

# The keywords of features that this engine lacks or never turns off, with the values that ask for nothing else.
FIXED_AT_LOADING: dict[str, tuple[object, ...]] = {
    "attention_type": (-1,),
    "chat_handler": (None,),
    "f16_kv": (True,),
    "flash_attn": (False, True),
    "kv_overrides": (None, {}),
    "lora_base": (None,),
    "n_parts": (-1, 1),
    "no_perf": (False, True),
    "numa": (False,),
    "offload_kqv": (True,),
    "op_offload": (None, True),
    "tokenizer": (None,),
    "use_mlock": (False,),
}
FIXED_IN_SAMPLING: dict[str, tuple[object, ...]] = {"tfs_z": (1.0,), "penalize_nl": (True,)}

# Each with the value that leaves it to the model.
ROPE_OVERRIDES = {
    "rope_freq_base": 0.0,
    "rope_freq_scale": 0.0,
    "yarn_ext_factor": -1.0,
    "yarn_attn_factor": 1.0,
    "yarn_beta_fast": 32.0,
    "yarn_beta_slow": 1.0,
    "yarn_orig_ctx": 0,
}
ROPE_SCALINGS = {None: None, -1: None, 0: "none", 1: "linear", 2: "yarn"}
KV_TYPES = {None: "f16", 1: "f16", 2: "q4_0", 8: "q8_0"}
SPLIT_MODES: dict[int, SplitMode] = {0: "none", 1: "layer", 2: "row", 3: "tensor"}
POOLINGS = {-1: None, 1: "mean", 2: "cls", 3: "last"}


class Sampling(TypedDict, total=False):
    """The keywords of every call that samples."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    repeat_penalty: float
    frequency_penalty: float
    presence_penalty: float
    mirostat_mode: int
    mirostat_tau: float
    mirostat_eta: float
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    logits_processor: LogitsProcessor | list[LogitsProcessor] | None
    grammar: LlamaGrammar | None
    seed: int | None
    tfs_z: float
    penalize_nl: bool


# These replace whatever the model's metadata recommends.
_DEFAULTS = {"repeat_penalty": 1.0, "xtc_probability": 0.0, "mirostat_tau": 5.0, "mirostat_eta": 0.1}
_DEFAULT_CUTS = {"top_k": 40, "top_p": 0.95, "min_p": 0.05}
_NO_CUTS = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}


def check_fixed(keywords: Mapping[str, object], fixed: Mapping[str, tuple[object, ...]]) -> None:
    for name, value in keywords.items():
        if name not in fixed:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        if value not in fixed[name]:
            raise ValueError(f"{name}={value!r} is not supported: leave it out")


def chosen(name: str, value: object, choices: Mapping[Any, T]) -> T:
    if not isinstance(value, (int, str, type(None))) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def seed_of(seed: int) -> int | None:
    """None for a random one. Others wrap around as they do in C, where -1 is that request."""
    wrapped = integer("seed", seed, -(2**63), 2**64) % 2**32
    return None if wrapped == 2**32 - 1 else wrapped


def sampler_options(sampling: Sampling) -> dict[str, Any]:
    """For `llama.Sampler`, all but the seed."""
    given: dict[str, Any] = {name: value for name, value in sampling.items() if name != "seed"}
    others = [name for name in given if name in FIXED_IN_SAMPLING or name not in Sampling.__optional_keys__]
    check_fixed({name: given.pop(name) for name in others}, FIXED_IN_SAMPLING)

    given["mirostat"] = given.pop("mirostat_mode", 0)
    if "top_k" in given:
        given["top_k"] = max(0, integer("top_k", given["top_k"], -(2**31)))
    if isinstance(biases := given.get("logit_bias"), Mapping):  # JSON's keys are strings.
        given["logit_bias"] = {int(token) if isinstance(token, str) else token: bias for token, bias in biases.items()}
    if processors := given.pop("logits_processor", None):
        given["logits_processors"] = processors if isinstance(processors, list) else [processors]
    if (grammar := given.pop("grammar", None)) is not None:
        if not isinstance(grammar, LlamaGrammar):
            raise TypeError(f"grammar must be a LlamaGrammar, not {type(grammar).__name__}")
        given |= grammar.sampler_options
    return _DEFAULTS | (_NO_CUTS if given["mirostat"] else _DEFAULT_CUTS) | given


def with_stopping(sampling: Sampling, criteria: StoppingCriteria, eos: int) -> Sampling:
    """Leaves EOS alone to choose once the criteria are met, so that the text ends as it would by itself."""
    options = sampler_options(sampling)
    if sampling.get("grammar") is not None:
        raise ValueError("a grammar decides where the text ends, so it takes no stopping_criteria")
    if eos < 0 or (options.get("logit_bias") or {}).get(eos) == -np.inf:
        raise ValueError("stopping_criteria end the text with EOS, which this model lacks or logit_bias bans")
    others = LogitsProcessorList(options.get("logits_processors", ()))

    def process(input_ids: Ids, logits: Logits) -> Logits:
        if not criteria(input_ids, logits):
            return others(input_ids, logits)
        logits[:] = -np.inf
        logits[eos] = 0
        return logits

    return {**sampling, "logits_processor": process}
