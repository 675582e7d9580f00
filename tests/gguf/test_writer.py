import subprocess
import sys

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import llama
from llama._native.gguf import Header, Writer, decode, encode

NUMBERS = st.sampled_from(["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
TEXTS = st.binary(max_size=30).map(lambda raw: raw.decode("utf-8", "surrogateescape"))
VALUES = TEXTS | st.lists(TEXTS) | st.booleans() | arrays.arrays(NUMBERS, st.integers(0, 5))

START_WRITING = """
import os, resource, signal, sys
from llama._native.gguf import Header, Writer
header = Header()
header.add_tensor("t", "F32", [100_000])
with Writer(header, sys.argv[1]) as writer:
    writer.write(bytes(1000))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a modèl.gguf"


def one_tensor():
    header = Header()
    header.add_tensor("t", "F32", [2])
    return header


def write(header, path, *pieces):
    with Writer(header, path) as writer:
        for piece in pieces:
            writer.write(piece)


@pytest.mark.parametrize("alignment", [32, 256])
@pytest.mark.parametrize("piece_size", [1, 7, 10_000])
def test_the_gguf_package_reads_it(path, alignment, piece_size):
    rng = np.random.default_rng(0)
    shapes = {"F32": (3,), "F16": (5, 3), "Q8_0": (2, 3, 32), "BF16": (2, 1, 2, 7)}
    values = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    header = Header()
    header.set("general.alignment", np.uint32(alignment))
    header.set("words", "replaced below")
    header.set("scores", np.array([0.5, -1], ">f4"))
    header.set("words", ["a", "", "日本"])
    for name, shape in shapes.items():
        header.add_tensor(name, name, shape[::-1])
    data = b"".join(encode(name, floats).tobytes() for name, floats in values.items())
    write(header, path, *(data[i : i + piece_size] for i in range(0, len(data), piece_size)))

    reader = gguf.GGUFReader(path)
    assert reader.fields["words"].contents() == ["a", "", "日本"]
    assert reader.fields["scores"].contents() == [0.5, -1]
    assert [tensor.name for tensor in reader.tensors] == list(shapes)
    for tensor in reader.tensors:
        assert tuple(tensor.shape[::-1]) == shapes[tensor.name]
        assert tensor.data.tobytes() == gguf.quantize(values[tensor.name], tensor.tensor_type).tobytes()


@settings(max_examples=30)
@given(st.dictionaries(TEXTS.filter(lambda key: key and "\0" not in key), VALUES))
def test_metadata_round_trips(tmp_path_factory, metadata):
    path = tmp_path_factory.getbasetemp() / "round-trip.gguf"
    header = Header()
    for key, value in metadata.items():
        header.set(key, value)
    write(header, path)
    read = Header(path).metadata()
    assert list(read) == list(metadata)
    for key, value in metadata.items():
        if isinstance(value, np.ndarray):
            np.testing.assert_array_equal(read[key], value, strict=True)
        else:
            assert read[key] == value


@pytest.mark.parametrize(("size", "cause"), [(7, "lack 1 bytes"), (9, "room for only 8")])
def test_the_wrong_amount_of_data_leaves_the_old_file(path, size, cause):
    path.write_text("old")
    with pytest.raises(ValueError, match=cause):
        write(one_tensor(), path, bytes(size))
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_kill_leaves_nothing_under_the_name(path):
    script = START_WRITING + "    os.kill(os.getpid(), signal.SIGKILL)"
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -9
    assert not path.exists()


def test_running_out_of_room_leaves_nothing(path):
    script = START_WRITING + "    resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)); writer.write(bytes(399_000))"
    result = subprocess.run([sys.executable, "-c", script, path], check=False, capture_output=True, text=True)
    assert f"FileAccessError: cannot write '{path}'" in result.stderr
    assert list(path.parent.iterdir()) == []


def test_a_reader_of_the_replaced_file_is_undisturbed(path):
    write(one_tensor(), path, b"12345678")
    old = Header(path)
    write(one_tensor(), path, b"abcdefgh")
    assert (old.tensor_data(0), Header(path).tensor_data(0)) == (b"12345678", b"abcdefgh")


def test_bad_destinations(path):
    for destination in (path.parent, path / "inside.gguf"):
        with pytest.raises(llama.FileAccessError, match="cannot write"):
            Writer(Header(), destination)


def test_use_after_close(path):
    with Writer(Header(), path) as writer:
        pass
    with pytest.raises(llama.ClosedError):
        writer.write(b"")


@pytest.mark.parametrize(
    ("call", "error_type"),
    [
        (lambda header: header.set("k", 1), TypeError),
        (lambda header: header.set("k", [1]), TypeError),
        (lambda header: header.set("k", np.float16(1)), TypeError),
        (lambda header: header.set("k", np.zeros((2, 2))), TypeError),
        (lambda header: header.set("", True), ValueError),
        (lambda header: header.set("a\0", True), ValueError),
        (lambda header: header.add_tensor("t", "F32", [1]), ValueError),
        (lambda header: header.add_tensor("u", "F32", [-1]), ValueError),
        (lambda header: header.add_tensor("u", "F32", [1] * 5), ValueError),
        (lambda header: header.add_tensor("u", "Q8_0", [33]), ValueError),
        (lambda header: header.add_tensor("u", "Q9", [32]), ValueError),
        (lambda header: header.tensor_data(0), ValueError),
        (lambda header: header.tensor_data(1), ValueError),
        (lambda _: encode("Q8_0", np.zeros(33)), ValueError),
        (lambda _: decode("Q8_0", bytes(33)), ValueError),
    ],
)
def test_wrong_arguments_change_nothing(call, error_type):
    header = one_tensor()
    with pytest.raises(error_type):
        call(header)
    assert (header.metadata(), len(header.tensors())) == ({}, 1)
