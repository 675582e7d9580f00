import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from llama._native.gguf import Header, Writer
from llama.cli.convert import convert
from llama.cli.inspect import inspect
from support.checkpoints import write_checkpoint


def run(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def strange(tmp_path):
    """A sound file that cannot be run, with text that could upset a terminal or a JSON parser."""
    header = Header()
    header.set("general.architecture", "novel")
    header.set("general.name", "[red]\x1b[2J\udcff")
    header.set("novel.block_count", np.array([1, 2], np.uint32))
    header.set("key\x07", np.array([1e-5, np.nan], np.float32))
    header.set("tokenizer.ggml.tokens", [f"word{i}" for i in range(1000)])
    header.add_tensor("weights\r", "IQ2_XS", [256, 2])
    with Writer(header, tmp_path / "strange.gguf") as writer:
        writer.write(bytes(148))
    return tmp_path / "strange.gguf"


@pytest.mark.parametrize(("flags", "weight_type"), [((), "F16"), (("--type", "Q8_0"), "Q8_0")])
def test_convert_then_inspect(tmp_path, flags, weight_type):
    tensors = write_checkpoint(tmp_path / "model")
    output = tmp_path / "out.gguf"
    assert run(convert, tmp_path / "model", "-o", output, *flags) == f"{output}\n"
    summary = json.loads(run(inspect, "-m", output, "--json"))["summary"]
    assert summary["parameters"] == sum(values.size for values in tensors.values())
    assert summary["tensor_types"] == {weight_type: 15, "F32": 5}
    assert (summary["architecture"], summary["layers"]) == ("llama", 2)


def test_inspect_as_text_is_short_and_printable(strange):
    lines = run(inspect, strange).split("\n")
    assert all(line.isprintable() and len(line) < 200 for line in lines)
    for part in ("[red]", "IQ2_XS  256 x 2  148 bytes", "1,000 in all"):
        assert any(part in line for line in lines)


def test_inspect_as_json_is_whole_and_strict(strange):
    report = json.loads(run(inspect, strange, "--json"), parse_constant=pytest.fail)
    assert report["metadata"]["key\x07"] == [1e-5, "nan"]
    assert report["metadata"]["general.name"] == "[red]\x1b[2J\\xff"
    assert len(report["metadata"]["tokenizer.ggml.tokens"]) == 1000
    assert report["tensors"] == [{"name": "weights\r", "type": "IQ2_XS", "shape": [256, 2], "bytes": 148}]
