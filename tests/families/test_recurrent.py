"""The recurrent families: forms of their files that we do not write, and settings that we refuse."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import llama
from families.case import all_cases, overlaid, read_fixture, worst_error
from families.tasks import assert_same_bits, some_tokens
from families.test_published_forms import Editable
from llama.convert import convert
from llama.convert.config import Config
from llama.tools.quantize import quantize

CASES = all_cases()


def with_draft_layer(file):
    last = {name.removeprefix("blk.3."): values for name, values in file.tensors.items() if name.startswith("blk.3.")}
    last["nextn.eh_proj.weight"] = np.ones((64, 128), np.float32)
    file.tensors |= {f"blk.4.{name}": values for name, values in last.items()}
    file.keys |= {"block_count": 5, "nextn_predict_layers": 1}


def with_listed_layers(file):
    file.keys |= {"full_attention_interval": 4, "attention.recurrent_layers": [True, False, True, False]}


def with_one_input_matrix(file):
    for layer in file.layers_with("attn_gate"):
        parts = [*np.split(file.tensors.pop(f"{layer}attn_qkv.weight"), [64, 128])]
        parts.append(file.tensors.pop(f"{layer}attn_gate.weight"))
        by_key_head = np.concatenate([part.reshape(2, -1, 64) for part in parts], axis=1)
        file.tensors[f"{layer}ssm_in.weight"] = by_key_head.reshape(-1, 64)


def with_separate_blends(file):
    for layer in file.layers_with("time_mix_lerp_fused"):
        blends = zip("wkvrg", file.tensors.pop(f"{layer}time_mix_lerp_fused.weight"), strict=True)
        file.tensors |= {f"{layer}time_mix_lerp_{letter}.weight": blend for letter, blend in blends}


def rescaled(file):
    file.keys["rescale_every_n_layers"] = 2
    for name in "time_mix_output", "channel_mix_value":
        file.tensors[f"blk.2.{name}.weight"] /= 2


FORMS = {
    "qwen35: a draft layer": with_draft_layer,
    "qwen35: a list of layers": with_listed_layers,
    "qwen35moe: no interval": lambda file: file.drop("full_attention_interval"),
    "qwen35moe: gate joined": lambda file: file.join(["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps"),
    "qwen35moe: Q, K and V joined": lambda file: file.join(["attn_q", "attn_k", "attn_v"], "attn_qkv"),
    "qwen3next: one input matrix": with_one_input_matrix,
    "jamba: experts known by their tensors": lambda file: file.drop("expert_layers"),
    "jamba-dense: one expert": lambda file: file.keys.update(expert_count=1, expert_used_count=1),
    "rwkv6: separate blends": with_separate_blends,
    "rwkv6: rescaled": rescaled,
}


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same_logits(form, converted, tmp_path):
    name = form.partition(":")[0]
    case, file = CASES[name], Editable(converted(name))
    FORMS[form](file)
    outputs = case.task.ours(file.write(tmp_path / "model.gguf"))
    assert worst_error(outputs, read_fixture(name)["outputs"]) < case.tolerance


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("qwen35", {"layer_types": ["sliding_attention"] * 4}, "sliding_attention"),
        ("qwen35", {"linear_value_head_dim": 64}, "linear_value_head_dim"),
        ("qwen35", {"linear_num_key_heads": 4}, "ssm.group_count"),
        ("qwen3next", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3next", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("mamba2", {"time_step_limit": [0.001, 0.1]}, "time_step_limit"),
        ("mamba-falcon", {"mixer_rms_eps": 1e-3}, "mixer_rms_eps"),
        ("jamba", {"sliding_window": 16}, "sliding_window"),
        ("rwkv7", {"head_dim": 48}, "head_size"),
        ("qwen4exp", {"output_gate_type": "silu"}, "output_gate_type"),
        ("qwen4exp", {"ple_layer_ids": [1, 2]}, "ple_layer_ids"),
    ],
)
def test_settings_are_refused_by_name(name, change, named, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(overlaid(CASES[name].config, change)))
    with pytest.raises(llama.ModelFormatError, match=named):
        Config(path, name)


def test_the_parts_of_a_table_must_add_up(converted, tmp_path):
    folder = shutil.copytree(converted("qwen4exp").with_suffix(""), tmp_path / "checkpoint")
    tensors = load_file(folder / "model.safetensors")
    last = next(name for name in tensors if "shard_3" in name)
    save_file(tensors | {last: tensors[last][1:]}, folder / "model.safetensors")
    with pytest.raises(llama.ModelFormatError, match="511 rows"):
        convert(folder, tmp_path / "model.gguf", "f32", progress=False)


@pytest.mark.parametrize("name", ["qwen35", "qwen4exp", "qwen4exp-sparse", "mamba2", "rwkv7"])
def test_a_state_survives_copying_stepping_back_and_saving(name, converted, tmp_path):
    prompt, rest = some_tokens(70), some_tokens(30, seed=1)
    with llama.Model(converted(name)) as model:
        with llama.Context(model, 256, 1, n_seq_max=2, type_k="q8_0", type_v="q8_0") as context:
            context.decode(prompt)
            context.checkpoint()
            context.save_state(tmp_path / "state", seq=0)
            context.copy_sequence(0, 1)
            expected = context.decode(rest)
            assert_same_bits(context.decode(rest, seq=1), expected)
            context.truncate(len(prompt))
            assert_same_bits(context.decode(rest), expected)
        with llama.Context(model, 256, 1, type_k="q8_0", type_v="q8_0") as context:
            context.load_state(tmp_path / "state", seq=0)
            assert_same_bits(context.decode(rest), expected)


# A calibration runs one layer at a time where it can, and Qwen4-Exp can without its n-grams.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen35moe", "qwen4exp", "qwen4exp-sparse", "lfm2", "jamba", "rwkv6", "rwkv7"])
def test_quantizing_with_a_text(name, converted, tmp_path):
    text, path, task = tmp_path / "text.txt", tmp_path / "quantized.gguf", CASES[name].task
    text.write_text("".join(chr(32 + token % 95) for token in some_tokens(2000)))
    quantize(converted(name), path, "Q8_0", calibrate=text, n_ctx=128, progress=False)
    outputs, exact = task.ours(path), task.ours(converted(name))
    assert np.median(np.linalg.norm(outputs - exact, axis=-1) / np.linalg.norm(exact, axis=-1)) < 0.1
