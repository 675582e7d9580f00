import json
import subprocess
import sys

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import llama
from adapters.cases import CASES, FIXTURE, TOKENS, AdapterCase
from families.case import all_cases, read_fixture, worst_error, write_config
from families.tasks import assert_same_bits
from llama.convert import convert, convert_adapter
from peers.tools import peer_python
from support.tiny_models import decoded, write_tiny_model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For each case, its base as a GGUF file and its PEFT folder."""
    folder = tmp_path_factory.mktemp("adapters")
    for base in {case.base for case in CASES.values()}:
        checkpoint = all_cases()[base].write_checkpoint(folder / base, read_fixture(base)["shapes"])
        convert(checkpoint, folder / f"{base}.gguf", "f32", progress=False)
    return {
        name: (folder / f"{case.base}.gguf", case.write(folder / f"{name}-lora", folder / case.base))
        for name, case in CASES.items()
    }


@pytest.fixture(scope="module")
def model(files):
    return llama.Model(files["projections"][0])


def logits(model, adapters, **options):
    with llama.Context(model, **options) as context:
        context.set_adapters(adapters)
        return context.decode(TOKENS, all_logits=True)


def write_gguf_adapter(path, tensors, architecture="llama", alpha=3.0):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_logits_match_peft(files, name, device):
    model = llama.Model(files[name][0], device=device)
    assert (
        worst_error(logits(model, llama.Adapter(model, files[name][1])), json.loads(FIXTURE.read_text())[name]) < 5e-3
    )


@pytest.mark.peers
def test_llama_cpp_takes_our_conversion(files, tmp_path):
    base, folder = files["projections"]
    adapter, out = convert_adapter(folder, base, tmp_path / "lora.gguf"), tmp_path / "logits.npy"
    program = (
        "import sys, numpy, llama_cpp; m = llama_cpp.Llama(sys.argv[1], lora_path=sys.argv[2], logits_all=True); "
        f"m.eval({TOKENS}); numpy.save(sys.argv[3], m.scores[:{len(TOKENS)}])"
    )
    subprocess.run([peer_python("llama_cpp"), "-c", program, base, adapter, out], check=True)
    assert worst_error(np.load(out), json.loads(FIXTURE.read_text())["projections"]) < 5e-3


@pytest.mark.parametrize(("architecture", "weight_type"), [("llama", "Q4_K"), ("granitemoe", "F16")])
def test_several_scaled_adapters_equal_their_merge(tmp_path, architecture, weight_type):
    rng, scales, adapters = np.random.default_rng(0), (0.5, -1.5), ({}, {})

    def merge(tensors):
        for name, (data, kind) in tensors.items():
            if kind == "F32" or name == "token_embd.weight":
                continue
            merged = decoded(data, gguf.GGMLQuantizationType[kind])
            *experts, rows, columns = merged.shape
            for rank, (factors, scale) in enumerate(zip(adapters, scales, strict=True), 2):
                down = factors[f"{name}.lora_a"] = rng.normal(0, 0.05, (*experts, rank, columns)).astype(np.float16)
                up = factors[f"{name}.lora_b"] = rng.normal(0, 0.1, (*experts, rows, rank)).astype(np.float32)
                merged = merged + scale * 3 / rank * up @ down
            tensors[name] = (merged.astype(np.float32), "F32")

    options = {"arch": architecture, "weight_type": weight_type, "n_layer": 1, "n_expert": 2, "n_expert_used": 2}
    expected = logits(llama.Model(write_tiny_model(tmp_path / "merged.gguf", edit=merge, **options)), None)
    model = llama.Model(write_tiny_model(tmp_path / "base.gguf", **options))
    paths = [write_gguf_adapter(tmp_path / f"{i}.gguf", factors, architecture) for i, factors in enumerate(adapters)]
    scaled = {llama.Adapter(model, path): scale for path, scale in zip(paths, scales, strict=True)}

    def error(actual):
        return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

    adapted = logits(model, scaled)
    assert error(adapted) < (0.03 if weight_type == "Q4_K" else 2e-3) < 0.1 < error(logits(model, None))
    assert_same_bits(logits(model, scaled, n_threads=3, n_ubatch=7), adapted)


def test_swapping_leaves_no_trace_and_a_change_empties_the_context(files, model):
    first, second = (llama.Adapter(model, files[name][1]) for name in ("projections", "patterns"))
    with llama.Context(model) as context:
        for adapters in (first, None, [second, first], {first: 0, second: 1}):
            context.set_adapters(adapters)
            assert context.tokens() == []
            assert_same_bits(context.decode(TOKENS, all_logits=True), logits(model, adapters))
            context.set_adapters(adapters)
            assert context.tokens() == TOKENS
        expected = logits(model, second)
        second.close()
        context.reset()
        assert_same_bits(context.decode(TOKENS, all_logits=True), expected)


def test_mistakes_in_use(files, model):
    other = llama.Model(files["projections"][0])
    adapter = llama.Adapter(other, files["projections"][1])
    with llama.Context(model) as context:
        for adapters, error, cause in [
            (adapter, ValueError, "another model"),
            ({adapter: float("nan")}, ValueError, "scale"),
            ("some/path", TypeError, "llama.Adapter"),
            ([model], TypeError, "Model"),
        ]:
            with pytest.raises(error, match=cause):
                context.set_adapters(adapters)
    with pytest.raises(llama.ModelFormatError, match="not an adapter"):
        llama.Adapter(model, model.path)
    with pytest.raises(llama.UnsupportedModelError, match="is an adapter"):
        llama.Model(files["projections"][1])


DOWN, UP = np.ones((2, 64), np.float32), np.ones((64, 2), np.float32)
QUERY = "blk.0.attn_q.weight"


@pytest.mark.parametrize(
    ("tensors", "architecture", "cause"),
    [
        ({f"{QUERY}.lora_a": DOWN, f"{QUERY}.lora_b": UP}, "gemma2", "'gemma2'"),
        ({f"{QUERY}.lora_a": DOWN}, "llama", "lora_b' is missing"),
        ({f"{QUERY}.lora_a": DOWN[:, :32], f"{QUERY}.lora_b": UP}, "llama", "32 x 2, but this model needs 64 x 2"),
        ({f"{QUERY}.lora_a": DOWN * np.nan, f"{QUERY}.lora_b": UP}, "llama", "not finite"),
        ({"blk.9.attn_q.weight.lora_a": DOWN}, "llama", "adapts nothing"),
        ({"a": DOWN}, "llama", "adapts nothing"),
        ({f"{QUERY}.lora_a": DOWN[:0], f"{QUERY}.lora_b": UP[:, :0]}, "llama", "rank 0"),
    ],
)
def test_a_file_that_does_not_fit(tmp_path, model, tensors, architecture, cause):
    with pytest.raises(llama.ModelFormatError, match=cause):
        llama.Adapter(model, write_gguf_adapter(tmp_path / "lora.gguf", tensors, architecture))


@pytest.mark.parametrize(
    ("settings", "extra", "cause"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "changes its base"),
        ({"init_lora_weights": "OLoRA"}, {}, "changes its base"),
        ({"peft_type": "IA3"}, {}, "IA3"),
        ({"lora_alpha": "big"}, {}, "lora_alpha"),
        ({}, {"base_model.model.lm_head.weight": UP}, "not a LoRA factor"),
        ({}, {"base_model.model.lm_head.lora_A.weight": DOWN}, "not a pair"),
        ({}, {f"base_model.model.lm_head.lora_{k}.weight": v for k, v in (("A", DOWN), ("B", UP))}, "does not fit"),
        ({}, {f"base_model.model.x.lora_{k}.weight": v for k, v in (("A", DOWN), ("B", UP))}, "'x'"),
    ],
)
def test_a_peft_folder_that_does_not_fit(tmp_path, model, settings, extra, cause):
    folder = CASES["projections"].write(tmp_path / "lora")
    config, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    save_file(load_file(weights) | extra, weights)
    with pytest.raises(llama.LlamaError, match=cause):
        llama.Adapter(model, folder)


def test_an_adapter_of_a_decoder_without_its_head(files, model, tmp_path):
    folder = CASES["projections"].write(tmp_path / "lora")
    weights = folder / "adapter_model.safetensors"
    save_file({name.replace(".model.layers.", ".layers."): data for name, data in load_file(weights).items()}, weights)
    expected = logits(model, llama.Adapter(model, files["projections"][1]))
    assert_same_bits(logits(model, llama.Adapter(model, folder)), expected)


def test_the_base_that_it_was_trained_on_may_be_quantized_but_not_of_another_family(files, model, tmp_path):
    base, usual = files["fused"]
    folder = CASES["fused"].write(tmp_path / "lora", tmp_path)
    write_config(tmp_path, all_cases()["phi-window"].config | {"quantization_config": {"quant_method": "bitsandbytes"}})
    phi = llama.Model(base)
    assert_same_bits(logits(phi, llama.Adapter(phi, folder)), logits(phi, llama.Adapter(phi, usual)))
    with pytest.raises(llama.ModelFormatError, match="is for a 'phi3' model"):
        convert_adapter(folder, model.path, tmp_path / "lora.gguf")


@pytest.mark.parametrize(("base", "table"), [("t5-flan", "shared"), ("muse-glimmer", "embed_tokens")])
def test_a_table_that_peft_adapts_in_another_way(tmp_path, base, table):
    checkpoint = all_cases()[base].write_checkpoint(tmp_path / "base", read_fixture(base)["shapes"])
    model = llama.Model(convert(checkpoint, tmp_path / "base.gguf", progress=False))
    with pytest.raises(llama.UnsupportedModelError, match="adapts the table"):
        llama.Adapter(model, AdapterCase(base, [table]).write(tmp_path / "lora", checkpoint))


def test_a_saved_state_needs_the_adapters_that_made_it(files, tmp_path):
    model = llama.Model(files["tied-tables"][0])
    adapter = llama.Adapter(model, files["tied-tables"][1])
    with llama.Context(model) as context:
        context.set_adapters(adapter)
        context.decode(TOKENS)
        context.save_state(tmp_path / "state")
        context.load_state(tmp_path / "state")
        context.set_adapters({adapter: 0.5})
        with pytest.raises(llama.LlamaError, match="adapters"):
            context.load_state(tmp_path / "state")


def test_the_commands(files, model, tmp_path):
    base, folder = files["projections"]
    converted = tmp_path / "my lora.gguf"

    def command(*args):
        return subprocess.run([sys.executable, "-m", "llama", *args], capture_output=True, check=True).stdout.decode()

    command("convert", folder, "--base", base, "-o", converted)
    flags = ["--lora", folder, "--lora-scaled", f"{converted}:0.5"]
    answer = command("cli", "-m", base, "--raw", "-p", "the", "-n", "8", "--temp", "0", "--no-stdin", *flags)
    with llama.Context(model) as context:
        greedy = llama.Sampler(model, temperature=0)
        plain = context.generate("the", greedy, max_tokens=8).text
        context.set_adapters({llama.Adapter(model, folder): 1.5})
        assert plain not in answer
        assert context.generate("the", greedy, max_tokens=8).text in answer
