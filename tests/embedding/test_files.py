"""What converts and what is refused, and the forms in which others publish these families."""

import json

import numpy as np
import pytest

import llama
from families.case import all_cases
from families.tasks import assert_same_bits
from llama.tools.quantize import quantize
from support.embedders import converted, rewritten, write_case, write_modules


@pytest.fixture
def folder(tmp_path):
    return write_case(tmp_path / "model", "bert")


@pytest.mark.parametrize(("flag", "pooling"), [("mean_tokens", 1), ("cls_token", 2), ("lasttoken", 3)])
def test_pooling_is_read_from_flags(folder, flag, pooling):
    write_modules(folder, {"pooling_mode_max_tokens": False, f"pooling_mode_{flag}": True, "include_prompt": True})
    assert llama.Model(converted(folder)).metadata["bert.pooling_type"] == pooling


@pytest.mark.parametrize(
    ("pooling", "last", "message"),
    [
        ({"pooling_mode_max_tokens": True}, "Normalize", "pooling 'max'"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, "Normalize", "'cls and mean'"),
        ({}, "Normalize", "no pooling mode"),
        ({"pooling_mode": "mean"}, "Dense", "models.Dense"),
    ],
)
def test_modules_that_would_be_ignored_are_refused(folder, pooling, last, message):
    write_modules(folder, pooling, ("Transformer", "Pooling", last))
    with pytest.raises(llama.ModelFormatError, match=message):
        converted(folder)


def test_lower_case_outside_the_tokenizer_is_refused(folder):
    write_modules(folder, {"pooling_mode": "mean"})
    (folder / "sentence_bert_config.json").write_text(json.dumps({"do_lower_case": True}))
    with pytest.raises(llama.UnsupportedModelError, match="do_lower_case"):
        converted(folder)


@pytest.mark.parametrize(
    ("name", "setting", "value", "message"),
    [
        ("bert", "position_embedding_type", "relative_key", "relative_key"),
        ("bert", "hidden_act", "relu", "relu"),
        ("bert", "is_decoder", True, "is_decoder"),
        ("nomic-bert", "moe_every_n_layers", 2, "experts"),
        ("nomic-bert", "prenorm", True, "prenorm"),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True, "inverse_layer"),
        ("t5-flan", "feed_forward_proj", "gated-silu", "gated-silu"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(name, setting, value, message, tmp_path):
    with pytest.raises(llama.UnsupportedModelError, match=message):
        converted(write_case(tmp_path / "model", name, **{setting: value}))


@pytest.mark.parametrize("is_causal", [True, False])
def test_a_decoder_may_embed_without_its_mask(is_causal, tmp_path):
    model = llama.Model(converted(write_case(tmp_path / "model", "llama", "cls", is_causal=is_causal)))
    assert np.array_equal(*model.embed(["abc", "abd"], n_ubatch=2)) == is_causal


def test_nomics_own_names_for_its_settings_mean_the_same(tmp_path):
    folder = write_case(tmp_path / "model", "nomic-bert", rope_theta=500.0)
    expected, config = converted(folder).read_bytes(), json.loads((folder / "config.json").read_text())
    names = {"hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head"}
    names |= {"intermediate_size": "n_inner", "layer_norm_eps": "layer_norm_epsilon", "rope_theta": "rotary_emb_base"}
    names |= {"max_position_embeddings": "max_trained_positions"}
    original = {names.get(name, name): value for name, value in config.items()} | {"n_positions": 8192}
    (folder / "config.json").write_text(json.dumps(original))
    assert converted(folder).read_bytes() == expected


def with_unused_bias(tensors):
    tensors["dec.blk.0.cross_attn_rel_b.weight"] = tensors["dec.blk.0.attn_rel_b.weight"]


def with_copied_head(tensors):
    tensors["output.weight"] = tensors["token_embd.weight"]


def with_fused_attention(tensors):
    for name in [name for name in tensors if "attn_q." in name]:
        parts = [tensors.pop(name.replace("_q.", f"_{part}.")) for part in "qkv"]
        tensors[name.replace("_q.", "_qkv.")] = np.concatenate(parts)


T5_KEYS = ["feed_forward_gated", "logit_scale", "attention.relative_max_distance"]
HEAD_KEYS = ["vocab_size", "attention.head_count_kv", "attention.key_length", "attention.value_length"]


@pytest.mark.parametrize(
    ("name", "absent", "edit"),
    [
        ("t5-flan", T5_KEYS, with_unused_bias),
        ("t5-tied-relu", [*T5_KEYS[:2], "decoder_block_count"], with_unused_bias),
        ("gpt2", HEAD_KEYS, with_copied_head),
        ("bert-reranker", [*HEAD_KEYS, "pooling_type", "classifier.output_labels"], with_fused_attention),
    ],
)
def test_published_forms_compute_the_same(name, absent, edit, tmp_path):
    path, task = converted(write_case(tmp_path / "model", name)), all_cases()[name].task
    keys = dict.fromkeys(f"{name.partition('-')[0]}.{key}" for key in absent)
    assert_same_bits(task.ours(rewritten(path, keys, edit)), task.ours(path))


@pytest.mark.parametrize("name", ["bert-reranker", "nomic-bert", "gpt2", "t5-flan"])
def test_quantized_files_stay_close(name, tmp_path):
    path, task = converted(write_case(tmp_path / "model", name)), all_cases()[name].task
    quantize(path, tmp_path / "small.gguf", "Q8_0", progress=False)
    exact = task.ours(path)
    assert 0 < np.linalg.norm(task.ours(tmp_path / "small.gguf") - exact) < 0.05 * np.linalg.norm(exact)


def test_gpt2_refuses_positions_that_it_lacks(tmp_path):
    context = llama.Context(llama.Model(converted(write_case(tmp_path / "model", "gpt2"))), n_ctx=400)
    with pytest.raises(llama.ContextFullError, match=r"301 tokens.*300"):
        context.decode([5] * 301)
