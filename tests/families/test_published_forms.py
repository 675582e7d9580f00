"""Published files also come in forms that we do not write. Each is made here from one that we do."""

import gguf
import numpy as np
import pytest

import llama
from families.case import all_cases, read_fixture, worst_error
from families.tasks import assert_same_bits

CASES = all_cases()


class Editable:
    """A file as the gguf package reads it. `keys` are those under the architecture's name."""

    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        self.architecture = reader.fields["general.architecture"].contents()
        fields = {key: field.contents() for key, field in reader.fields.items()}
        prefix = f"{self.architecture}."
        self.keys = {key.removeprefix(prefix): value for key, value in fields.items() if key.startswith(prefix)}
        self.vocabulary = {key: value for key, value in fields.items() if key.startswith("tokenizer.ggml.")}
        self.tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}

    def drop(self, *keys):
        for key in keys:
            del self.keys[key]

    def layers_with(self, role):
        layers = [name.removesuffix(f"{role}.weight") for name in self.tensors if name.endswith(f".{role}.weight")]
        assert layers
        return layers

    def split(self, whole, parts, cuts):
        for layer in self.layers_with(whole):
            pieces = np.split(self.tensors.pop(f"{layer}{whole}.weight"), cuts, axis=-2)
            self.tensors |= {f"{layer}{part}.weight": piece for part, piece in zip(parts, pieces, strict=True)}

    def join(self, parts, whole):
        for layer in self.layers_with(parts[0]):
            pieces = [self.tensors.pop(f"{layer}{part}.weight") for part in parts]
            self.tensors[f"{layer}{whole}.weight"] = np.concatenate(pieces, axis=-2)

    def write(self, path):
        writer = gguf.GGUFWriter(path, self.architecture)
        own = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        for key, value in (own | self.vocabulary).items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, values in self.tensors.items():
            writer.add_tensor(name, np.ascontiguousarray(values))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def latents_expanded(file):
    for layer in file.layers_with("attn_k_b"):
        keys, values = (file.tensors.pop(f"{layer}attn_{part}_b.weight") for part in "kv")
        file.tensors[f"{layer}attn_kv_b.weight"] = np.vstack(np.concatenate([keys.swapaxes(1, 2), values], axis=1))
    file.keys["attention.head_count_kv"] = file.keys["attention.head_count"]
    for key in "attention.key_length", "attention.value_length":
        file.keys[key] = file.keys.pop(f"{key}_mla")


def first_lite(file):
    latents_expanded(file)
    file.drop("attention.q_lora_rank", "expert_gating_func", "expert_weights_norm")


def both_latent_forms(file):
    file.tensors |= {
        f"{layer}attn_kv_b.weight": np.ones((224, 64), np.float32) for layer in file.layers_with("attn_k_b")
    }


def unused_keys_and_values(file):
    for name in "attn_k", "attn_v", "attn_k_norm":
        file.tensors[f"blk.4.{name}.weight"] = file.tensors[f"blk.2.{name}.weight"]
    file.keys["attention.head_count_kv"] = 2


def without(*keys):
    return lambda file: file.drop(*keys)


PATTERN = "attention.sliding_window_pattern"
FORMS = {
    "deepseek2-lite: one matrix for keys and values": first_lite,
    "deepseek2-v3: one matrix for keys and values": latents_expanded,
    "deepseek2-v3: both forms": both_latent_forms,
    "deepseek2-v3: no gating function": without("expert_gating_func"),
    "gemma2: no scale or pattern": without("attention.scale", PATTERN, "rope.freq_base", "rope.dimension_count"),
    "gemma3: no scale, pattern or local base": without("attention.scale", PATTERN, "rope.freq_base_swa"),
    "gemma4-edge: unused keys and values": unused_keys_and_values,
    "gemma4-experts: gate apart": lambda file: file.split("ffn_gate_up_exps", ["ffn_gate_exps", "ffn_up_exps"], 2),
    "gpt-oss-unrounded-yarn: no rounding or pattern": without("rope.scaling.yarn_truncate", PATTERN),
    "muse-glimmer: a flag for each layer": lambda file: file.keys.update({PATTERN: [True, True, True, False]}),
    "phi-long-factors: Q, K and V apart": lambda file: file.split("attn_qkv", ["attn_q", "attn_k", "attn_v"], [64, 96]),
    "qwen3moe: gate joined": lambda file: file.join(["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps"),
}


@pytest.mark.parametrize("form", FORMS)
def test_another_form_gives_the_same_logits(form, converted, tmp_path):
    name = form.partition(":")[0]
    case, file = CASES[name], Editable(converted(name))
    FORMS[form](file)
    path = file.write(tmp_path / "model.gguf")
    outputs = case.task.ours(path)
    assert worst_error(outputs, read_fixture(name)["outputs"]) < case.tolerance
    if "one matrix" in form:
        case.task.check_same_bits(path, outputs)


@pytest.mark.parametrize(("name", "depth"), [("gemma2", 46), ("gemma3-text", 62)])
def test_the_27b_gemmas_are_known_by_their_depth(name, depth, converted, tmp_path):
    file = Editable(converted(name))
    first = {key.removeprefix("blk.0"): values for key, values in file.tensors.items() if key.startswith("blk.0.")}
    file.tensors |= {f"blk.{i}{key}": values for i in range(depth) for key, values in first.items()}
    file.keys |= {"block_count": depth, "attention.scale": (64 / 4) ** -0.5}
    stated = file.write(tmp_path / "stated.gguf")
    file.drop("attention.scale")
    paths = stated, file.write(tmp_path / "implied.gguf")
    assert_same_bits(*(llama.Context(llama.Model(path), 8).decode([5, 6, 7]) for path in paths))
