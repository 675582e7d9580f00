import json
import sys

import numpy as np
import pytest

from families.tasks import assert_same_bits
from llama.cli import app


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(app, "prepare_streams", lambda: None)
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)

    def run(model, *arguments):
        monkeypatch.setattr(sys, "argv", ["llama", "embed", "-m", str(model.path), *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            app.main()
        return ending.value.code, *capsys.readouterr()

    return run


def test_each_line_of_a_file_is_a_text(run, bert, tmp_path):
    (tmp_path / "my téxts").write_bytes("\ufeffone\r\n\r\ntwö\r\n".encode())
    status, out, _ = run(bert, "-f", tmp_path / "my téxts")
    assert status == 0
    assert_same_bits(np.loadtxt(out.splitlines(), np.float32), bert.embed(["one", "", "twö"]))


def test_json(run, bert):
    options = ["-p", "a\nb|c", "--embd-separator", "|", "--pooling", "cls", "--embd-normalize", -1]
    expected = bert.embed(["a\nb", "c"], pooling="cls", normalize=False).tolist()
    assert [entry["embedding"] for entry in json.loads(run(bert, *options, "--json")[1])["data"]] == expected
    assert json.loads(run(bert, *options, "--embd-output-format", "array")[1]) == expected


def test_a_query_gives_scores(run, reranker):
    results = json.loads(run(reranker, "--query", "why", "-p", "a\nb", "--json")[1])["results"]
    assert [entry["relevance_score"] for entry in results] == reranker.rerank("why", ["a", "b"]).tolist()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-p", "x" * 990], 1, "992 tokens, and the limit is 160"),
        (["-p", "a", "--query", "q"], 1, "no classifier"),
        (["-p", ""], 1, "no text"),
        (["-p", "a", "--embd-normalize", 1], 2, "--embd-normalize"),
    ],
)
def test_a_mistake_is_one_line(run, bert, arguments, status, message):
    ending, out, err = run(bert, *arguments)
    assert (ending, out, err.count("\n")) == (status, "", 1)
    assert message in err
