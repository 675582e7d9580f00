"""Finds and runs the peers, and keeps what is slow to make."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import llama

HERE = Path(__file__).parent


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    assert result.returncode == 0, f"{command[:3]} failed:\n{result.stderr[-3000:]}"
    return result.stdout + result.stderr


@cache
def peer_python(*modules):
    python = os.environ.get("LLAMA_PEER_PYTHON", sys.executable)
    probe = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
    if subprocess.run([python, "-c", probe, *modules], check=False).returncode:
        pytest.skip(f"needs {' and '.join(modules)}: install them, or set LLAMA_PEER_PYTHON")
    return python


def run_transformers(*arguments):
    run(peer_python("torch", "transformers"), HERE / "run_transformers.py", *arguments)


def run_llama_cpp_tool(name, *arguments):
    variable = name.upper().replace("-", "_")
    tool = os.environ.get(variable) or shutil.which(name)
    if not tool:
        pytest.skip(f"needs llama.cpp's {name}: put it on PATH, or set {variable}")
    return run(tool, *arguments)


def quantize(source, target, quant, *options):
    run_llama_cpp_tool("llama-quantize", *options, source, target, quant)


def prose_file():
    text = Path(os.environ.get("LLAMA_TEST_TEXT", HERE.parents[2] / "shared" / "data" / "wikitext-2-test.txt"))
    if not text.is_file():
        pytest.skip("needs some 20 kB of prose, such as WikiText-2's test set: set LLAMA_TEST_TEXT")
    return text


def convert(source, target, weight_type):
    run(sys.executable, "-m", "llama", "convert", source, "-o", target, "--type", weight_type)


def cached(name, make):
    """The path of `name` in the cache. If it is absent, `make(path)` creates it, and only a whole one is kept."""
    folder = Path(os.environ.get("LLAMA_TEST_CACHE") or HERE.parents[1] / "build" / "peers")
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            make(Path(scratch, name))
            Path(scratch, name).replace(folder / name)
    return folder / name


def our_logits(path, tokens_file, device=None):
    """Yields them window by window."""
    windows = np.load(tokens_file)
    with llama.Model(path, device=device) as model, llama.Context(model, n_ctx=windows.shape[1]) as context:
        for window in windows:
            context.reset()
            yield context.decode(window.tolist(), all_logits=True)


def llama_cpp_logits(path, tokens_file):
    """Yields them window by window."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "logits.npy")
        run(peer_python("llama_cpp"), HERE / "run_llama_cpp.py", path, tokens_file, out)
        yield from np.load(out, mmap_mode="r")
