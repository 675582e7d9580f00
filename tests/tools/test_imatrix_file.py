import contextlib
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import llama
import llama.gguf
from llama.tools.imatrix_file import InputSums, Statistics, read_imatrix, read_statistics, write_statistics

FIXTURE = Path(__file__).with_name("small.imatrix")
ROUTER, UP, DOWN = (f"blk.0.ffn_{name}.weight" for name in ("gate_inp", "up_exps", "down_exps"))
SMALL = Statistics(
    tensors={
        ROUTER: InputSums(np.array([[8.0, 16, 0, 4]]), np.array([16.0])),
        UP: InputSums(np.array([[6.0, 12, 0, 3], [0, 0, 0, 0], [2, 4, 0, 1]]), np.array([12.0, 0, 4])),
    },
    datasets=["a.txt", "é.txt"],
    n_chunks=2,
    chunk_size=8,
)


def write_with_gguf_package(path, tensors, **changes):
    writer = gguf.GGUFWriter(path, "")
    writer.add_string("general.type", "imatrix")
    writer.add_array("imatrix.datasets", SMALL.datasets)
    for key, value in ({"chunk_count": 2, "chunk_size": 8} | changes).items():
        (writer.add_string if isinstance(value, str) else writer.add_uint32)(f"imatrix.{key}", value)
    for name, values in tensors.items():
        writer.add_tensor(name, values if isinstance(values, np.ndarray) else np.array(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def dat_bytes(entries, n_calls=4, trailer=b"\4\0\0\0\5\0\0\0a.txt"):
    """`entries` has mean squares, which the form stores times the number of calls."""
    data = struct.pack("<i", len(entries))
    for name, values in entries.items():
        data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), n_calls, len(values))
        data += (np.array(values) * max(n_calls, 1)).astype("<f4").tobytes()
    return data + trailer


def test_the_file_that_we_write_stays_the_same(tmp_path):
    write_statistics(SMALL, tmp_path / "ours")
    tensors = {
        f"{ROUTER}.in_sum2": [8, 16, 0, 4],
        f"{ROUTER}.counts": [16],
        f"{UP}.in_sum2": SMALL.tensors[UP].squares.tolist(),
        f"{UP}.counts": [[12], [0], [4]],
    }
    theirs = write_with_gguf_package(tmp_path / "theirs", tensors)
    assert (tmp_path / "ours").read_bytes() == FIXTURE.read_bytes() == theirs.read_bytes()


def test_importance_is_the_mean_square_and_ones_for_an_unused_expert():
    imatrix = read_imatrix(FIXTURE)
    assert (imatrix.datasets, imatrix.n_chunks) == (["a.txt", "é.txt"], 2)
    assert {name: values.tolist() for name, values in imatrix.importance.items()} == {
        ROUTER: [[0.5, 1, 0, 0.25]],
        UP: [[0.5, 1, 0, 0.25], [1, 1, 1, 1], [0.5, 1, 0, 0.25]],
    }
    assert imatrix.importance[UP].dtype == np.float32


@pytest.mark.parametrize("n_calls", [0, 4])
def test_the_old_form(tmp_path, n_calls):
    (path := tmp_path / "old.dat").write_bytes(dat_bytes({DOWN: range(9), ROUTER: [1, 2], UP: range(6)}, n_calls))
    imatrix = read_imatrix(path)
    assert (imatrix.datasets, imatrix.n_chunks) == (["a.txt"], 4)
    assert {name: values.tolist() for name, values in imatrix.importance.items()} == {
        DOWN: [[0, 1, 2], [3, 4, 5], [6, 7, 8]],
        ROUTER: [[1, 2]],
        UP: [[0, 1], [2, 3], [4, 5]],
    }


def test_the_old_form_without_its_trailer_or_a_router(tmp_path):
    (path := tmp_path / "old.dat").write_bytes(dat_bytes({UP: range(6)}, trailer=b""))
    imatrix = read_imatrix(path)
    assert (imatrix.importance[UP].shape, imatrix.datasets, imatrix.n_chunks) == ((1, 6), [], 0)
    write_statistics(read_statistics(path), tmp_path / "new.gguf")
    assert read_imatrix(tmp_path / "new.gguf").importance[UP].tolist() == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("tensors", "changes", "complaint"),
    [
        ({}, {}, "no entries"),
        ({"w.in_sum2": [1]}, {}, "'w' do not pair up"),
        ({"w.counts": [1]}, {}, "'w' do not pair up"),
        ({"w.in_sum2": [[1], [2]], "w.counts": [1]}, {}, "'w' do not pair up"),
        ({"w.in_sum2": [np.nan], "w.counts": [1]}, {}, "'w' has values that are negative or not finite"),
        ({"w.in_sum2": [1], "w.counts": [np.inf]}, {}, "negative or not finite"),
        ({"w.in_sum2": [-1], "w.counts": [1]}, {}, "negative or not finite"),
        ({"w.in_sum2": [1e30], "w.counts": [1e-30]}, {}, "less than one token"),
        ({"w.in_sum2": np.ones(2, np.float16), "w.counts": [1]}, {}, "does not hold F32"),
        ({"w.in_sum2": [1], "w.counts": [1]}, {"chunk_count": "two"}, "chunk_count is missing or is not a count"),
    ],
)
def test_unsound_gguf_files(tmp_path, tensors, changes, complaint):
    with pytest.raises(llama.ModelFormatError, match=complaint):
        read_imatrix(write_with_gguf_package(tmp_path / "bad", tensors, **changes))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "HTML page"),
        (b"Some calibration text, given by mistake.", "neither a GGUF file nor a .dat file"),
        (dat_bytes({"w": [1, 2]})[:-15], "cut short"),
        (dat_bytes({"w": [1, 2]}) + b"more", "4 bytes follow its end"),
        (dat_bytes({"w": [np.nan]}), "not finite"),
        (dat_bytes({"w": []}), "empty or repeated"),
    ],
)
def test_other_unsound_files(tmp_path, content, complaint):
    (path := tmp_path / "bad").write_bytes(content)
    with pytest.raises(llama.ModelFormatError, match=complaint):
        read_imatrix(path)


def test_a_model_a_folder_and_a_missing_file(tiny_path, tmp_path):
    with pytest.raises(llama.ModelFormatError, match="GGUF file of the type 'model'"):
        read_imatrix(tiny_path)
    with pytest.raises(llama.FileAccessError):
        read_imatrix(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        read_imatrix(tmp_path / "absent")


@pytest.mark.filterwarnings("error")
@given(old=st.booleans(), place=st.integers(0, 600), patch=st.none() | st.binary(min_size=1, max_size=4))
def test_a_damaged_file_is_refused_or_usable(tmp_path_factory, old, place, patch):
    data = dat_bytes({ROUTER: [1, 2], UP: range(6)}) if old else FIXTURE.read_bytes()
    place %= len(data)
    path = tmp_path_factory.getbasetemp() / "damaged.imatrix"
    path.write_bytes(data[:place] + (b"" if patch is None else patch + data[place + len(patch) :]))
    with contextlib.suppress(llama.ModelFormatError):
        for values in read_statistics(path).imatrix().importance.values():
            assert values.ndim == 2
            assert (np.isfinite(values) & (values >= 0)).all()


def test_a_count_with_no_dimensions(tmp_path):
    metadata = {"general.type": "imatrix", "imatrix.chunk_count": 1, "imatrix.chunk_size": 8}
    tensors = {"x.in_sum2": np.full(4, 6, np.float32), "x.counts": np.array(2, np.float32)}
    llama.gguf.write(tmp_path / "m.gguf", metadata, tensors)
    assert read_imatrix(tmp_path / "m.gguf").importance["x"].tolist() == [[3, 3, 3, 3]]
