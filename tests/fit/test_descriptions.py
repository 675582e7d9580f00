"""Descriptions against the files that they stand for."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
import llama.gguf
from families.case import all_cases
from families.published import CONFIGS
from fit.machines import simulated
from llama._native.outline import read_header
from llama.fit import Description, describe, estimate, sources
from llama.tools.split import split
from quantize.models import random_importance, write_imatrix
from support.tiny_models import write_tiny_model


def tensor_bytes(path):
    return sum(tensor.data.size for tensor in llama.gguf.read(path).tensors.values())


def planned_tensor_bytes(description, quant):
    with description.outline(quant) as (_, file_bytes):
        return file_bytes - 38 * description.n_vocab


@pytest.mark.parametrize("name", list(all_cases()))
def test_each_family_is_described_alike_by_its_config_and_its_file(name, converted):
    path = converted(name)
    from_file, from_config = describe(path), describe(path.with_suffix(""))
    with llama.Model(path) as model:
        assert from_file.n_params == model.n_params
    # Only a checkpoint's tensors tell of a multi-token head, a pooler and some biases.
    assert from_config.n_params == pytest.approx(from_file.n_params, rel=0.02)
    memories = [estimate(each, "F32", simulated(), 300).memory for each in (from_file, from_config)]
    assert memories[0].context == memories[1].context
    assert estimate(from_file, None, simulated("RTX 4090"), 300).prefill.value > 0


@pytest.mark.parametrize("mix", ["Q8_0", "Q5_K_M", "Q4_K_M", "Q3_K_M", "IQ4_XS"])
@pytest.mark.parametrize("arch", ["llama", "granitemoe"])
def test_sizes_are_those_that_the_quantizer_writes(arch, mix, tmp_path):
    source = write_tiny_model(tmp_path / "f16.gguf", arch, n_ff=288, tied=False)
    llama.quantize(source, tmp_path / "out.gguf", mix, progress=False)
    assert planned_tensor_bytes(describe(source), mix) == tensor_bytes(tmp_path / "out.gguf")
    assert describe(tmp_path / "out.gguf").stored_quant == mix


def test_one_type_is_sized_as_pure_quantizing_writes_it(tmp_path):
    """The output matrix's rows do not fit the type, and a mix would give it another stand-in."""
    source = write_tiny_model(tmp_path / "f16.gguf", n_embd=64, tied=False)
    llama.quantize(source, tmp_path / "out.gguf", "Q4_K_S", pure=True, progress=False)
    with describe(source).outline(None) as (outline, _):
        assert outline.set_type("Q4_K") == tensor_bytes(tmp_path / "out.gguf")


def test_a_multi_token_head_is_sized_in_the_type_that_the_quantizer_gives_it(tmp_path):
    file = llama.gguf.read(write_tiny_model(tmp_path / "f16.gguf"))
    source = tmp_path / "head.gguf"
    llama.gguf.write(source, file.metadata | {"llama.nextn_predict_layers": 1}, file.tensors)
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", random_importance(source))
    plan = llama.quantize(source, None, "IQ2_XS", imatrix=imatrix, dry_run=True, progress=False)
    assert planned_tensor_bytes(describe(source), "IQ2_XS") == sum(plan.tensor_bytes.values())


def test_a_header_that_calls_quantized_tensors_f16_is_not_believed(tmp_path):
    quantized = llama.gguf.read(write_tiny_model(tmp_path / "q.gguf", weight_type="Q8_0"))
    llama.gguf.write(tmp_path / "stale.gguf", quantized.metadata | {"general.file_type": 1}, quantized.tensors)
    description = describe(tmp_path / "stale.gguf")
    assert description.file_bytes("F16") > 1.5 * description.file_bytes()


@pytest.mark.parametrize(
    ("name", "billions", "active"),
    [("Qwen2.5-7B", 7.62, 7.6), ("Qwen3-30B-A3B", 30.53, 3.4), ("DeepSeek-V3", 671.03, 37.6)],
)
def test_published_counts(name, billions, active):
    description = Description.from_config(CONFIGS[name])
    assert (round(description.n_params / 1e9, 2), round(description.n_active_params / 1e9, 1)) == (billions, active)


def test_experts_in_mxfp4_stay_so():
    description = Description.from_config(CONFIGS["gpt-oss-20b"])
    assert description.quant_for("Q4_K_M") == "MXFP4_MOE"
    assert description.file_bytes("F16") == pytest.approx(12.1e9, rel=0.01)


@settings(max_examples=25)
@given(st.integers(10**8, 2 * 10**12), st.floats(0.03, 1))
def test_a_guessed_shape_has_the_counts_that_it_was_given(total, share):
    active = max(int(total * share), 10**8)
    description = Description.from_counts(total, active)
    with description.outline(None) as (outline, _):
        sizes = outline.sizes()
    assert sizes.n_params == pytest.approx(total, rel=0.1)
    assert sizes.n_active_params == pytest.approx(active, rel=0.25)
    assert estimate(description, "Q4_K_M", simulated()).estimated


def test_what_cannot_be_run_says_so(tmp_path):
    with pytest.raises(llama.UnsupportedModelError, match=r"'org/new' cannot be run: .*'abacus' is not supported"):
        Description.from_config({"model_type": "abacus"}, name="org/new")
    with pytest.raises(llama.UnsupportedModelError, match="architecture 'abacus'"):
        describe(write_tiny_model(tmp_path / "a.gguf", metadata={"general.architecture": "abacus"}))
    with pytest.raises(llama.ModelFormatError, match="NUL"):
        describe(write_tiny_model(tmp_path / "b.gguf", metadata={"general.architecture": "lla\0ma"}))
    with pytest.raises(llama.ModelFormatError, match="hidden_size"):
        Description.from_config(CONFIGS["Qwen3-4B"] | {"hidden_size": "wide"})
    with pytest.raises(llama.ModelFormatError, match="4096 layers"):
        Description.from_config(CONFIGS["Qwen3-4B"] | {"num_hidden_layers": 4096})


def test_descriptions_survive_json(tiny_path):
    originals = describe(tiny_path), Description.from_config(CONFIGS["gemma-3-1b"]), Description.from_counts(10**9)
    for original in originals:
        copy = Description.from_json(json.loads(json.dumps(original.to_json())))
        assert estimate(copy, "Q4_K_M", simulated()) == estimate(original, "Q4_K_M", simulated())


def test_version_1_is_read_and_nothing_else():
    saved = json.loads(Path(__file__).with_name("description-v1.json").read_text())
    assert Description.from_json(saved).n_layers == 1
    for broken in saved | {"version": 2}, saved | {"facts": {}}, saved | {"facts": {"config": 3}}, {}:
        with pytest.raises(llama.ModelFormatError):
            Description.from_json(broken)


@given(size=st.integers(1, 12000))
def test_a_header_is_read_from_any_start_that_holds_it(tiny_path, size):
    whole = tiny_path.read_bytes()
    last = read_header(whole, "tiny").tensors()[-1]
    end = whole.index(last.name.encode(), whole.index(b"token_embd")) + len(last.name) + 16 + 8 * len(last.shape)
    for length in size, end - 1, end:
        assert (read_header(whole[:length], "tiny") is None) == (length < end)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_only_the_headers_of_a_split_model_are_downloaded(hub, tiny_path, monkeypatch, takes_ranges):
    monkeypatch.setattr(sources, "FIRST_READ", 1024)
    hub.takes_ranges = takes_ranges
    parts = split(tiny_path, hub.add("org/tiny") / "tiny-UD-Q4_K_XL", max_tensors=8, progress=False)
    description = describe("org/tiny:Q4_K_XL")
    assert len(parts) > 1
    assert description.stored_quant == "UD-Q4_K_XL"
    assert Description.from_json(description.to_json()).stored_quant == "UD-Q4_K_XL"
    assert estimate(description, None, simulated()).memory == estimate(describe(tiny_path), None, simulated()).memory
    if takes_ranges:
        assert not hub.downloads
        assert sum(last - first for _, first, last in hub.ranges) < tiny_path.stat().st_size / 20


def test_a_header_is_not_downloaded_without_end(hub, tiny_path, monkeypatch):
    monkeypatch.setattr(sources, "FIRST_READ", 256)
    monkeypatch.setattr(sources, "MAX_HEADER_BYTES", 1024)
    shutil.copy(tiny_path, hub.add("org/long") / "m.gguf")
    with pytest.raises(llama.ModelFormatError, match="over the limit"):
        describe("org/long")
    assert max(last for _, _, last in hub.ranges) < 1024


def test_a_checkpoint_needs_only_its_config(hub):
    folder = hub.add("org/qwen", "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIGS["Qwen3-4B"]))
    assert describe("org/qwen:Q4_K_M").architecture == "qwen3"
    assert hub.downloads == ["config.json"]


def test_what_goes_wrong_on_the_hub(hub, tiny_path):
    (hub.add("org/cut") / "m.gguf").write_bytes(tiny_path.read_bytes()[:500])
    hub.add("org/text", "m.gguf")
    hub.add("org/empty", "README.md")
    shutil.copy(tiny_path, hub.add("org/half") / "m-00001-of-00002.gguf")
    shutil.copy(tiny_path, hub.add("org/gated") / "m.gguf")
    hub.gated.add("org/gated")
    causes = {"cut": "ends within its header", "text": "GGUF", "empty": "neither", "half": "lacks", "gated": "is gated"}
    for name, cause in causes.items():
        with pytest.raises(llama.LlamaError, match=cause):
            describe(f"org/{name}")
