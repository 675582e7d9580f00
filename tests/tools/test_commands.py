import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from llama.tools.imatrix import collect_statistics
from llama.tools.imatrix_file import read_statistics
from llama.tools.perplexity import measure_quality
from llama.tools.split import split
from support.checkpoints import write_checkpoint
from support.tiny_models import write_tiny_model

COMMAND = [sys.executable, "-m", "llama"]


def run(*args, **options):
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, check=False, timeout=60, **options)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def complaint(*args, status=1, **options):
    """The one line of a command that fails before any work."""
    found, out, err = run(*args, **options)
    assert (found, out, err.count("\n")) == (status, "", 1), err
    return err


def test_the_table_and_json(tiny_path, quantized, text, text_path):
    report = measure_quality(quantized, text, base=tiny_path, n_ctx=32, n_chunks=3)
    arguments = ["perplexity", "-m", quantized[0], "-m", quantized[1], "--base", tiny_path, "-f", text_path]
    status, out, err = run(*arguments, "-c", 32, "--chunks", 3)
    assert (status, err.splitlines()[-1]) == (0, "9/9 chunks")
    _, base, *rows = out.splitlines()
    assert base.startswith("tiny.gguf (base)")
    for row, quality in zip(rows, report.models, strict=True):
        assert row.startswith(quality.path.name)
        assert f"{quality.perplexity.value:.4f} ± {quality.perplexity.error:.4f}" in row
        assert f"{quality.divergence.kl.value:.6f} ±" in row

    result = json.loads(run(*arguments, "-c", 32, "--chunks", 3, "--json")[1])
    assert (result["n_ctx"], result["base"]["path"], result["base"]["n_scored"]) == (32, str(tiny_path), 45)
    assert result["models"][1]["divergence"]["kl"]["value"] == report.models[1].divergence.kl.value


def test_a_perplexity_that_overflows_is_null_in_json(tmp_path, text_path):
    path = write_tiny_model(tmp_path / "loud.gguf", "granite", metadata={"granite.logit_scale": 1e-5})
    status, out, err = run("perplexity", "-m", path, "-f", text_path, "-c", 16, "--chunks", 1, "--json")
    assert (status, json.loads(out)["models"][0]["perplexity"]["value"]) == (0, None)
    assert "Warning" not in err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_text_with_a_bom_and_crlf(tiny, tiny_path, text, tmp_path, encoding):
    (file := tmp_path / "text.txt").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    result = json.loads(run("perplexity", "-m", tiny_path, "-f", file, "-c", 32, "--json")[1])
    assert (
        result["models"][0]["perplexity"]["value"] == measure_quality(tiny, text, n_ctx=32).models[0].perplexity.value
    )


def test_plot(tiny_path, quantized, text_path, tmp_path):
    pytest.importorskip("matplotlib")
    (odd := tmp_path / "a $\\b{$.gguf").symlink_to(quantized[0])
    models = ["-m", odd, "-m", quantized[1], "--base", tiny_path]
    status, _, err = run("perplexity", *models, "-f", text_path, "-c", 16, "--plot", tmp_path / "kl.SVG")
    assert status == 0, err
    assert "tiny-Q4_0" in (tmp_path / "kl.SVG").read_text(encoding="utf-8")
    assert set(tmp_path.iterdir()) == {odd, tmp_path / "kl.SVG"}


def test_a_plot_that_cannot_be_made_is_refused_at_once(tiny_path, text_path, tmp_path):
    arguments = ["perplexity", "-m", tiny_path, "-f", text_path, "--plot"]
    assert "needs --base" in complaint(*arguments, tmp_path / "kl.png", status=2)
    assert ".png, .svg, .pdf" in complaint(*arguments, tmp_path / "kl.txt", "--base", tiny_path)
    assert "cannot write" in complaint(*arguments, tmp_path / "absent" / "kl.png", "--base", tiny_path)
    (tmp_path / "matplotlib.py").write_text("raise ImportError")
    without = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "pip install matplotlib" in complaint(*arguments, tmp_path / "kl.png", "--base", tiny_path, env=without)


def test_imatrix_then_adding_to_it_then_merging(tiny, tiny_path, text, text_path, tmp_path):
    first, merged = tmp_path / "my ïmatrix", tmp_path / "merged"
    arguments = ["imatrix", "-m", tiny_path, "-f", text_path, "-c", 16, "--chunks", 2, "-o", first]
    assert run(*arguments) == (0, f"{first}\n", "0/2 chunks\n2/2 chunks\n14 matrices, over 2 chunks\n")
    assert run(*arguments, "--in-file", first)[0] == 0
    assert run("imatrix", "--in-file", first, "--in-file", first, "-o", merged)[0] == 0

    found = read_statistics(merged)
    assert (found.datasets, found.n_chunks, found.chunk_size) == ([text_path.name] * 4, 8, 16)
    for name, (squares, counts) in collect_statistics(tiny, text, n_ctx=16, n_chunks=2).tensors.items():
        np.testing.assert_allclose(found.tensors[name].squares, 4 * squares, 1e-6)
        assert found.tensors[name].counts == 4 * counts


def test_imatrix_reports_unused_experts_and_refuses_another_models_file(experts_path, tiny_path, tmp_path):
    (file := tmp_path / "dull.txt").write_text("a" * 8)
    status, _, err = run("imatrix", "-m", experts_path, "-f", file, "-c", 8, "-o", tmp_path / "experts")
    assert status == 0
    assert "6 of the experts saw no tokens (blk.0: " in err
    arguments = ["imatrix", "-m", tiny_path, "-f", file, "-c", 8, "-o", tmp_path / "out"]
    assert "experts' was made for another model" in complaint(*arguments, "--in-file", tmp_path / "experts")
    assert not (tmp_path / "out").exists()


def test_imatrix_mistakes_write_nothing(tiny_path, tmp_path):
    (file := tmp_path / "short.txt").write_text("abc")
    arguments = ["imatrix", "-m", tiny_path, "-f", file]
    assert "it has 3 tokens, and one chunk takes 512" in complaint(*arguments, cwd=tmp_path)
    assert "also an input" in complaint(*arguments, "-o", file)
    assert "cannot write" in complaint(*arguments, "-o", tmp_path / "absent" / "out")
    assert "with -m" in complaint("imatrix", "-f", file, cwd=tmp_path, status=2)
    assert "with -f" in complaint("imatrix", "-m", tiny_path, cwd=tmp_path, status=2)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "abc")


@pytest.mark.parametrize("command", [["imatrix", "-o", "out"], ["perplexity"]])
def test_ctrl_c(slow_path, tmp_path, command):
    (tmp_path / "long.txt").write_text("abc " * 100_000)
    (tmp_path / "out").touch()
    arguments = [*COMMAND, *command, "-m", slow_path, "-f", "long.txt"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"0/")
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=30)
    assert (process.returncode, out, err.strip()) == (130, b"", b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["long.txt", "out"]
    assert (tmp_path / "out").read_bytes() == b""


def test_no_file_of_the_model_is_an_output(tiny_path, text_path, tmp_path):
    write_checkpoint(folder := tmp_path / "checkpoint")
    first, *_, last = split(tiny_path, tmp_path / "m", max_tensors=8)
    for model, victim in [
        (first, last),
        (folder, folder / "config.json"),
        (f"{folder}:F16", folder / "model.safetensors"),
    ]:
        assert "also an input" in complaint("imatrix", "-m", model, "-f", text_path, "-o", victim)
    (plot := tmp_path / "kl.png").symlink_to(last)
    assert "also an input" in complaint("perplexity", "-m", first, "--base", tiny_path, "-f", text_path, "--plot", plot)


def test_a_base_is_unquantized_or_says_so(tiny_path, quantized, text, tmp_path, caplog):
    (tmp_path / "m-F16.gguf").symlink_to(tiny_path)
    (tmp_path / "m-Q4_0.gguf").symlink_to(quantized[1])
    report = measure_quality(tmp_path, text, base=tmp_path, n_ctx=16, n_chunks=1)
    assert (report.base.path.name, report.models[0].path.name) == ("m-F16.gguf", "m-Q4_0.gguf")
    assert "is quantized" not in caplog.text
    measure_quality(tiny_path, text, base=quantized[0], n_ctx=16, n_chunks=1)
    assert "is quantized" in caplog.text
