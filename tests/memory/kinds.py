"""A tiny model for each kind of memory."""

import numpy as np

from support.tiny_models import write_tiny_model

WINDOW = 40
SMALL = {"n_embd": 64, "n_ff": 64, "n_head": 2, "n_head_kv": 1, "n_ctx_train": 1 << 14}
WINDOWED = {"metadata": {"llama.attention.sliding_window": WINDOW}}

FAMILY_OF = {"mixed windows": "gemma3", "recurrent": "mamba2", "hybrid": "qwen35"}
KINDS = ["full", "window", *FAMILY_OF]
RECURRENT = ["recurrent", "hybrid"]
FORGETFUL = KINDS[1:]


def write_small_model(path, **options):
    return write_tiny_model(path, **SMALL | options)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


def error_of(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
