"""The benchmark commands, on a tiny model."""

import json
import shutil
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


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak as Linux reports it")
def test_a_plan_is_set_beside_what_is_measured(model_path, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_ENGINE_CACHE", str(tmp_path))
    (row,) = json.loads(run("plans.py", model_path, "-c", "64", "--json").stdout)
    assert row["planned"]["memory"] == pytest.approx(row["measured"]["memory"], rel=0.25)
    assert row["planned"].keys() == row["measured"].keys()


FAKE_PEER = """#!/bin/sh
echo "$*" >> "$0.calls"
case "$*" in
    --help) echo "--n-prompt --run-time-repack" ;;
    *-npl*) printf '| B | S_TG t/s |\\n|---|---|\\n| 2 | 7.00 |\\n' >&2 ;;
    *-rtr*) echo 'a log line [{"avg_ts": 40.0}]' ;;
    *) echo '[{"avg_ts": 10.0}]' ;;
esac
"""


@pytest.fixture
def fake_peer(tmp_path):
    for name in "llama-batched-bench", "llama-bench":
        (tmp_path / name).write_text(FAKE_PEER)
        (tmp_path / name).chmod(0o755)
    return tmp_path / "llama-bench"


def test_an_engine_that_fails_is_one_line(fake_peer, tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    result = run("compare.py", tmp_path / "bad.gguf", "--peer", fake_peer)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "bad.gguf" in result.stderr


def test_the_ratio_is_to_the_fastest_peer(model_path, fake_peer, tmp_path):
    options = [
        "--peer",
        f"fork={fake_peer}",
        "-t",
        "1",
        "-r",
        "2",
        "--drop-behind",
        "50",
        "--results",
        tmp_path / "all.json",
    ]
    table = run("compare.py", f"{model_path}:pp8", *options).stdout
    (row,) = json.loads((tmp_path / "all.json").read_text())["rows"]
    first, second = (rates.pop("llama-engine") for rates in row["rounds"])
    assert row["rounds"] == [{"fork": 10, "fork -rtr": 40}, {"fork -rtr": 40}]
    assert f"| 10.0 | 40.0 | **{(first / 40 + second / 40) / 2:.2f}** |" in table
    calls = fake_peer.with_suffix(".calls").read_text().splitlines()[1:]
    assert all(f"-m {model_path} -t 1 -ngl 0 -fa 1 " in call and " -p 8 -n 0" in call for call in calls)
    assert ["-rtr" in call for call in calls] == [False, True, True]


@pytest.mark.slow
def test_the_page_gets_the_table_and_the_chart(model_path, fake_peer, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- comparison -->\nstale\n<!-- /comparison -->\nAfter\n")
    options = ["--peer", f"fork={fake_peer}", "-r", "1", "--results", tmp_path / "all.json"]
    run("compare.py", f"{model_path}:tg4@8", *options)
    table = run("compare.py", f"{model_path}:tg4x2", *options, "--write", page).stdout
    assert "| tiny | Decode 4 after 8 |" in table
    assert "| 7.0 | 7.0 |" in table
    assert "-gp 8,4" in fake_peer.with_suffix(".calls").read_text()
    assert page.read_text().startswith("Before\n<!-- comparison -->\n![")
    assert page.read_text().endswith(f"{table}<!-- /comparison -->\nAfter\n")
    assert "tiny: Decode 4, 2 sequences" in (tmp_path / "speed.svg").read_text()


@pytest.mark.parametrize(
    ("tests", "peer", "cause"), [("pp0", None, "a test looks like"), ("pp8", shutil.which("true"), "not a llama-bench")]
)
def test_mistakes_in_a_comparison_are_named(model_path, fake_peer, tests, peer, cause):
    result = run("compare.py", f"{model_path}:{tests}", "--peer", peer or fake_peer)
    assert result.returncode == 2
    assert cause in result.stderr


@pytest.mark.slow
def test_the_python_loop_writes_what_the_c_loop_does(model_path):
    result = run("python_loop.py", model_path, "-r", "3")
    assert result.returncode == 0, result.stderr
    assert "more time" in result.stdout


@pytest.mark.peers
def test_the_first_token_is_timed_side_by_side(model_path):
    assert "| tiny |" in run("first_token.py", model_path, "-r", "1", "--peer-python", peer_python("llama_cpp")).stdout
