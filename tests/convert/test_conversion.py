import json
import math
import os

import gguf
import numpy as np
import pytest

import llama
from llama.convert import convert, recipes
from support.checkpoints import ABSENT, TOKENS, change_config, write_checkpoint

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my modèl"


def converted(folder, weight_type="f32"):
    """The metadata and tensors of a folder's conversion, as the `gguf` package reads them."""
    reader = gguf.GGUFReader(convert(folder, folder.parent / "out.gguf", weight_type, progress=False))
    return {key: field.contents() for key, field in reader.fields.items()}, {t.name: t for t in reader.tensors}


def refusal(folder, error_type, weight_type="f16"):
    with pytest.raises(error_type) as caught:
        convert(folder, folder.parent / "out.gguf", weight_type, progress=False)
    assert not list(folder.parent.glob("*.gguf")) + list(folder.parent.glob("*.partial"))
    assert str(caught.value).isprintable()
    return str(caught.value)


def paired(rows, head_size):
    half = head_size // 2
    order = [start + i + side for start in range(0, len(rows), head_size) for i in range(half) for side in (0, half)]
    return rows[order]


def expected_tensors(source, head_size):
    """By the published conventions, with names from the `gguf` package."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE_MOE, 2)
    expected = {}
    for name, values in source.items():
        if "input_linear" in name:
            block = f"blk.{name.split('.')[2]}"
            expected[f"{block}.ffn_gate_exps.weight"], expected[f"{block}.ffn_up_exps.weight"] = np.split(values, 2, 1)
            continue
        mapping = names if "moe" in name else gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
        rotated = "q_proj" in name or "k_proj" in name
        expected[mapping.get_name(name, [".weight", ".bias"])] = paired(values, head_size) if rotated else values
    return expected


@pytest.mark.parametrize("piece_weights", [100, recipes.PIECE_WEIGHTS])
@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("llama", {}),
        ("llama", {"dtype": "F32", "shards": 3, "tie_word_embeddings": False}),
        ("llama", {"dtype": "F16", "attention_bias": True, "mlp_bias": True, "head_dim": 32}),
        ("mistral", {"sliding_window": None}),
        ("granite", {}),
        ("granitemoe", {}),
    ],
)
def test_every_tensor_arrives(folder, monkeypatch, model_type, options, piece_weights):
    monkeypatch.setattr(recipes, "PIECE_WEIGHTS", piece_weights)
    expected = expected_tensors(write_checkpoint(folder, model_type, **options), options.get("head_dim", 16))
    _, tensors = converted(folder)
    assert tensors.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(tensors[name].data, values, name, strict=True)


@pytest.mark.parametrize(("weight_type", "file_type"), [("f16", 1), ("BF16", 32), ("q8_0", 7)])
def test_weights_are_encoded_as_the_gguf_package_does(folder, weight_type, file_type):
    expected = expected_tensors(write_checkpoint(folder, "granitemoe"), 16)
    metadata, tensors = converted(folder, weight_type)
    assert metadata["general.file_type"] == file_type
    for name, values in expected.items():
        kind = gguf.GGMLQuantizationType["F32" if "norm" in name or "gate_inp" in name else weight_type.upper()]
        assert tensors[name].tensor_type == kind, name
        assert tensors[name].data.tobytes() == gguf.quantize(values, kind).tobytes(), name


def test_a_width_that_q8_0_does_not_divide_is_f16(folder):
    write_checkpoint(folder, intermediate_size=72)
    _, tensors = converted(folder, "q8_0")
    assert tensors["blk.0.ffn_down.weight"].tensor_type.name == "F16"
    assert tensors["blk.0.ffn_up.weight"].tensor_type.name == "Q8_0"


def test_metadata(folder):
    scales = {"attention_multiplier": 0.25, "embedding_multiplier": 12, "residual_multiplier": 0.5, "logits_scaling": 6}
    write_checkpoint(folder, "granitemoe", rope_theta=5000, rms_norm_eps=2**-10, **scales)
    metadata, _ = converted(folder)
    assert (metadata["general.architecture"], metadata["general.name"]) == ("granitemoe", "my modèl")
    assert metadata["tokenizer.ggml.tokens"][: len(TOKENS)] == TOKENS
    assert {key.removeprefix("granitemoe."): v for key, v in metadata.items() if key.startswith("granitemoe.")} == {
        "vocab_size": len(metadata["tokenizer.ggml.tokens"]),
        "context_length": 256,
        "embedding_length": 64,
        "block_count": 2,
        "feed_forward_length": 96,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 16,
        "attention.value_length": 16,
        "attention.layer_norm_rms_epsilon": 2**-10,
        "attention.scale": 0.25,
        "rope.dimension_count": 16,
        "rope.freq_base": 5000,
        "expert_count": 4,
        "expert_used_count": 2,
        "embedding_scale": 12,
        "residual_scale": 0.5,
        "logit_scale": 6,
    }


def test_absent_settings_take_the_defaults_of_transformers(folder):
    absent = dict.fromkeys(["num_key_value_heads", "max_position_embeddings", "tie_word_embeddings"], ABSENT)
    write_checkpoint(folder, "granite", **absent)
    metadata, tensors = converted(folder)
    assert "output.weight" in tensors
    assert metadata["granite.attention.head_count_kv"] == 4
    assert metadata["granite.context_length"] == 2048
    assert metadata["granite.rope.freq_base"] == 10000
    assert metadata["granite.attention.scale"] == 1
    assert metadata["granite.attention.layer_norm_rms_epsilon"] == np.float32(1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 4}},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500}},
    ],
)
def test_linear_rope_in_both_forms(folder, settings):
    write_checkpoint(folder, **settings)
    metadata, tensors = converted(folder)
    assert [metadata[f"llama.rope.{key}"] for key in ("freq_base", "scaling.type", "scaling.factor")] == [
        500,
        "linear",
        4,
    ]
    assert "rope_freqs.weight" not in tensors


@pytest.mark.parametrize("form", ["rope_scaling", "rope_parameters"])
def test_llama3_rope_factors(folder, form):
    write_checkpoint(folder, **{form: LLAMA3_ROPE})
    blend = [(64 / (math.tau * 10000 ** (i / 8)) - 1) / 3 for i in (1, 2)]
    expected = [1, *(1 / ((1 - share) / 8 + share) for share in blend), 8, 8, 8, 8, 8]
    np.testing.assert_allclose(converted(folder, "q8_0")[1]["rope_freqs.weight"].data, expected, rtol=1e-6)


@pytest.mark.parametrize("keep_embedding", [True, False])
def test_a_tied_matrix_is_written_once_whatever_its_names(folder, keep_embedding):
    def edit(tensors):
        tensors["lm_head.weight"] = (tensors.get if keep_embedding else tensors.pop)("model.embed_tokens.weight")

    source = write_checkpoint(folder, edit=edit)
    _, tensors = converted(folder)
    assert "output.weight" not in tensors
    np.testing.assert_array_equal(tensors["token_embd.weight"].data, source["lm_head.weight"])


def test_an_output_that_differs_from_its_tied_embedding_is_kept(folder, caplog):
    write_checkpoint(folder, tie_word_embeddings=False)
    change_config(folder, tie_word_embeddings=True)
    assert "output.weight" in converted(folder)[1]
    assert "differs" in caplog.text


def test_rotary_buffers_a_byte_order_mark_and_a_window_that_hides_nothing_pass(folder):
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, np.float32)}
    write_checkpoint(folder, "mistral", sliding_window=256, edit=lambda tensors: tensors.update(buffer))
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    assert converted(folder)[0]["general.architecture"] == "llama"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_type": "mamba\x1b[2J"}, "mamba"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, "dynamic"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1}}}, "each type of layer"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"num_hidden_layers": 1}, "model.layers.1."),
    ],
)
def test_unsupported_settings(folder, settings, named):
    write_checkpoint(folder)
    change_config(folder, **settings)
    assert named in refusal(folder, llama.UnsupportedModelError)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        *[({"hidden_size": value}, "hidden_size") for value in (0, -1, 1.5, "64", None, True, [64], 2**40)],
        *[({"rms_norm_eps": value}, "rms_norm_eps") for value in (-1, math.nan, 1e300, 10**400, "small", None)],
        ({"model_type": None}, "model_type"),
        ({"vocab_size": 2**30}, "vocab_size"),
        ({"num_hidden_layers": 2**30}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "head"),
        ({"rope_scaling": "linear"}, "rope_scaling"),
        ({"rope_scaling": {"type": "linear"}}, "factor"),
        ({"tie_word_embeddings": "no"}, "tie_word_embeddings"),
        ({"tie_word_embeddings": False}, "lacks the tensor 'lm_head.weight'"),
        ({"attention_bias": True}, "lacks the tensor 'model.layers.0.self_attn."),
        ({"num_hidden_layers": 3}, "lacks the tensor 'model.layers.2."),
        ({"intermediate_size": 128}, "has the shape [96, 64], but config.json implies [128, 64]"),
    ],
)
def test_wrong_settings(folder, settings, named):
    write_checkpoint(folder)
    change_config(folder, **settings)
    assert named in refusal(folder, llama.ModelFormatError)


@pytest.mark.parametrize(
    ("value", "weight_type", "cause"),
    [
        *[(math.nan, weight_type, "NaN") for weight_type in ("f32", "f16", "bf16", "q8_0")],
        (math.inf, "bf16", "infinity"),
        (2**20, "f16", "BF16 or F32"),
    ],
)
def test_a_value_that_cannot_be_stored(folder, value, weight_type, cause):
    name = "model.layers.1.mlp.down_proj.weight"
    write_checkpoint(folder, edit=lambda tensors: tensors[name].put(77, value))
    message = refusal(folder, llama.ModelFormatError, weight_type)
    assert name in message
    assert cause in message


def test_integer_weights(folder):
    write_checkpoint(folder, edit=lambda tensors: tensors.update({"model.norm.weight": np.ones(64, np.int8)}))
    assert "is I8" in refusal(folder, llama.UnsupportedModelError)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"[" * 100_000, "is not"),
    ],
    ids=["empty", "lfs", "html", "nested"],
)
def test_a_file_that_is_something_else(folder, file, content, cause):
    write_checkpoint(folder)
    (folder / file).write_bytes(content)
    message = refusal(folder, llama.ModelFormatError)
    assert file in message
    assert cause in message


@pytest.mark.parametrize("size", [3, 100, 50_000])
def test_cut_weights(folder, size):
    write_checkpoint(folder)
    os.truncate(folder / "model.safetensors", size)
    assert f"cut short (truncated): it has {size} bytes" in refusal(folder, llama.ModelFormatError)


@pytest.mark.parametrize("shard", ["absent.safetensors", "../other/model.safetensors"])
def test_an_index_names_only_the_checkpoints_own_files(folder, shard):
    write_checkpoint(folder, shards=2)
    write_checkpoint(folder.parent / "other")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": shard}}))
    assert shard in refusal(folder, llama.ModelNotFoundError)


def test_pytorch_weights(folder):
    write_checkpoint(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "PyTorch" in refusal(folder, llama.UnsupportedModelError)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_the_output_never_replaces_an_input(folder, file):
    write_checkpoint(folder)
    before = (folder / file).read_bytes()
    (link := folder.parent / "link.gguf").symlink_to(folder / file)
    for output in (folder / file, link):
        with pytest.raises(ValueError, match="own files"):
            convert(folder, output)
    assert (folder / file).read_bytes() == before


def test_an_unknown_type(folder):
    assert "q8_0, f16, bf16, f32" in refusal(folder, ValueError, "q3")


@pytest.mark.parametrize("progress", [True, False])
def test_progress_goes_to_stderr(folder, capsys, progress):
    write_checkpoint(folder)
    convert(folder, folder / "out.gguf", progress=progress)
    out, err = capsys.readouterr()
    assert (out, "Converting my modèl to F16" in err) == ("", progress)
