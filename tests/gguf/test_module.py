"""llama.gguf, against the `gguf` package."""

import gc

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

import llama.gguf
from support.tiny_models import write_tiny_model


def test_reading_agrees_and_writing_it_back_changes_nothing(tmp_path):
    path = write_tiny_model(tmp_path / "m.gguf", "granitemoe", "mixed")
    before, ours, theirs = path.read_bytes(), llama.gguf.read(path), gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")}
    assert {key: np.asarray(value).tolist() for key, value in ours.metadata.items()} == fields
    for (name, tensor), other in zip(ours.tensors.items(), theirs.tensors, strict=True):
        assert (name, tensor.type) == (other.name, other.tensor_type.name)
        np.testing.assert_array_equal(tensor.decode(), gguf.dequantize(other.data, other.tensor_type), strict=True)
    llama.gguf.write(path, ours.metadata, ours.tensors)
    assert path.read_bytes() == before


def test_a_tensor_outlives_its_file(tmp_path):
    llama.gguf.write(tmp_path / "f", {}, {"t": np.arange(5, dtype=np.float32)})
    tensor = llama.gguf.read(tmp_path / "f").tensors["t"]
    (tmp_path / "f").unlink()
    gc.collect()
    assert tensor.decode().tolist() == [0, 1, 2, 3, 4]
    assert (tensor.data.flags.writeable, tensor.decode().flags.writeable) == (False, True)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("é", "STRING"),
        (True, "BOOL"),
        (7, "UINT32"),
        (-7, "INT32"),
        (2**40, "INT64"),
        (2**63, "UINT64"),
        (0.5, "FLOAT32"),
        (1e300, "FLOAT64"),
        (np.uint8(3), "UINT8"),
        (["a", "b"], "ARRAY STRING"),
        ([True, False], "ARRAY BOOL"),
        ([1, 2], "ARRAY INT32"),
        ([1, 2.5], "ARRAY FLOAT32"),
    ],
)
def test_plain_values_take_the_usual_types(tmp_path, value, stored):
    llama.gguf.write(tmp_path / "f", {"key": value}, {})
    field = gguf.GGUFReader(tmp_path / "f").fields["key"]
    assert (" ".join(kind.name for kind in field.types), field.contents()) == (stored, value)


@settings(max_examples=40)
@given(
    arrays.arrays(
        arrays.floating_dtypes(sizes=(16, 32, 64)) | arrays.integer_dtypes(),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
    )
)
def test_arrays_of_any_order_round_trip(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("arrays") / "f"
    llama.gguf.write(path, {}, {"t": array.T})
    tensor = llama.gguf.read(path).tensors["t"]
    assert tensor.shape == array.T.shape
    np.testing.assert_array_equal(tensor.decode(), array.T)


@pytest.mark.parametrize("type_name", ["bf16", "Q8_0", "Q4_K", "IQ4_XS"])
def test_encoding(tmp_path, type_name):
    values = np.random.default_rng(0).standard_normal((2, 3, 256))
    llama.gguf.write(tmp_path / "f", {}, {"t": llama.gguf.encode(values, type_name)})
    (tensor,) = gguf.GGUFReader(tmp_path / "f").tensors
    assert tensor.tensor_type.name == type_name.upper()
    assert np.std(gguf.dequantize(tensor.data, tensor.tensor_type) - values) < 0.09


def test_importance_is_by_column():
    values = np.random.default_rng(0).standard_normal((16, 256))
    importance = np.where(np.arange(256) % 8, 0.01, 100)
    plain, weighted = (llama.gguf.encode(values, "Q3_K", importance=each).decode() for each in (None, importance))
    assert np.std((weighted - values)[:, ::8]) < 0.8 * np.std((plain - values)[:, ::8])


@pytest.mark.parametrize(
    ("attempt", "error_type", "message"),
    [
        (lambda _: llama.gguf.encode(np.ones((2, 16)), "Q8_0"), ValueError, "do not divide rows of 16"),
        (lambda _: llama.gguf.encode(np.ones(32), "Q9"), ValueError, "unknown weight type"),
        (lambda _: llama.gguf.encode(np.ones(32), "Q4_0", importance=np.ones(5)), ValueError, "broadcast"),
        (lambda _: llama.gguf.Tensor("Q8_0", (32,), bytes(33)), ValueError, "has 34 bytes, not 33"),
        (lambda path: llama.gguf.write(path, {"k": [1, "a"]}, {}), TypeError, "'k' takes"),
        (lambda path: llama.gguf.write(path, {"k": None}, {}), TypeError, "'k' takes"),
        (lambda path: llama.gguf.write(path, {"k": 2**64}, {}), ValueError, "64 bits"),
        (lambda path: llama.gguf.write(path, {}, {"t": np.ones(2, np.uint8)}), TypeError, "'t' must be"),
        (lambda path: llama.gguf.write(path, {}, {"t": np.ones([1] * 5)}), ValueError, "5 dimensions"),
        (llama.gguf.read, llama.ModelNotFoundError, "cannot open"),
    ],
)
def test_mistakes(tmp_path, attempt, error_type, message):
    with pytest.raises(error_type, match=message):
        attempt(tmp_path / "f")
    assert not list(tmp_path.iterdir())
