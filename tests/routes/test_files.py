from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import llama
from llama import gguf
from llama.tools.routes import Trace, analyze, read_trace, write_trace
from routes.traces import trace_of

FIXTURE = Path(__file__).with_name("version-1.routes")
EXPERTS = [[[0, 1], [-1, -1]], [[2, 1], [3, 0]], [[1, 2], [0, 2]]]
EARLY = np.array([[[-1, -1], [3, 1]]] * 3, np.int16)
STORED = trace_of(EXPERTS, 4, [2, 1], [True, False], early=EARLY, other_bytes=2**33)


def is_stored(trace):
    return all(np.array_equal(getattr(trace, field.name), getattr(STORED, field.name)) for field in fields(Trace))


def test_version_1_is_read_and_written(tmp_path):
    assert is_stored(read_trace(FIXTURE))
    for _ in range(2):
        write_trace(STORED, tmp_path / "new")
    assert (tmp_path / "new").read_bytes() == FIXTURE.read_bytes()


def test_any_cut_or_changed_byte_is_an_error_or_leaves_the_routes_alone(tmp_path):
    data, path, n_refused = FIXTURE.read_bytes(), tmp_path / "damaged", 0
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :]):
            path.write_bytes(damaged)
            try:
                trace = read_trace(path)
            except llama.ModelFormatError:
                n_refused += 1
            else:
                assert np.array_equal(trace.experts, EXPERTS)
                analyze(trace, [1], guesses=[])
    assert n_refused > len(data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"routes.version": 2}, "version 2, and only 1"),
        ({"routes.expert_count": 3}, "not one of the 3"),
        ({"routes.expert_count": 10**9}, "cannot use"),
        ({"routes.other_bytes": "many"}, "no integer"),
        ({"routes.checksum": 1}, "checksum"),
        ({"general.type": "model"}, "not a trace"),
    ],
)
def test_wrong_metadata(tmp_path, change, message):
    file = gguf.read(FIXTURE)
    gguf.write(tmp_path / "changed", file.metadata | change, file.tensors)
    with pytest.raises(llama.ModelFormatError, match=message):
        read_trace(tmp_path / "changed")


def test_another_file_is_not_replaced(tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a trace"):
        write_trace(STORED, path)
    assert path.read_text() == "mine"
