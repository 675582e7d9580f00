"""Against llama.cpp's tools, which must be on PATH."""

import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest

import llama
from llama.tools.split import merge, split
from peers.tools import llama_cpp_logits, our_logits
from quantize.models import MIXES, logits_of, random_importance, tensors_of, write_hollow_model, write_imatrix

pytestmark = pytest.mark.peers


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs llama.cpp's {name} on PATH")
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, errors="replace", check=True)
    return done.stdout + done.stderr


def bits(type_name):
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name.upper()]]
    return 8 * block_bytes / block_size


@pytest.mark.parametrize(
    "shape",
    [{"n_layer": 30}, {"tied": True, "width": 384}, {"group": 4}, {"n_expert": 4}, {"n_expert": 8}],
    ids=str,
)
def test_every_tensor_gets_as_many_bits(tmp_path, shape):
    model = write_hollow_model(tmp_path / "m.gguf", **shape)
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", random_importance(model))
    for mix in set(MIXES) - {"NVFP4"}:  # which llama-quantize does not offer
        log = tool("llama-quantize", "--dry-run", "--imatrix", imatrix, model, mix)
        lines = re.findall(r"^\[ *\d+/ *\d+\] (\S+) .*type = +(\w+),(?:.*\((\w+)\))?", log, re.MULTILINE)
        ours = llama.quantize(model, None, mix, imatrix=imatrix, dry_run=True).tensor_types
        assert {name: bits(kind) for name, kind in ours.items()} == {n: bits(new or old) for n, old, new in lines}, mix


@pytest.mark.parametrize("mix", MIXES)
def test_every_mix_runs_there(dense, out, tmp_path, mix):
    llama.quantize(dense, out, mix, imatrix=write_imatrix(tmp_path / "imatrix.gguf", random_importance(dense)))
    np.save(tmp_path / "tokens.npy", np.arange(40, 72)[None])
    (theirs,), (ours,) = (run(out, tmp_path / "tokens.npy") for run in (llama_cpp_logits, our_logits))
    assert np.linalg.norm(theirs - ours) < 0.04 * np.linalg.norm(ours)


@pytest.mark.parametrize("model", ["dense", "moe"])
@pytest.mark.parametrize("bpw", [2.5, 5])
def test_a_fitted_file_runs_there(request, out, text, tmp_path, model, bpw):
    llama.quantize(request.getfixturevalue(model), out, bpw=bpw, calibrate=text, n_ctx=64, n_chunks=4)
    np.save(tmp_path / "tokens.npy", np.arange(40, 72)[None])
    (theirs,), (ours,) = (run(out, tmp_path / "tokens.npy") for run in (llama_cpp_logits, our_logits))
    errors = np.linalg.norm(theirs - ours, axis=1) / np.linalg.norm(ours, axis=1)
    assert np.sort(errors)[-3] < 0.04  # A near tie may send a token to another expert.


def test_splitting_and_merging_both_ways(dense, tmp_path):
    def contents(path):
        return {name: tensor.data.tobytes() for name, tensor in tensors_of(path).items()}

    ours = next(iter(split(dense, tmp_path / "ours", max_bytes=500_000, metadata_first=True)))
    tool("llama-gguf-split", "--merge", ours, tmp_path / "merged-there.gguf")
    assert contents(tmp_path / "merged-there.gguf") == contents(dense)
    np.testing.assert_array_equal(logits_of(tmp_path / "merged-there.gguf"), logits_of(dense))
    tool("llama-quantize", ours, tmp_path / "loaded-there.gguf", "COPY")
    assert contents(tmp_path / "loaded-there.gguf") == contents(dense)

    tool("llama-gguf-split", "--split-max-tensors", 12, dense, tmp_path / "theirs")
    theirs = tmp_path / "theirs-00001-of-00003.gguf"
    np.testing.assert_array_equal(logits_of(theirs), logits_of(dense))
    merge(theirs, tmp_path / "merged-here.gguf")
    assert (tmp_path / "merged-here.gguf").read_bytes() == dense.read_bytes()
