import ctypes
import json
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
from adapters.test_adapters import write_gguf_adapter
from capi.binding import c, fails, refused
from capi.session import fresh_logits, load_model, session, some_tokens
from memory.kinds import FORGETFUL, KINDS, WINDOWED, assert_same_bits, error_of, write_small_model

TOKENS = some_tokens(260)
PARTIAL = 1
FIXTURE = Path(__file__).with_name("fixtures") / "version-1.state"
FROZEN_FAMILIES = ["deepseek2-v2", "mamba", "qwen35", "rwkv7", "t5-flan"]


def resealed(state):
    return bytes(state[:-4]) + struct.pack("<I", zlib.crc32(state[:-4]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_context_comes_back_with_its_logits_and_its_sharing(c_model_of, kind):
    model, fields = c_model_of(kind), {"n_ctx": 270, "n_seq_max": 4}
    with session(model, **fields) as running, session(model, **fields) as restored:
        running.extend(TOKENS, 0, 1, 3)
        logits = running.extend([1, 2], 3)
        state = running.save()
        assert state == resealed(state)
        assert len(state) < 2 * len(running.save(3))

        restored.extend(TOKENS[:9], 2)
        assert restored.load(state + b"spare room") == len(state)
        assert restored.save() == state
        assert restored.logits(1) == logits
        assert restored.length(2) == 0
        for seq, tokens in (0, TOKENS), (1, TOKENS), (3, [*TOKENS, 1, 2]):
            assert restored.extend([seq], seq) == fresh_logits(model, [*tokens, seq])


@pytest.mark.parametrize("kind", KINDS)
def test_a_sequence_loads_beside_others(model_of, tmp_path, kind):
    source, target = (llama.Context(model_of(kind), 512, n_seq_max=2) for _ in range(2))
    source.decode(TOKENS, seq=1)
    source.save_state(tmp_path / "état 1", seq=1)
    target.decode_batch({0: [5, 6], 1: [8, 9]})
    target.load_state(tmp_path / "état 1", seq=0)
    assert [target.tokens(0), target.tokens(1)] == [TOKENS, [8, 9]]
    assert_same_bits(target.decode([7]), source.decode([7], seq=1))
    assert_same_bits(target.decode([7], seq=1), llama.Context(model_of(kind)).decode([8, 9, 7]))


def test_a_hybrid_state_serves_the_same_prompt_in_a_new_process(model_of, path_of, tmp_path):
    model = model_of("hybrid")
    context = llama.Context(model)
    done = context.generate(TOKENS, llama.Sampler(model, seed=1), max_tokens=20)
    context.save_state(tmp_path / "state")
    script = f"""if True:
        import llama, sys
        context = llama.Context(model := llama.Model(sys.argv[1]))
        context.load_state(sys.argv[2])
        done = context.generate({TOKENS}, llama.Sampler(model, seed=1), max_tokens=20)
        print([done.tokens, done.usage.cached_tokens])"""
    output = subprocess.check_output([sys.executable, "-c", script, path_of("hybrid"), tmp_path / "state"])
    assert json.loads(output) == [done.tokens, len(TOKENS) - 8]


@pytest.mark.parametrize("kind", FORGETFUL)
def test_a_partial_state_takes_a_sequence_back(c_model_of, kind):
    with session(c_model_of(kind), n_seq_max=2, n_ubatch=16, n_checkpoints=0) as running:
        running.extend(TOKENS)
        part, whole = running.save(0, PARTIAL), running.save(0)
        running.extend(TOKENS[:200])
        assert running.load(part, 0, PARTIAL) == len(part)
        assert running.extend([7]) == fresh_logits(c_model_of(kind), [*TOKENS, 7])
        if kind in {"hybrid", "mixed windows"}:
            assert len(part) < len(whole)
            with refused("does not hold"):
                assert not running.load(part, 1, PARTIAL)
            with refused("partial"):
                assert not running.load(part, 0)


@pytest.mark.parametrize("type_k", [c.TYPE_F16, c.TYPE_Q4_0])
def test_states_pass_between_backends_and_tiers(path_of, monkeypatch, type_k):
    models = [load_model(path_of("window")), load_model(path_of("window"), device=b"reference")]
    monkeypatch.setenv("LLAMA_CPU_TIER", "baseline")
    models.append(load_model(path_of("window")))
    with session(models[0], type_k=type_k) as running:
        running.extend(TOKENS)
        state = running.save(0)
        running.extend([7])
        expected = running.floats()
    for model in models:
        with session(model, type_k=type_k) as running:
            assert running.load(state, 0)
            assert running.save(0) == state
            running.extend([7])
            assert error_of(running.floats(), expected) < 0.02
        c.model_free(model)


def write_fixture_model(path):
    """Its weights come from a formula, since a generator's may change with numpy."""

    def edit(tensors):
        for name, (data, _) in tensors.items():
            steps = np.arange(data.size // (1 if data.ndim == 1 else 4)) + len(name)
            values = ((steps**2 % 127 - 63) / 256).astype(np.float32)
            tensors[name] = (values + 1 if data.ndim == 1 else values.reshape(len(data), -1), "F32")

    return write_small_model(path, weight_type="F32", n_layer=1, head_size=4, edit=edit, **WINDOWED)


def test_a_file_of_version_1_still_loads(tmp_path):
    model = llama.Model(write_fixture_model(tmp_path / "model.gguf"))
    context = llama.Context(model, n_seq_max=2)
    context.load_state(FIXTURE)
    assert [context.tokens(0), context.tokens(1)] == [list(range(200)), [*range(30), 1, 2]]
    for seq in 0, 1:
        assert error_of(context.decode([7], seq=seq), llama.Context(model).decode(context.tokens(seq))) < 1e-3


@pytest.mark.parametrize("name", FROZEN_FAMILIES)
def test_a_familys_state_of_version_1_keeps_its_meaning(model_of, tmp_path, name):
    """Each was saved after `begun`. Converted weights may differ in a last bit, so the model's digest is today's."""

    def begun():
        context = llama.Context(model_of(name), 64)
        context.decode([context.encode(TOKENS[:3]), 5] if name == "t5-flan" else TOKENS[:3])
        return context

    (fresh := begun()).save_state(path := tmp_path / "state", 0)
    state = bytearray(FIXTURE.with_name(f"version-1-{name}.state").read_bytes())
    state[24:28] = path.read_bytes()[24:28]
    path.write_bytes(resealed(state))
    (restored := llama.Context(model_of(name), 64)).load_state(path, 0)
    assert error_of(restored.decode([7]), fresh.decode([7])) < 2e-3


@pytest.fixture
def saved(model_of, tmp_path):
    context = llama.Context(model_of("full"))
    context.decode(TOKENS)
    context.save_state(tmp_path / "saved.state")
    return tmp_path / "saved.state"


def assert_refused(context, path, error, message, seq=None):
    expected = context.decode([1, 2, 3])
    context.truncate(2)
    with pytest.raises(error, match=message):
        context.load_state(path, seq)
    assert context.tokens() == [1, 2]
    assert_same_bits(context.decode([3]), expected)


@pytest.mark.parametrize(
    ("model_options", "options", "message"),
    [
        ({"seed": 1}, {}, "another model"),
        ({"weight_type": "Q8_0"}, {}, "another model"),
        ({"metadata": {"llama.attention.layer_norm_rms_epsilon": 1e-3}}, {}, "another model"),
        ({}, {"type_v": "q8_0"}, "F16 keys and F16 values, and this context has F16 and Q8_0"),
        ({}, {"rope_freq_base": 10001}, "RoPE"),
        ({}, {"yarn_attn_factor": 1.1}, "RoPE"),
    ],
    ids=str,
)
def test_another_model_or_setting_is_refused(saved, tmp_path, model_options, options, message):
    model = llama.Model(write_small_model(tmp_path / "other.gguf", **model_options))
    assert_refused(llama.Context(model, **options), saved, llama.ModelFormatError, f"saved.state.*{message}")


def test_other_adapters_are_refused(model_of, saved, tmp_path):
    def context_with(scale, alpha=3.0, value=0.1):
        factors = {"lora_a": np.full((2, 64), value, np.float32), "lora_b": np.ones((64, 2), np.float32)}
        tensors = {f"blk.0.attn_q.weight.{name}": values for name, values in factors.items()}
        adapter = llama.Adapter(model_of("full"), write_gguf_adapter(tmp_path / "lora.gguf", tensors, alpha=alpha))
        (context := llama.Context(model_of("full"))).set_adapters({adapter: scale})
        return context

    assert_refused(context_with(1), saved, llama.ModelFormatError, "LoRA")
    context_with(1).save_state(saved)
    context_with(1).load_state(saved)
    for other in context_with(0), context_with(0.5), context_with(1, alpha=4), context_with(1, value=0.2):
        assert_refused(other, saved, llama.ModelFormatError, "LoRA")


def test_an_adapter_of_a_tied_head_counts_too(model_of, saved, tmp_path):
    model = model_of("full")
    shapes = {"output.weight.lora_a": (2, 64), "output.weight.lora_b": (model.n_vocab, 2)}
    path = write_gguf_adapter(tmp_path / "lora.gguf", {name: np.ones(s, np.float32) for name, s in shapes.items()})
    (context := llama.Context(model)).set_adapters(llama.Adapter(model, path))
    assert_refused(context, saved, llama.ModelFormatError, "LoRA")


def test_a_new_name_or_template_is_the_same_model(saved, tmp_path):
    path = write_small_model(tmp_path / "other.gguf", chat_template="x", metadata={"general.name": "Other"})
    (context := llama.Context(llama.Model(path))).load_state(saved)
    assert context.tokens() == TOKENS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: b"", "not a state"),
        (lambda state: b"GGUF" + state[4:], "not a state"),
        (lambda state: state[:-1], "cut short"),
        (lambda state: state[:8] + b"\3" + state[9:], "version 3"),
        (lambda state: state[:5000] + bytes([state[5000] ^ 1]) + state[5001:], "checksum"),
    ],
)
def test_a_damaged_file_is_refused(model_of, saved, change, message):
    saved.write_bytes(change(saved.read_bytes()))
    assert_refused(llama.Context(model_of("full")), saved, llama.ModelFormatError, message)


def test_what_does_not_fit_is_refused(model_of, saved, tmp_path):
    model = model_of("full")
    assert_refused(llama.Context(model, 100), saved, llama.ContextFullError, "260 tokens.*room for 100")
    assert_refused(llama.Context(model), saved, ValueError, "whole context", seq=0)
    assert_refused(llama.Context(model), tmp_path / "absent", FileNotFoundError, "absent")
    (context := llama.Context(model, n_seq_max=2)).decode([1], seq=1)
    context.save_state(saved)
    assert_refused(llama.Context(model), saved, ValueError, "n_seq_max is 1")
    context.save_state(saved, 1)
    assert_refused(llama.Context(model), saved, ValueError, "one sequence")


@pytest.mark.parametrize("kind", ["window", "hybrid"])
@settings(max_examples=60)
@given(field=st.integers(0, 60), value=st.sampled_from([-1, 0, 1, 2, 3, 9, 64, 65, 2**30, 2**31 - 1]))
def test_any_field_may_be_wrong_behind_a_right_checksum(c_model_of, kind, field, value):
    with session(c_model_of(kind), n_seq_max=2, n_threads=1) as running:
        running.extend(TOKENS[:3], 0, 1)
        c.memory_seq_checkpoint(running.memory, 1)
        running.extend([4], 1)
        state = running.save()
        changed = bytearray(state)
        (n_frequencies,) = struct.unpack_from("<Q", state, 44)
        struct.pack_into("<i", changed, 52 + 4 * (n_frequencies + field), value)
        if not running.load(resealed(changed)):
            assert running.save() == state
        for seq in 0, 1:
            c.memory_seq_rewind(running.memory, seq, 3)
            assert running.decode([5], seqs=[[seq]]) in {0, -1}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_FSIZE")
def test_a_failed_save_leaves_the_old_file(model_of, saved):
    import resource

    before = saved.read_bytes()
    (context := llama.Context(model_of("full"))).decode(TOKENS[::-1])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(llama.FileAccessError, match="cannot write"):
            context.save_state(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


def test_files_pass_between_c_and_python(c_model_of, model_of, saved, caplog):
    tokens, count, path = (ctypes.c_int32 * 300)(), ctypes.c_size_t(), os.fsencode(saved)
    with session(c_model_of("full")) as running:
        with refused("260 tokens, and there is room for 10"):
            assert not c.state_load_file(running.context, path, tokens, 10, ctypes.byref(count))
        assert (count.value, running.length()) == (260, 0)
        assert c.state_load_file(running.context, path, tokens, 300, ctypes.byref(count))
        assert tokens[: count.value] == TOKENS
        with refused("the buffer has 100"):
            assert not c.state_get_data(running.context, tokens, 100)
        with fails(c.STATUS_INVALID_ARGUMENT, "flags"):
            assert not c.state_seq_get_size_ext(running.context, 0, 4)

        for n_named in 260, 200:
            assert c.state_seq_save_file(running.context, path, 0, tokens, n_named) == saved.stat().st_size
            (context := llama.Context(model_of("full"))).load_state(saved, 0)
            assert context.decode([7]).tobytes() == fresh_logits(c_model_of("full"), [*TOKENS[:n_named], 7])
    assert [record.getMessage() for record in caplog.records] == [
        "the state lacks the ids of 60 tokens, so they are dropped"
    ]
