"""What a context can do besides decoding, on a GPU and split with the CPU."""

import json

import numpy as np
import pytest

import llama
from adapters.cases import CASES as ADAPTERS
from adapters.cases import FIXTURE
from adapters.test_adapters import logits as adapted_logits
from adapters.test_adapters import write_gguf_adapter
from capi.binding import c
from capi.session import load_model, session
from families.case import worst_error
from families.tasks import assert_same_bits, some_tokens
from llama.tools.imatrix import collect_statistics
from llama.tools.profile import profiling
from memory.kinds import error_of
from speculation.heads import write_model
from speculation.test_head import predict
from support import embedders
from support.tiny_models import write_tiny_model

TOKENS = some_tokens(90)
CLOSE = 5e-3
SHARES = {"whole": {}, "one layer": {"n_gpu_layers": 1}, "all but experts": {"cpu_moe": True}}


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@pytest.fixture(params=["whole", "one layer"])
def placed(request, gpu):
    return {"device": gpu, **SHARES[request.param]}


@pytest.mark.parametrize("name", ["gemma3", "qwen35", *slow("deepseek2-v3", "rwkv7")])
def test_a_state_loads_under_any_placement(name, gpu, converted, tmp_path):
    models = [llama.Model(converted(name), device=gpu, n_gpu_layers=count) for count in (0, 1, -1)]
    for saver in models:
        with llama.Context(saver, 256, 1) as context:
            context.decode(TOKENS[:-1])
            context.save_state(tmp_path / "saved")
            expected = context.decode(TOKENS[-1:])
        for loader in models:
            with llama.Context(loader, 256, 1) as context:
                context.load_state(tmp_path / "saved")
                context.save_state(tmp_path / "again")
                logits = context.decode(TOKENS[-1:])
            assert (tmp_path / "again").read_bytes() == (tmp_path / "saved").read_bytes()
            assert error_of(logits, expected) < CLOSE
            if loader is saver:
                assert_same_bits(logits, expected)


def edit_sequences(model, **options):
    with llama.Context(model, 512, 1, n_seq_max=2, n_ubatch=40, **options) as context:
        context.decode(TOKENS[:70])
        context.copy_sequence(0, 1)
        forked = context.decode_batch({0: TOKENS[70:75], 1: TOKENS[80:83]})
        context.truncate(72)
        stepped_back = context.decode([7])
        context.reset()
        return np.stack([*forked.values(), stepped_back, context.decode(TOKENS[:3])])


@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_sequences_are_copied_and_cut(name, placed, converted):
    actual = edit_sequences(llama.Model(converted(name), **placed))
    assert max(map(error_of, actual, edit_sequences(llama.Model(converted(name))))) < CLOSE


@pytest.mark.parametrize(("kv_type", "bound"), [("f16", CLOSE), ("q8_0", 0.05)])
def test_a_sequence_is_shifted(kv_type, bound, placed, tiny_path):
    def shifted(model):
        with llama.Context(model, 256, 1, type_k=kv_type, type_v=kv_type) as context:
            context.decode(TOKENS[:70])
            context.remove(4, 30)
            return context.decode([7])

    assert error_of(shifted(llama.Model(tiny_path, **placed)), shifted(llama.Model(tiny_path))) < bound


@pytest.mark.parametrize("name", ADAPTERS)
def test_adapters_match_peft(name, placed, adapter_files):
    base, folder = adapter_files[name]
    model = llama.Model(base, **placed)
    logits = adapted_logits(model, llama.Adapter(model, folder), n_threads=1)
    assert worst_error(logits, json.loads(FIXTURE.read_text())[name]) < CLOSE


@pytest.mark.parametrize("share", SHARES)
def test_an_adapter_of_experts_follows_them(share, gpu, tmp_path):
    def logits(scale, **options):
        model = llama.Model(base, **options)
        return adapted_logits(model, {llama.Adapter(model, adapter): scale}, n_threads=1)

    rng, base = np.random.default_rng(0), write_tiny_model(tmp_path / "base.gguf", "granitemoe")
    factors = {
        f"blk.1.ffn_{bank}_exps.weight.lora_{half}": rng.normal(0, 0.2, shape).astype(np.float32)
        for bank in ("up", "down")
        for half, shape in (("a", (6, 4, 256)), ("b", (6, 256, 4)))
    }
    adapter = write_gguf_adapter(tmp_path / "lora.gguf", factors, "granitemoe")
    assert error_of(logits(1, device=gpu, **SHARES[share]), logits(1)) < CLOSE < error_of(logits(0), logits(1)) / 10


@pytest.mark.parametrize("fields", [{}, {"n_gpu_layers": 1}, {"n_cpu_moe": -1}])
@pytest.mark.parametrize("name", ["deepseek2-v3", *slow("qwen35moe")])
def test_the_multi_token_head_guesses_alike(name, fields, gpu, tmp_path):
    def guesses(**fields):
        model = load_model(path, **fields)
        with session(model, n_threads=1) as run:
            c.model_free(model)
            assert c.set_nextn(run.context, True) == c.STATUS_OK, c.last_error()
            run.extend(TOKENS[:20])
            return run.floats(), predict(run, 20, TOKENS[20]), predict(run, 21, TOKENS[21])

    path = write_model(name, tmp_path / name)
    assert max(map(error_of, guesses(device=gpu.encode(), **fields), guesses())) < CLOSE


def test_embeddings(placed, tmp_path):
    path, texts = embedders.converted(embedders.write_case(tmp_path / "bert", "bert", "mean")), ["a", "long " * 20]
    actual = llama.Model(path, **placed).embed(texts, n_threads=1)
    assert max(map(error_of, actual, llama.Model(path).embed(texts, n_threads=1))) < CLOSE


@pytest.mark.parametrize("share", SHARES)
def test_importance_matrices_see_every_input(share, gpu, converted):
    def collect(**options):
        model = llama.Model(converted("granitemoe"), **options)
        return collect_statistics(model, "Some text, and more. " * 2, n_ctx=16, n_chunks=1, process_output=True).tensors

    actual, expected = collect(device=gpu, **SHARES[share]), collect()
    assert actual.keys() == expected.keys()
    for name, sums in expected.items():
        np.testing.assert_array_equal(actual[name].counts, sums.counts)
        assert error_of(actual[name].squares, sums.squares) < CLOSE


def test_a_profile_has_the_ops_of_every_device(placed, tiny_path):
    def calls(model):
        with llama.Context(model, 64, 1) as context, profiling(context) as ops:
            context.decode(TOKENS[:5])
        return {op.name: op.calls for op in ops if op.multiply_adds}

    assert calls(llama.Model(tiny_path, **placed)) == calls(llama.Model(tiny_path))
