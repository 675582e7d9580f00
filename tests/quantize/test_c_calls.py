import ctypes

import gguf
import numpy as np
import pytest

from capi.binding import c, fails, refused, types
from llama.tools.split import split
from quantize.models import tensors_of

Progress = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_float, ctypes.c_void_p)


def quantize(source, output, **fields):
    params = c.model_quantize_default_params()
    for name, value in fields.items():
        is_address = isinstance(value, ctypes.Array | Progress) and name != "reserved"
        setattr(params, name, ctypes.cast(value, ctypes.c_void_p) if is_address else value)
    return c.model_quantize(bytes(source), output and bytes(output), ctypes.byref(params))


def test_progress_rises_to_one_and_can_cancel_to_the_last(dense, out):
    seen = []
    callback = Progress(lambda share, _: seen.append(share) or share < 1)
    with fails(c.STATUS_ABORTED, "cancelled"):
        assert quantize(dense, out, progress_callback=callback) == c.STATUS_ABORTED
    assert (seen[0], seen[-1]) == (0, 1)
    assert len(seen) > 10
    assert seen == sorted(seen)
    assert not list(out.parent.iterdir())


def test_copying_with_other_metadata(dense, out):
    overrides = (types["llama_model_kv_override"] * 6)()
    values = [("INT", "val_i64", 7), ("INT", "val_i64", -7), ("FLOAT", "val_f64", 0.5), ("BOOL", "val_bool", True)]
    for i, (tag, member, value) in enumerate([*values, ("STR", "val_str", b"text")]):
        overrides[i].tag, overrides[i].key = getattr(c, f"KV_OVERRIDE_TYPE_{tag}"), b"new.%d" % i
        setattr(overrides[i].value, member, value)
    assert quantize(dense, out, only_copy=True, ftype=999, kv_overrides=overrides) == 0
    fields = gguf.GGUFReader(out).fields
    assert [fields[f"new.{i}"].contents() for i in range(5)] == [7, -7, 0.5, True, "text"]
    for copy, tensor in zip(tensors_of(out).values(), tensors_of(dense).values(), strict=True):
        np.testing.assert_array_equal(copy.data, tensor.data, strict=True)


def test_a_dry_run_needs_no_output_and_no_imatrix(dense, out):
    assert quantize(dense, None, dry_run=True, ftype=c.FTYPE_MOSTLY_IQ1_S) == 0
    assert quantize(dense, out, dry_run=True) == 0
    assert not list(out.parent.iterdir())


def test_what_cannot_be_honoured_is_refused(dense, out):
    with fails(c.STATUS_UNSUPPORTED, "prune_layers"):
        assert quantize(dense, out, prune_layers=(ctypes.c_int32 * 2)(1, -1))
    with fails(c.STATUS_UNSUPPORTED, "reserved"):
        assert quantize(dense, out, reserved=(ctypes.c_uint64 * 20)(1))
    with refused("no mix"):
        assert quantize(dense, out, ftype=c.FTYPE_GUESSED)
    with refused("only_copy"):
        assert quantize(dense, out, only_copy=True, output_tensor_type=c.TYPE_Q8_0)
    with refused("fname_out is NULL"):
        assert quantize(dense, None)
    with refused("params is NULL"):
        assert c.model_quantize(bytes(dense), bytes(out), None)
    for bad in (-1, np.nan, np.inf):
        values = np.full(256, bad, np.float32)
        imatrix = (types["llama_model_imatrix_data"] * 2)((b"output.weight", values.ctypes.data, 256))
        with refused("importance of 'output.weight' is negative or not finite"):
            assert quantize(dense, out, imatrix=imatrix)
    assert not list(out.parent.iterdir())


def test_paths_of_parts():
    buffer = ctypes.create_string_buffer(24)
    assert (c.split_path(buffer, 24, b"a/m", 2, 4), buffer.value) == (23, b"a/m-00003-of-00004.gguf")
    assert (c.split_prefix(buffer, 24, buffer.value, 2, 4), buffer.value) == (3, b"a/m")
    with refused("needs 24 bytes"):
        assert c.split_path(buffer, 23, b"a/m", 2, 4) == 0
    with refused("is not part 2 of 4"):
        assert c.split_prefix(buffer, 24, b"a/m-00003-of-00004.gguf", 1, 4) == 0
    with refused("no part"):
        assert c.split_path(buffer, 24, b"m", 4, 4) == 0


@pytest.mark.parametrize(
    ("order", "message"),
    [([0, 1, 2], None), ([0, 2, 1], "part 3 of 3, not part 2"), ([0, 1], "list of paths has 2"), ([], "empty")],
)
def test_loading_parts_under_any_names(dense, out, order, message):
    parts = [part.rename(out.with_name(f"{i}.bin")) for i, part in enumerate(split(dense, out, max_tensors=12))]
    paths = (ctypes.c_char_p * 3)(*(bytes(parts[i]) for i in order))
    model = c.model_load_from_splits(paths, len(order), c.model_default_params())
    if message:
        assert not model
        assert message in c.last_error().decode()
    else:
        assert c.model_n_params(model) == sum(tensor.n_elements for tensor in tensors_of(dense).values())
    c.model_free(model)


def calibration(tokens=range(32), n_chunks=2, chunk_size=16):
    ids = (ctypes.c_int32 * len(tokens))(*tokens)
    return {"calibration_tokens": ids, "n_calibration_chunks": n_chunks, "calibration_chunk_size": chunk_size}


def test_calibrating_reports_progress_throughout(moe, out):
    seen = []
    callback = Progress(lambda share, _: seen.append(share) or True)
    assert quantize(moe, out, max_file_size=600_000, progress_callback=callback, **calibration()) == c.STATUS_OK
    assert 550_000 < out.stat().st_size <= 600_000
    assert (seen[0], seen[-1]) == (0, 1)
    assert seen == sorted(seen)


def test_calibration_that_makes_no_sense_is_refused(dense, out):
    values = np.ones(256, np.float32)
    imatrix = (types["llama_model_imatrix_data"] * 2)((b"output.weight", values.ctypes.data, 256))
    for message, fields in {
        "needs calibration_tokens": {"max_file_size": 10**6},
        "calibration_tokens is NULL": {"n_calibration_chunks": 1, "calibration_chunk_size": 8},
        "-1 chunks": calibration(n_chunks=-1),
        "of 0 tokens": calibration(chunk_size=0),
        "99999": calibration([99999] * 32),
        "only_copy": calibration() | {"only_copy": True},
        "not both": calibration() | {"imatrix": imatrix},
        "with pure": calibration() | {"max_file_size": 10**6, "pure": True},
        "with keep_split": calibration() | {"max_file_size": 10**6, "keep_split": True},
    }.items():
        with refused(message):
            assert quantize(dense, out, **fields)
    assert not list(out.parent.iterdir())
