"""The benchmark commands, on a tiny model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from peers.tools import peer_python
from support.tiny_models import write_tiny_model


def run(script, *arguments):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("bench") / "tiny.gguf", weight_type="Q8_0")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_memory_is_measured_both_ways(model_path):
    result = run("memory.py", model_path, "-p", "30", "-n", "2", "--json")
    rows = json.loads(result.stdout)
    assert [row["repack"] for row in rows] == [True, False]
    for row in rows:
        assert row["kv_size"] == 32 * 1024  # 2 layers, K and V, 2 heads of 64 halves
        assert row["file_size"] < row["peak_rss"] < row["bound"]


def test_a_worker_that_dies_is_one_line(tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    result = run("speed.py", tmp_path / "bad.gguf")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "ModelFormatError" in result.stderr


@pytest.mark.peers
def test_speed_is_measured_side_by_side(model_path):
    options = ["-p", "32", "-n", "4", "-d", "8", "-r", "3", "--peer-python", peer_python("llama_cpp")]
    rows = json.loads(run("speed.py", model_path, *options, "--json").stdout)["results"]
    assert [(row["test"], row["tokens"]) for row in rows] == [("prefill", 32), ("decode", 4)]
    for row in rows:
        ratios = sorted(ours / peer for ours, peer in zip(row["rounds"]["ours"], row["rounds"]["peer"], strict=True))
        assert ratios == [row["lowest_ratio"], row["ratio"], row["highest_ratio"]]
    assert "| tiny.gguf | decode 4 after 8 |" in run("speed.py", model_path, *options).stdout
