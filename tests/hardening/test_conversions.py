"""Processes that convert one model at once. tests/convert/test_resolve.py has the plain case."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from hardening.processes import PATIENCE
from llama.convert import convert
from support.checkpoints import write_checkpoint

pytestmark = pytest.mark.slow

# Stops once it has begun to write, until its input ends.
CONVERTER = """
import sys, llama.convert
from llama.convert import conversion

class Writer(conversion.Writer):
    def write(self, data):
        super().write(data)
        print("writing", flush=True)
        sys.stdin.read()

conversion.Writer = Writer
print(llama.convert.convert(*sys.argv[1:]) if sys.argv[2:] else llama.convert.resolve_model(sys.argv[1]))
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    write_checkpoint(tmp_path / "model")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with ExitStack() as stack:

        def start_converter(*output):
            command = [sys.executable, "-c", CONVERTER, tmp_path / "model", *output]
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start_converter


def result_of(process):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return output.splitlines()


def test_one_that_waits_takes_over_from_one_that_is_killed(start, tmp_path):
    first = start()
    assert first.stdout.readline() == "writing\n"
    second = start()
    assert "Waiting for another process" in second.stderr.readline()
    first.kill()
    *_, path = result_of(second)
    (kept,) = (file for file in (tmp_path / "cache").rglob("*.*") if file.suffix != ".lock")
    assert str(kept) == path
    alone = convert(tmp_path / "model", tmp_path / "alone.gguf", "q8_0", progress=False)
    assert kept.read_bytes() == alone.read_bytes()


def test_two_that_write_one_file_leave_it_whole(start, tmp_path):
    both = [start(path := tmp_path / "both.gguf"), start(path)]
    assert [process.stdout.readline() for process in both] == ["writing\n"] * 2
    assert not path.exists()
    assert [result_of(process)[-1] for process in both] == [str(path)] * 2
    assert path.read_bytes() == convert(tmp_path / "model", tmp_path / "alone.gguf", progress=False).read_bytes()
