"""Files that are sound GGUF, but not a model that can run."""

import os

import numpy as np
import pytest

import llama
from support.tiny_models import write_tiny_model


def put(name, shape, dtype=np.float32, kind="F32"):
    return lambda tensors: tensors.update({name: (np.zeros(shape, dtype), kind)})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"arch": "novel"}, llama.UnsupportedModelError, "architecture 'novel'"),
        (
            {"edit": lambda tensors: tensors.pop("blk.1.attn_k.weight")},
            llama.ModelFormatError,
            "blk.1.attn_k.weight.*missing",
        ),
        ({"edit": dict.clear}, llama.ModelFormatError, "no weights"),
        ({"edit": put("blk.0.extra.weight", 4)}, llama.UnsupportedModelError, "blk.0.extra.weight.*no use"),
        ({"edit": put("blk.0.ffn_up.weight", (9, 256))}, llama.ModelFormatError, "ffn_up.*256 x 9.*256 x 256"),
        ({"edit": put("output_norm.weight", 256, np.int32, "I32")}, llama.UnsupportedModelError, "output_norm.*I32"),
        ({"metadata": {"llama.block_count": 0}}, llama.ModelFormatError, "block_count' is 0"),
        ({"metadata": {"llama.block_count": 4_000_000_000}}, llama.ModelFormatError, "block_count' is 4000000000"),
        ({"metadata": {"llama.block_count": "two"}}, llama.ModelFormatError, "block_count"),
        ({"metadata": {"llama.attention.head_count_kv": 3}}, llama.ModelFormatError, "4 query heads.*3 key heads"),
        ({"metadata": {"llama.rope.dimension_count": 66}}, llama.ModelFormatError, "dimension_count' is 66"),
        ({"metadata": {"llama.rope.dimension_count": 7}}, llama.ModelFormatError, "cannot pair 7"),
        ({"metadata": {"llama.rope.freq_base": float("nan")}}, llama.ModelFormatError, "freq_base' is nan"),
        ({"metadata": {"llama.rope.scaling.type": "spiral"}}, llama.UnsupportedModelError, "RoPE scaling 'spiral'"),
        ({"arch": "granitemoe", "n_expert_used": 7}, llama.ModelFormatError, "expert_used_count' is 7"),
    ],
)
def test_the_error_names_the_file_and_the_cause(tmp_path, options, error, message):
    with pytest.raises(error, match=f"model.gguf.*{message}"):
        llama.Model(write_tiny_model(tmp_path / "model.gguf", **options))


def test_weights_that_are_not_finite_give_nan_and_spare_other_tokens(tmp_path, tier):
    def poison(tensors):
        tensors["token_embd.weight"][0][7, :2] = np.array([np.nan], np.float16).view(np.uint8)

    model = llama.Model(write_tiny_model(tmp_path / "model.gguf", "granitemoe", "Q8_0", tied=False, edit=poison))
    context = llama.Context(model)
    expected = context.decode([1, 2, 3])
    assert np.isnan(context.decode([7, 4])).all()
    context.reset()
    np.testing.assert_array_equal(context.decode([1, 2, 3, 7], all_logits=True)[2], expected)
    context.reset()
    np.testing.assert_array_equal(context.decode([1, 2, 3]), expected)


def test_an_unknown_tier_is_an_error(tiny_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CPU_TIER", "mmx")
    with pytest.raises(llama.BackendError, match=r"'mmx'.*baseline"):
        llama.Model(tiny_path)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity masks here")
def test_threads_default_to_the_affinity_mask(tiny):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert llama.Context(tiny).n_threads == 1
    finally:
        os.sched_setaffinity(0, allowed)
