"""One test for each kind of fault that fuzzing has found. `run short` repeats them under the sanitizers, without which
undefined behaviour may give the right result."""

import ctypes
import struct
import zlib

import numpy as np
import pytest

import llama
from capi.binding import c, fails, refused, types
from capi.session import load_model, new_context, session, with_fields
from routes.traces import trace_of
from text.vocabularies import ggml_keys, load

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


@pytest.fixture(scope="module")
def model(tiny_path):
    yield (handle := load_model(tiny_path))
    c.model_free(handle)


@pytest.mark.parametrize("index", [-1, INT32_MIN, INT32_MAX])
def test_metadata_at_an_impossible_index(model, index):
    with refused(f"no metadata at index {index}"):
        assert c.model_meta_key_by_index(model, index, ctypes.create_string_buffer(8), 8) == -1


def test_a_negative_type(model, tiny_path):
    values = np.zeros(1, np.float32).ctypes
    params = with_fields(c.model_quantize_default_params(), output_tensor_type=-1)
    tensor, header = types["llama_gguf_tensor"](name=b"t", type=-1), c.gguf_init()
    for call in (
        lambda: new_context(model, type_k=-1),
        lambda: new_context(model, type_v=-1),
        lambda: c.type_name(-1),
        lambda: c.type_encode(-1, values, values, 1),
        lambda: c.model_quantize_plan(bytes(tiny_path), ctypes.byref(params)),
    ):
        with refused("unknown weight type 4294967295"):
            call()
    with fails(c.STATUS_UNSUPPORTED, "unknown type id 4294967295"):
        c.gguf_add_tensor(header, ctypes.byref(tensor))
    c.gguf_free(header)


def test_a_shift_keeps_a_loaded_state_s_lags_within_their_limit(model):
    """Moving the last two tokens adds the first one's lag to theirs."""
    with session(model) as running:
        assert running.decode([1, 2, 3], pos=[70, 71, 72]) == 0
        cells = struct.pack("<6i", 70, 2**30, 71, 0, 72, 2**30)
        body = running.save(0)[24:-4].replace(struct.pack("<3i", 70, 71, 72), cells, 1)
        state = b"LLMSTATE" + struct.pack("<IIQ", 2, 1, 24 + len(body) + 4) + body
        assert running.load(state + struct.pack("<I", zlib.crc32(state)), 0), c.last_error()

        c.memory_seq_add(running.memory, 0, 71, -1, 1)
        assert struct.pack("<6i", 70, 2**30, 72, 2**30, 73, 2**30) in (shifted := running.save(0))
        assert running.load(shifted, 0) == len(shifted)


def test_a_message_shows_no_raw_bytes_of_a_merge(tmp_path):
    keys = ggml_keys(model="gpt2", pre="gpt-2", tokens=["a"], merges=["a \n\x1b"])
    with pytest.raises(llama.ModelFormatError, match=r"needs the token '\\x0a\\x1b'"):
        load(tmp_path / "vocab.gguf", keys)


def test_a_trace_in_which_a_token_repeats_an_expert():
    """Its predictors would be right more often than always."""
    with pytest.raises(ValueError, match="same expert twice"):
        trace_of([[[1, 0, 1]], [[1, 2, 0]]], 4)
