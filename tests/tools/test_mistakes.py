"""Slips that must cost no file, and get a message that names them."""

import struct
from pathlib import Path

import numpy as np
import pytest
import typer

import llama
import llama.gguf
from llama._sizes import parse_size
from llama.cli.app import app
from llama.cli.parsing import UsageError
from llama.convert import convert
from llama.tools.imatrix import collect_statistics
from llama.tools.imatrix_file import read_statistics, write_statistics
from llama.tools.perplexity import measure_quality
from support.checkpoints import write_checkpoint
from support.embedders import converted, write_case

GROUP = typer.main.get_command(app)
DAT = struct.pack("<II1sIIf", 1, 1, b"w", 1, 1, 1.0)


def run(line):
    with GROUP.make_context("llama", line.split()) as context:
        GROUP.invoke(context)


@pytest.fixture(autouse=True)
def files(tiny, tiny_path, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.gguf").symlink_to(tiny_path)
    Path("a.txt").write_bytes(text.encode())
    Path("b.txt").write_bytes(text[::-1].encode())
    Path("wide.txt").write_bytes(("abc " * 100).encode("utf-16-le"))
    Path("old.dat").write_bytes(DAT)
    Path("other.gguf").write_bytes(tiny_path.read_bytes())
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text("{}")
    write_statistics(collect_statistics(tiny, text, n_ctx=8, n_chunks=1), "im")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("imatrix -m m.gguf -f a.txt -o other.gguf", "is not an importance matrix"),
        ("imatrix --in-file im -o b.txt", "is not an importance matrix"),
        ("quantize m.gguf im Q8_0", "'im' is an importance matrix"),
        ("convert lora -o im", "'im' is an importance matrix"),
        ("split --merge m.gguf im", "'im' is an importance matrix"),
        ("perplexity -m m.gguf -f a.txt --file b.txt", "takes one file"),
        ("quantize m.gguf o Q4_0 --imatrix im --imatrix=old.dat", "takes one file"),
        ("quantize m.gguf o Q4_0 --calibrate a.txt --calibrate b.txt", "takes one file"),
        ("quantize m.gguf q4_k_m --size 600K --calibrate a.txt", "takes the place of the mix"),
        ("imatrix -m m.gguf -f wide.txt", "full of NUL"),
        ("perplexity -m m.gguf -f wide.txt", "full of NUL"),
        ("quantize m.gguf o Q4_0 --calibrate wide.txt", "full of NUL"),
        ("quantize m.gguf new/ Q4_0", "names a folder"),
        ("imatrix --in-file im -o new/", "names a folder"),
        ("convert lora -o new/", "names a folder"),
        ("split --merge m.gguf new/", "names a folder"),
        ("quantize im o Q4_0", "importance matrix, not a model"),
        ("perplexity -m old.dat -f a.txt", "importance matrix, not a model"),
        ("imatrix -m im -f a.txt", "importance matrix, not a model"),
        ("quantize m.gguf o Q8_0 --tensor-type ffn=q4_k_m", "did you mean Q4_K[?]"),
        ("convert lora -o o", "add --base"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(line, complaint, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    before = contents()
    with pytest.raises((ValueError, UsageError, llama.LlamaError), match=complaint):
        run(line)
    assert contents() == before


@pytest.mark.parametrize("output", ["im", "old.dat"])
def test_imatrix_reads_every_text_and_replaces_a_matrix(output):
    run(f"imatrix -m m.gguf -f a.txt -f b.txt -c 8 --chunks 2 -o {output}")
    found = read_statistics(output)
    assert (found.datasets, found.n_chunks) == (["a.txt", "b.txt"], 4)


def test_an_encoder_is_sent_to_calibrate():
    converted(write_case(Path("bert"), "bert"))
    with pytest.raises(ValueError, match="--calibrate"):
        run("imatrix -m bert.gguf -f a.txt -c 8")


def test_models_are_named_as_typed(tiny_path, text, tmp_path, monkeypatch):
    def names(*models, base=None):
        return measure_quality(models, text, base=base, n_ctx=8, n_chunks=1).names()

    Path("b").mkdir()
    Path("b/m.gguf").symlink_to(tiny_path)
    assert names("b/m.gguf", "other.gguf") == ["m.gguf", "other.gguf"]
    assert names("b/m.gguf", base="m.gguf") == ["m.gguf", "b/m.gguf"]
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path / "cache"))
    write_checkpoint(Path("folder"))
    assert names("folder:Q8_0", base="folder") == ["folder", "folder:Q8_0"]


@pytest.mark.parametrize("line", ["quantize m.gguf Q8_0 -t 0", "split m.gguf part"])
def test_a_dry_run_says_so(line, capsys):
    run(f"{line} --dry-run")
    assert "nothing was written" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mix", "patterns", "warning"),
    [
        ("Q8_0", ["ffn", "ffn_up"], "'ffn_up' has no effect"),
        ("Q8_0", ["ffn_up", "ffn"], ""),
        ("MXFP4_MOE", [], "is for experts"),
        ("TQ2_0", [], "is for ternary weights"),
    ],
)
def test_doubtful_choices(mix, patterns, warning, caplog):
    llama.quantize("m.gguf", None, mix, tensor_types=dict.fromkeys(patterns, "Q4_0"), dry_run=True)
    assert warning in caplog.text
    assert bool(warning) == bool(caplog.text)


def test_slips_in_python(text):
    assert parse_size("700e6") == 700_000_000
    with pytest.raises(ValueError, match="not the text itself"):
        llama.quantize("m.gguf", "o", size=700e6, calibrate=text)
    with pytest.raises(ValueError, match="one for each column"):
        llama.gguf.encode(np.ones(32), "Q4_0", importance=np.ones(5))
    with pytest.raises(ValueError, match="is an importance matrix"):
        convert("lora", "im")
