import json
import logging
import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import llama
from llama.cli.streams import NoteHandler
from support.scripted_models import write_scripted_model

COMMAND = [sys.executable, "-m", "llama"]


def run(*args, stdin=b""):
    done = subprocess.run([*COMMAND, *map(str, args)], input=stdin, capture_output=True, check=False, timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def output(*args, stdin=b""):
    status, out, err = run(*args, stdin=stdin)
    assert status == 0, err
    return out


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Replies "[b]é" in a chat, continues "x" with "yz", and "a" for ever."""
    path = tmp_path_factory.mktemp("cli") / "my modèl.gguf"
    return write_scripted_model(path, "\n[b]é".encode(), b"xyz", b"aa", n_ctx_train=1 << 20)


def test_version_and_help():
    assert output("--version") == f"llama-engine {llama.__version__}\n"
    assert {"cli", "tokenize", "bench", "config", "convert", "inspect"} <= set(output().split())
    assert "-hf" in output("cli", "-h")


def test_one_answer(scripted):
    status, out, err = run("cli", "-hf", scripted, "-ngl", 0, "-p", "x", "-sys", "Be brief")
    assert (status, out) == (0, "[b]é\n")
    assert err.startswith("[prompt: 38 tokens")
    assert output("cli", "-m", scripted, "--raw", stdin=b"x\n") == "yz\n"
    assert output("cli", "-m", scripted, "-no-cnv", "-p", "a", "-n", 3) == "aaa\n"
    assert output("cli", "-m", scripted, "-p", "x", "--stop", "]") == "[b\n"


def test_a_reply_cut_by_the_context_says_so(scripted):
    assert "cut short" in run("cli", "-m", scripted, "--raw", "-p", "a", "-c", 8)[2]


def test_a_warning_is_shown_once(scripted):
    assert run("cli", "-m", scripted, "-p", "x", "-n", 0, "-ngl", 1)[2].count("llama: there is no GPU") == 1


def test_sampling_flags(tiny, tiny_path):
    sampler = llama.Sampler(tiny, temperature=9, top_k=20, repeat_penalty=1.5, seed=7)
    expected = llama.Context(tiny).chat([{"role": "user", "content": "Hi"}], sampler, max_tokens=9).text
    flags = ["--temp", 9, "--top-k", 20, "--repeat-penalty", 1.5, "--seed", 7, "-n", 9]
    assert output("cli", "-m", tiny_path, "-p", "Hi", *flags) == expected + "\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_with_a_bom_and_crlf(tiny_path, tmp_path, encoding):
    (file := tmp_path / "my prömpt.txt").write_bytes("a\r\né".encode(encoding))
    assert output("tokenize", "-m", tiny_path, "-f", file, "--ids") == "[97, 10, 195, 169]\n"


def test_tokenize(tiny_path):
    lines = output("tokenize", "-m", tiny_path, "--show-count", stdin="the\né<|im_end|>".encode()).splitlines()
    assert lines[:3] == ["   257 -> 'the'", "    10 -> '\\n'", "   195 -> b'\\xc3'"]
    assert lines[4:] == ["   260 -> '<|im_end|>'", "Total number of tokens: 5"]
    report = json.loads(output("tokenize", "-m", tiny_path, "-p", "<|im_end|>", "--no-parse-special", "--json"))
    assert report == {"count": 10, "ids": list(b"<|im_end|>"), "pieces": list("<|im_end|>")}


def test_bench(tiny_path):
    report = json.loads(
        output("bench", "-m", tiny_path, "-p", "4,8", "-n", 2, "-d", "0,16", "-t", 1, "-r", 3, "--json")
    )
    assert [row["test"] for row in report["results"]] == ["pp4", "pp8", "tg2", "pp4 @ d16", "pp8 @ d16", "tg2 @ d16"]
    for row in report["results"]:
        assert sorted(row["samples"]) == [row["min"], row["median"], row["max"]]
    assert output("bench", "-m", tiny_path, "-p", 0, "-n", 2, "-t", 1).splitlines()[1].split()[:2] == ["tg2", "1"]


def test_config():
    include, library, rpath = shlex.split(output("config", "--cflags", "--libs"))
    assert Path(include.removeprefix("-I"), "llama.h").is_file()
    assert Path(library).is_file()
    assert rpath == f"-Wl,-rpath,{Path(library).parent}"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent", "No such command"),
        ("cli -p x", "Missing option"),
        ("cli -m ./[absent].gguf -p x", "[absent].gguf"),
        ("cli -m MODEL -f absent.txt", "absent.txt"),
        ("cli -m MODEL -f MODEL", "not UTF-8"),
        ("cli -m MODEL", "empty"),
        ("cli -m MODEL -p x --temp -1", "--temp"),
        ("cli -m MODEL -p x -c 99999999999", "n_ctx"),
        ("cli -m MODEL -p x -c 8", "20 tokens, and the context holds 8"),
        ("cli -m MODEL -p x --device cuda", "cuda"),
        ("bench -m MODEL -p 1,x", "-p takes"),
    ],
)
def test_a_mistake_is_one_line(tiny_path, line, cause):
    status, out, err = run(*(tiny_path if word == "MODEL" else word for word in line.split()))
    assert status in {1, 2}
    assert out == ""
    assert len(err.splitlines()) == 1
    assert cause in err


def test_a_closed_pipe_is_quiet(scripted):
    arguments = [*COMMAND, "cli", "-m", scripted, "--raw", "-p", "a"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"a"
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("rest", "expected"),
    [("<&-", (1, "", "llama: error: the prompt is empty\n")), ("-p x >&-", (0, "", "")), ("-p x 2>&-", (0, "\n", ""))],
)
def test_closed_standard_streams(scripted, rest, expected):
    line = f"{shlex.join([*COMMAND, 'cli', '-m', str(scripted), '-n', '0'])} {rest}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == expected


def test_a_stray_byte_does_not_end_a_conversation(scripted, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    status, out, err = run("cli", "-m", scripted, "-i", stdin=b"caf\xc3\none\n")
    assert (status, out) == (0, "[b]é\n")
    assert "Not sent" in err


def test_logs_cannot_drive_the_terminal(capsys):
    NoteHandler().handle(logging.makeLogRecord({"msg": "a\x1b[2J"}))
    assert capsys.readouterr() == ("", "llama: a␛[2J\n")


def test_a_conversation_remembers_until_cleared(scripted):
    lines = b"one\ntwo\n" + b"long" * 50 + b"\n/clear\none\\\nmore\n/exit\nunread\n"
    status, out, err = run("cli", "-m", scripted, "-i", "-c", 100, stdin=lines)
    assert (status, out) == (0, "[b]é\n" * 3)
    assert "Not sent: the prompt has 277 tokens" in err
    assert [line.split()[1] for line in err.splitlines() if line.startswith("[prompt")] == ["22", "24", "18"]


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_ctrl_c_stops_the_reply_and_not_the_conversation(scripted):
    ours, theirs = os.openpty()

    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)

    process = subprocess.Popen([*COMMAND, "cli", "-m", scripted, "--raw"], stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        expect(b"> ")
        os.write(ours, b"a\n")
        expect(b"aaaa")
        process.send_signal(signal.SIGINT)
        expect(b"> ")
        os.write(ours, b"x\n")
        expect(b"yz")
        os.write(ours, b"/exit\n")
        assert process.wait(30) == 0
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
