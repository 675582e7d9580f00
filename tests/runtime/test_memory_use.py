"""Weights are in memory once, and need not be there at all."""

import json
import subprocess
import sys

import pytest

from support.tiny_models import write_tiny_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAM = """
import hashlib, json, logging, re, resource, sys
import numpy, llama

def status(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

logging.basicConfig(level="WARNING")
path, repack, room = json.loads(sys.argv[1])
if room:
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + room, resource.RLIM_INFINITY))
before = status("VmRSS")
logits = llama.Context(llama.Model(path, repack=repack), n_ctx=64, n_threads=1).decode([1, 2, 3])
print(json.dumps({"growth": status("VmHWM") - before, "bits": hashlib.sha256(logits).hexdigest()}))
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("lean") / "model.gguf"
    return write_tiny_model(path, weight_type="Q6_K", n_layer=8, n_embd=1024, n_ff=4096)


def run(path, repack, room=None):
    command = [sys.executable, "-c", PROGRAM, json.dumps([str(path), repack, room])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"log": done.stderr}


@pytest.mark.parametrize("repack", [True, False])
def test_the_weights_are_resident_once(path, repack):
    assert 0.9 < run(path, repack)["growth"] / path.stat().st_size < 1.35


def test_weights_that_do_not_fit_run_from_the_file_with_the_same_bits(path):
    cramped = run(path, True, room=path.stat().st_size // 2)
    assert "reading them from the file" in cramped["log"]
    assert cramped["bits"] == run(path, True)["bits"]
