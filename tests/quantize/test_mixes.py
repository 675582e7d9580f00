"""Which type each tensor gets."""

import gguf
import numpy as np
import pytest

import llama
from llama.convert import mixes
from quantize.models import (
    MIXES,
    logits_of,
    planned,
    random_importance,
    tensors_of,
    write_hollow_model,
    write_imatrix,
)


def layers_with(types, role, wanted):
    return [int(name.split(".")[1]) for name, kind in types.items() if f".{role}." in name and kind == wanted]


def test_the_names():
    assert sorted(mixes.known()) == sorted(MIXES)
    needy = {name for name, needs_imatrix in mixes.known().items() if needs_imatrix}
    assert needy == {"IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "IQ3_XXS"}


@pytest.mark.parametrize("mix", MIXES)
def test_every_mix_is_as_planned_and_runs(moe, out, tmp_path, mix):
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", random_importance(moe))
    plan = llama.quantize(moe, None, mix.lower(), imatrix=imatrix, dry_run=True)
    assert llama.quantize(moe, out, mix, imatrix=imatrix).path == out
    assert out.stat().st_size == plan.file_bytes

    written = tensors_of(out)
    assert {name: tensor.tensor_type.name for name, tensor in written.items()} == plan.tensor_types
    assert {name: tensor.n_bytes for name, tensor in written.items()} == plan.tensor_bytes
    file_type = gguf.LlamaFileType(gguf.GGUFReader(out).fields["general.file_type"].contents())
    assert file_type.name in (f"MOSTLY_{mix}", f"ALL_{mix}")
    for name, tensor in tensors_of(moe).items():
        if "norm" in name or "gate_inp" in name:
            np.testing.assert_array_equal(written[name].data, tensor.data, strict=True)
    # Unrelated logits would not correlate at all.
    least = 0.97 if plan.bits_per_weight > 4.5 else 0.8 if plan.bits_per_weight > 3.2 else 0.2
    assert np.corrcoef(logits_of(out).ravel(), logits_of(moe).ravel())[0, 1] > least


def test_q4_k_m_spends_on_the_ends_and_every_third_layer(tmp_path):
    types = planned(write_hollow_model(tmp_path / "m.gguf"), "Q4_K")
    assert (
        layers_with(types, "attn_v", "Q6_K") == layers_with(types, "ffn_down", "Q6_K") == [0, 1, 4, 7, 10, 13, 14, 15]
    )
    assert layers_with(types, "ffn_up", "Q4_K") == list(range(16))
    assert (types["token_embd.weight"], types["output.weight"]) == ("Q4_K", "Q6_K")


@pytest.mark.parametrize(
    ("mix", "model", "name", "expected"),
    [
        ("Q4_K_M", {"tied": True}, "token_embd", "Q6_K"),
        ("Q2_K", {}, "blk.5.attn_v", "Q3_K"),
        ("Q2_K", {"group": 4}, "blk.5.attn_v", "Q4_K"),
        ("Q2_K", {"group": 8, "n_layer": 80}, "blk.5.attn_v", "Q5_K"),
        ("IQ2_XS", {"n_expert": 4}, "blk.5.attn_v", "Q4_K"),
        ("Q4_0", {"n_expert": 8}, "blk.5.attn_k", "Q8_0"),
        ("MXFP4_MOE", {"n_expert": 4}, "blk.5.ffn_up_exps", "MXFP4"),
        ("MXFP4_MOE", {"n_expert": 4}, "blk.5.attn_q", "Q8_0"),
        ("Q4_K_M", {"width": 288}, "blk.5.attn_q", "Q5_0"),
        ("Q5_K_M", {"width": 288}, "blk.5.attn_q", "Q5_1"),
        ("Q6_K", {"width": 288}, "blk.5.attn_q", "Q8_0"),
        ("Q3_K_S", {"width": 288}, "blk.5.attn_q", "IQ4_NL"),
        ("Q1_0", {"width": 288}, "blk.5.attn_q", "Q4_0"),
        ("IQ2_XS", {"width": 288}, "output", "Q8_0"),
        ("Q4_K_M", {"width": 48}, "blk.5.attn_q", "F16"),
    ],
)
def test_a_type_follows_the_model(tmp_path, mix, model, name, expected):
    assert planned(write_hollow_model(tmp_path / "m.gguf", **model), mix)[f"{name}.weight"] == expected


def test_an_unknown_architecture_goes_by_names_and_shapes(tmp_path):
    expected = {
        "blk.0.attn_qkv.weight": ((8, 256), "Q6_K"),
        "blk.0.ssm_out.weight": ((8, 256), "Q4_K"),
        "blk.0.ssm_conv1d.weight": ((8, 256), "F16"),
        "blk.0.attn_q_norm.weight": ((8, 256), "F16"),
        "blk.0.ffn_gate_inp.weight": ((8, 256), "F16"),
        "blk.0.ffn_up.bias": ((8, 256), "F16"),
        "blk.0.scale.weight": ((1, 256), "F16"),
        "position_embd.weight": ((8, 256), "F16"),
        "empty.weight": ((8, 0), "F16"),
    }
    extra = {name: shape for name, (shape, _) in expected.items()}
    novel = write_hollow_model(tmp_path / "novel.gguf", "novel", n_layer=8, extra=extra)
    usual = planned(write_hollow_model(tmp_path / "usual.gguf", n_layer=8), "Q4_K_M")
    types = llama.quantize(novel, tmp_path / "out.gguf", "Q4_K_M").tensor_types
    assert types == usual | {name: kind for name, (_, kind) in expected.items()}


def test_overrides(tmp_path):
    model = write_hollow_model(tmp_path / "m.gguf")
    overrides = {"blk.[0-2].attn_v": "f16", "attn_?.weight$": "Q8_0", r"^blk\.1\.ffn_*": "Q2_K", "^output": "Q5_0"}
    types = planned(model, "Q4_K_M", tensor_types=overrides, pure=True, embedding_type="q5_k")
    assert layers_with(types, "attn_v", "F16") == [0, 1, 2]
    assert layers_with(types, "attn_v", "Q8_0") == list(range(3, 16))
    assert layers_with(types, "ffn_up", "Q2_K") == [1]
    assert layers_with(types, "ffn_down", "Q6_K") == []
    assert layers_with(types, "attn_output", "Q4_K") == list(range(16))
    assert (types["token_embd.weight"], types["output.weight"]) == ("Q5_K", "Q5_0")
    assert planned(model, "Q4_0", output_type="Q8_0", tensor_types={"output": "Q5_0"})["output.weight"] == "Q8_0"
    assert planned(model, "Q4_0", leave_output=True)["output.weight"] == "F16"


def test_a_tied_table_takes_either_override(moe):
    assert planned(moe, "Q4_0", output_type="Q8_0")["token_embd.weight"] == "Q8_0"
    assert planned(moe, "Q4_0", output_type="Q8_0", embedding_type="Q5_0")["token_embd.weight"] == "Q5_0"


@pytest.mark.parametrize(
    "pattern", ["atn_v", "attn_(q|k)", "ffn_.*_exps", "attn_norm", "^attn_v", "^$", "[", "*a" * 999]
)
def test_a_pattern_must_match(moe, pattern):
    with pytest.raises(ValueError, match="matches no tensor"):
        planned(moe, "Q4_0", tensor_types={pattern: "Q8_0"})
