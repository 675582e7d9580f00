import os
import random
import struct

import gguf
import numpy as np
import pytest

import llama
from llama._native.gguf import Header, decode
from support.tiny_models import WEIGHT_TYPES, random_weights

F32, Q8_0 = 0, 8
UINT8, UINT32, BOOL, STRING, ARRAY = 0, 4, 7, 8, 9


def text(raw):
    return struct.pack("<Q", len(raw)) + raw


def entry(key, value_type, value):
    return text(key) + struct.pack("<I", value_type) + value


def array(key, value_type, count, values=b""):
    return entry(key, ARRAY, struct.pack("<IQ", value_type, count) + values)


def alignment(value):
    return entry(b"general.alignment", UINT32, struct.pack("<I", value))


def tensor(name=b"t", shape=(8,), type_id=F32, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type_id, offset)


def build(entries=(), tensors=(), data=bytes(128), version=3, counts=None):
    head = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(entries))))
    head += b"".join([*entries, *tensors])
    return head + bytes(-len(head) % 32) + data


SMALL = build(
    [
        alignment(32),
        entry(b"name", STRING, text(b"small")),
        entry(b"flag", BOOL, b"\1"),
        array(b"words", STRING, 2, text(b"a") + text(b"bc")),
        array(b"numbers", UINT32, 2, bytes(8)),
    ],
    [tensor(b"a", (4, 2)), tensor(b"b", (32, 1, 1), Q8_0, 32)],
    bytes(32 + 34),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a modèl.gguf"


def refusal(path, content, error_type=llama.ModelFormatError):
    path.write_bytes(content)
    with pytest.raises(llama.ModelFormatError) as caught:
        Header(path)
    message = str(caught.value)
    assert type(caught.value) is error_type
    assert str(path) in message
    assert message.isprintable()
    assert len(message) < len(str(path)) + 300
    return message


@pytest.mark.parametrize("custom_alignment", [8, 32, 4096])
def test_reads_what_the_gguf_package_writes(path, custom_alignment):
    rng = np.random.default_rng(0)
    stored = {name: random_weights(rng, (2, 3, 256), name, 1.0) for name in WEIGHT_TYPES}
    numbers = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -3, "uint32": 2**32 - 1, "int32": -5}
    numbers |= {"uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.5, "float64": 0.1}
    writer = gguf.GGUFWriter(path, "test")
    writer.add_custom_alignment(custom_alignment)
    for name, value in numbers.items():
        getattr(writer, f"add_{name}")(name, value)
    writer.add_bool("bool", True)
    writer.add_array("words", ["", "a\0b", "日本"])
    writer.add_array("integers", [1, -2])
    for name, data in stored.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    header = Header(path)
    metadata = header.metadata()
    assert {metadata[name].dtype.name: metadata[name].item() for name in numbers} == numbers
    assert metadata["bool"] is True
    assert metadata["words"] == ["", "a\0b", "日本"]
    assert metadata["integers"].tolist() == [1, -2]
    assert header.tensors() == [(name, name, (256, 3, 2), data.size) for name, data in stored.items()]
    for i, (name, data) in enumerate(stored.items()):
        expected = gguf.dequantize(data, gguf.GGMLQuantizationType[name])
        np.testing.assert_array_equal(decode(name, header.tensor_data(i)), expected.ravel(), name)


def test_sizes_every_type_that_files_hold(path):
    for kind, (block_size, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        if kind.name not in ("Q8_1", "Q8_K"):  # only ever used for activations
            path.write_bytes(build(tensors=[tensor(shape=(block_size,), type_id=kind)], data=bytes(block_bytes)))
            assert Header(path).tensors() == [("t", kind.name, (block_size,), block_bytes)]


def test_version_2_with_tensors_out_of_order(path):
    path.write_bytes(build([], [tensor(b"a", offset=64), tensor(b"b")], bytes(range(96)), version=2))
    assert Header(path).version == 2
    assert Header(path).tensor_data(0) == bytes(range(64, 96))  # the view outlives its Header's last name


def test_many_keys_and_tensors(path):
    names = [b"%d" % i for i in range(100_000)]
    tensors = [tensor(name, offset=32 * i) for i, name in enumerate(names)]
    path.write_bytes(build([entry(name, UINT8, b"\0") for name in names], tensors, bytes(32 * len(names))))
    assert len(Header(path).tensors()) == len(names)


def test_every_truncation(path):
    path.write_bytes(SMALL)
    assert len(Header(path).tensors()) == 2
    for size in range(1, len(SMALL)):
        assert f"is cut short (truncated): it has {size} bytes" in refusal(path, SMALL[:size])
    assert f"need {len(SMALL)}" in refusal(path, SMALL[:-1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE HTML><title>Sign in</title>", "HTML page"),
        (b"<!-- moved --><html>", "HTML page"),
        (text(b'{"a":{}}'), "safetensors"),
        (text(b"{" + b" " * 122), "safetensors"),  # its length reads as "{"
        (b"PK\3\4rest", "zip archive, such as a PyTorch"),
        (b"\x80\x02\x8a\x0a", "pickle"),
        (b"tjgg\3\0\0\0", "old GGML"),
        (b'{"error": "Not found"}', "JSON"),
        (bytes(100), "not a GGUF file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_else_a_file_is(path, content, cause):
    assert cause in refusal(path, content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (build(version=1), "version 1"),
        (build(version=4), "version 4"),
        (build(version=3 << 24), "big-endian"),
        (build(tensors=[tensor(b"odd", type_id=99)]), "'odd' has the unknown type id 99"),
        (build(tensors=[tensor(type_id=2**32 - 1)]), "type id 4294967295"),
        (build([array(b"k", ARRAY, 1)]), "'k' holds nested arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported(path, content, cause):
    assert cause in refusal(path, content, llama.UnsupportedModelError)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (build(counts=(2**63, 0)), "tensors; the limit"),
        (build(counts=(0, 2**64 - 1)), "keys; the limit"),
        (build(counts=(2**20, 0)), "cut short"),
        (build([entry(b"k", STRING, struct.pack("<Q", 2**64 - 1))]), "bytes in a string"),
        (build([array(b"k", UINT32, 2**62)]), "values in an array"),
        (build([array(b"k", STRING, 2**25)]), "cut short"),
        (build([entry(b"k", 13, b"")]), "unknown value type 13"),
        (build([entry(b"k", BOOL, b"\2")]), "neither 0 nor 1"),
        (build([entry(b"", UINT8, b"\0")]), "key is empty"),
        (build([entry(b"a\0b", UINT8, b"\0")]), "NUL"),
        (build([entry(b"k", UINT8, b"\0")] * 2), "'k' appears twice"),
        (build([entry(b"\x1b[2J\n\xff" * 999, UINT8, b"\0")] * 2), r"'\x1b[2J\x0a\xff"),
        *[(build([alignment(value)]), f"alignment is {value}") for value in (0, 4, 48, 2**31)],
        (build([entry(b"general.alignment", STRING, text(b"32"))]), "holds a string, not an integer"),
        (build(tensors=[tensor(), tensor(offset=32)]), "'t' appears twice"),
        (build(tensors=[tensor(shape=(1,) * 5)]), "5 dimensions"),
        (build(tensors=[tensor(shape=(2**32, 2**32))]), "impossible shape"),
        (build(tensors=[tensor(shape=(0, 2**40, 2**40))]), "impossible shape"),
        (build(tensors=[tensor(shape=(2**63,))]), "impossible shape"),
        (build(tensors=[tensor(shape=(16, 2), type_id=Q8_0)]), "blocks of 32 do not divide"),
        (build(tensors=[tensor(offset=8)]), "not a multiple of the alignment"),
        (build(tensors=[tensor(offset=2**64 - 32)]), "outside the file"),
        (build(tensors=[tensor(offset=128)]), "cut short"),
        (build(tensors=[tensor(b"a", (9,)), tensor(b"b", offset=32)]), "overlaps 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt(path, content, cause):
    assert cause in refusal(path, content)


def test_seeded_corruption_is_refused_or_harmless(path):
    rng = random.Random(0)
    extremes = [struct.pack("<Q", value) for value in (0, 1, 2**31, 2**32, 2**63, 2**64 - 1)]
    refused = 0
    for _ in range(1000):
        content = bytearray(SMALL)
        for _ in range(rng.randint(1, 3)):
            patch = rng.choice([rng.randbytes(1), rng.choice(extremes)])
            at = rng.randrange(len(content) - len(patch))
            content[at : at + len(patch)] = patch
        path.write_bytes(content)
        try:
            header = Header(path)
        except llama.ModelFormatError:
            refused += 1
            continue
        assert len(header.metadata()) <= 5
        assert all(bytes(header.tensor_data(i)) in content for i in range(len(header.tensors())))
    assert 500 < refused < 1000


def test_what_is_not_a_file(path):
    with pytest.raises(llama.ModelNotFoundError):
        Header(path)
    with pytest.raises(ValueError, match="NUL"):
        Header(f"{path}\0.gguf")
    os.mkfifo(path)
    for other in (path, path.parent):
        with pytest.raises(llama.FileAccessError):
            Header(other)
