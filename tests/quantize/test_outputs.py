"""What every tool that writes a model does to the files that are there already."""

import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import llama
import llama.gguf
from llama._native.gguf import Header, Writer, finish_parts
from llama.convert import convert
from llama.tools import split as tool
from support.checkpoints import write_checkpoint


@pytest.fixture(params=["convert", "quantize", "keep_split", "merge"])
def write(request, dense, tmp_path):
    if request.param == "convert":
        write_checkpoint(tmp_path / "checkpoint")
        return lambda path: convert(tmp_path / "checkpoint", path)
    if request.param == "merge":
        return lambda path: tool.merge(dense, path)
    return lambda path: llama.quantize(dense, path, "Q8_0", keep_split=request.param == "keep_split")


def test_another_kind_of_file_is_not_replaced(write, out):
    out.write_text("notes")
    with pytest.raises(ValueError, match="not a GGUF file"):
        write(out)
    assert out.read_text() == "notes"


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_permissions_are_kept(write, out, mode):
    out.touch()
    out.chmod(mode)
    write(out)
    assert (stat.S_IMODE(out.stat().st_mode), bool(Header(out).tensors())) == (mode, True)


def test_a_read_only_file_is_refused(write, out):
    out.touch(0o444)
    with pytest.raises(llama.FileAccessError, match="read-only"):
        write(out)
    assert out.read_bytes() == b""


def test_a_link_is_replaced_and_not_followed(write, out, tmp_path):
    (blob := tmp_path / "blob").write_text("GGUF, shared")
    blob.chmod(0o444)
    out.symlink_to(blob)
    write(out)
    assert (blob.read_text(), out.is_symlink()) == ("GGUF, shared", False)


def test_an_unknown_home_is_an_ordinary_name(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(llama.FileAccessError, match="cannot write '~no-such-user"):
        write("~no-such-user/out.gguf")
    Path("~no-such-user").mkdir()
    write("~no-such-user/out.gguf")
    assert llama.gguf.read("~no-such-user/out.gguf").tensors


def test_a_failure_among_the_renames_leaves_no_set_that_loads(tmp_path):
    first, second, third = paths = [tmp_path / f"{n}.gguf" for n in range(3)]
    first.write_text("old")
    third.write_text("old")
    writers = [Writer(Header(), path) for path in paths]
    second.mkdir()
    with pytest.raises(llama.FileAccessError, match=r"1\.gguf"):
        finish_parts(writers)
    assert list(tmp_path.iterdir()) == [second]


def during_the_copy(monkeypatch, act):
    @contextmanager
    def progress(*_, **__):
        yield lambda _: act()

    monkeypatch.setattr(tool, "byte_progress", progress)


def test_a_split_that_cannot_be_published_leaves_no_part(dense, out, monkeypatch):
    obstacle = out.with_name("model-00002-of-00003.gguf")
    during_the_copy(monkeypatch, lambda: obstacle.mkdir(exist_ok=True))
    with pytest.raises(llama.FileAccessError):
        tool.split(dense, out, max_tensors=12)
    assert list(out.parent.iterdir()) == [obstacle]


@pytest.mark.parametrize("change", [lambda path: os.utime(path, (1, 1)), lambda path: os.truncate(path, 100)])
def test_an_input_that_changes_is_noticed(dense, out, tmp_path, monkeypatch, change):
    (source := tmp_path / "source.gguf").write_bytes(dense.read_bytes())
    during_the_copy(monkeypatch, lambda: change(source))
    with pytest.raises(llama.FileAccessError, match="has changed on disk"):
        tool.split(source, out, max_tensors=12)
    assert not list(out.parent.iterdir())


def test_a_folder_is_no_prefix(dense, out):
    for prefix in (out.parent, f"{out.parent}/absent/"):
        with pytest.raises(ValueError, match="is a folder"):
            tool.split(dense, prefix)


@pytest.mark.parametrize("reading", [False, True])
def test_more_parts_than_may_be_open(dense, out, tmp_path, reading):
    source = next(iter(tool.split(dense, tmp_path / "m", max_tensors=1))) if reading else dense
    script = """import resource, sys
from llama.tools.split import split
resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
split(*sys.argv[1:], max_tensors=1, progress=False)"""
    result = subprocess.run([sys.executable, "-c", script, source, out], capture_output=True, text=True, check=False)
    assert "ulimit -n" in result.stderr
    assert not list(out.parent.iterdir())
