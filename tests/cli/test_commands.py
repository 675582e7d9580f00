import json
import logging
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import llama
from llama.cli import options
from llama.cli.app import app, main
from llama.cli.streams import NoteHandler
from support.scripted_models import write_scripted_model
from support.tiny_models import byte_tokens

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


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs a line in this process, which is much quicker."""
    monkeypatch.setattr(logging.getLogger("llama"), "handlers", [])

    def call(line):
        monkeypatch.setattr(sys, "argv", ["llama", *shlex.split(line)])
        with Path(os.devnull).open() as nothing:
            monkeypatch.setattr(sys, "stdin", nothing)
            with pytest.raises(SystemExit) as ending:
                main()
        return (ending.value.code, *capsys.readouterr())

    return call


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cli -m ./[absent].gguf -p x", "[absent].gguf"),
        ("cli -m MODEL -f absent.txt", "error: No such file or directory: 'absent.txt'"),
        ("cli -m MODEL -f MODEL", "not UTF-8"),
        ("cli -m MODEL", "empty"),
        ("cli -m MODEL -p x -c 8", "20 tokens, and the context holds 8"),
        ("cli -m MODEL -p x --device cuda", "cuda"),
        ("cli -m MODEL -p x --spec-type draft-mtp", "multi-token head"),
        ("cli -m MODEL -p x -md ./absent.gguf", "absent.gguf"),
        ("cli -m MODEL -p x --chat-template {chatml}", "Jinja"),
    ],
)
def test_a_failure_is_one_line(call, tiny_path, line, cause):
    status, out, err = call(line.replace("MODEL", shlex.quote(str(tiny_path))))
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent", "No such command"),
        ("-hf x", "No such option: -hf"),
        ("config", "--cflags"),
        ("config more", "unexpected argument 'more'"),
        ("cli -p x", "Missing option"),
        ("cli M -p", "-p needs a value"),
        ("cli M --raw=1", "--raw takes no value"),
        ("cli M hello", "'hello': give the model with -m, and the text with -p"),
        ("cli M -p hi -f p.txt", "not both"),
        ("cli M -sys x -sysf s.txt", "not both"),
        ("cli M --raw -sys x", "--raw"),
        ("cli M --raw -sysf s.txt", "--raw"),
        ("cli M -i --stdin", "neither"),
        ("cli M --raw -rea off", "--raw"),
        ("cli M --reasoning maybe", "--reasoning"),
        ("cli M --reasoning-budget -2", "at least -1"),
        ("cli M --chat-template-kwargs [1]", "JSON object"),
        ("cli M --chat-template-kwargs {", "not valid JSON"),
        ("cli M --chat-template a --chat-template-file b", "not both"),
        ("cli M --spec-type eagle", "not 'eagle'"),
        ("cli M --spec-type draft-simple", "needs a draft model"),
        ("cli M --spec-type lookup -md d.gguf", "takes no draft model"),
        ("cli M --draft-max 4", "needs --spec-type"),
        ("cli M --spec-type lookup --draft-max 64", "at most 63"),
        ("cli M --no-stdin", "needs a prompt"),
        ("cli M -p caf\udcc3", "'--prompt': it is not UTF-8"),
        ("cli M --stop ''", "'--stop': it cannot be empty"),
        ("cli M --repeat-penalty 0", ": it must be above 0, not 0"),
        ("cli M --presence-penalty nan", ": it must be a finite number"),
        ("cli M --temp -1", ": it must be at least 0, not -1"),
        ("cli M --temp 1e300", ": it is too large"),
        ("cli M --temp warm", ": 'warm' is not a number"),
        ("cli M --top-p 2", ": it must be from 0 to 1"),
        ("cli M -n 1.5", ": '1.5' is not a whole number"),
        ("cli M -n -2", ": it must be at least -1, not -2"),
        ("cli M --seed 99999999999", ": it must be at most 4294967294, not 99999999999"),
        ("cli M -t 100000", "at most 1024"),
        *[(f"cli M {flag} {10**20}", flag) for flag in ["-c", "-n", "-ub", "-ngl", "--top-k", "--repeat-last-n"]],
        ("cli M -ngl many", "-ngl takes"),
        ("cli M -fx", "No such option: -fx\n"),
        ("serve M -fa on --mlock -c 9 --no-webui", "weights are held; --no-webui, since"),
        ("serve M llama3", "give the model with -m\n"),
        ("serve M --chat-template chatml", "--chat-template-file"),
        ("cli M -sx", "No such option: -sx\n"),
        ("cli M -st --color", "asks for more; --color, since"),
        ("serve M -ot exps=CPU --no-webui", "--n-cpu-moe; --no-webui, since"),
        ("bench M -fa 0,1", "leave out -fa"),
        ("cli M -temp 0", "No such option: -temp. Did you mean --temp?"),
        ("cli M -prompt", "No such option: -prompt. Did you mean --prompt?"),
        ("tokenize M -p x --stdin", "only one"),
        ("bench M -p hello", "-p takes"),
        ("bench M -p 0 -n 0", "nothing to measure"),
        ("bench M -t 1,100000", "up to 1024"),
        ("bench M -d 99999999999", "-d takes"),
        ("convert x -o y --type q9", "'--outtype': 'q9' is not one of"),
    ],
    ids=ascii,
)
def test_wrong_usage_is_found_before_the_model_is_sought(call, line, cause):
    status, out, err = call(line.replace(" M ", " -m ./absent.gguf "))
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize("name", [command.callback.__name__ for command in app.registered_commands])
def test_every_command_has_whole_flags_and_plain_help(call, name):
    assert call(f"{name} -hx") == (2, "", "llama: error: No such option: -hx\n")
    status, out, _ = call(f"{name} -h")
    assert status == 0
    assert "Options:" in out
    assert not re.search(r"<\w|x[<>]=|\[\]|\[;", out)


@pytest.mark.parametrize("flags", ["-p a -n3", "-p=a -n=3", "--prompt=a --n-predict 3", "-p -fa -n 3 --stop --"])
def test_spellings_of_a_value(call, scripted, flags):
    assert call(f"cli -m {shlex.quote(str(scripted))} --raw {flags}")[:2] == (0, "aaa\n")


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """Thinks "abc" and answers "OK", and without thinking answers "No"."""
    template = "{{ messages[-1].content }}{{ '?' if enable_thinking is false else '[THINK]' }}"
    path = tmp_path_factory.mktemp("cli") / "thinker.gguf"
    tokens = [*byte_tokens(), "th", "the", "[THINK]", "[/THINK]", "<|im_end|>"]
    chains = [258, *b"abc", 259, *b"OK"], b"?No"
    return write_scripted_model(path, *chains, chat_template=template, metadata={"tokenizer.ggml.tokens": tokens})


@pytest.mark.parametrize(
    ("flags", "thought", "answer"),
    [
        ("--jinja", "abc", "OK"),
        ("--hide-reasoning", None, "OK"),
        ("-rea off", None, "No"),
        ("""--chat-template-kwargs '{"enable_thinking": false}'""", None, "No"),
        ("--reasoning-budget 2 --reasoning-budget-message ...", "ab...", "OK"),
        ("--chat-template '{{ reasoning_effort }}' --reasoning-effort ?", None, "No"),
    ],
)
def test_reasoning_goes_to_stderr(call, thinker, flags, thought, answer):
    status, out, err = call(f"cli -m {thinker} -p x {flags}")
    assert (status or 0, out) == (0, answer + "\n")
    assert err.startswith(f"[thinking]\n{thought}\n[end of thinking]\n[prompt" if thought else "[prompt")


def test_a_reply_that_is_all_reasoning_says_so(call, thinker):
    assert "--reasoning-budget leaves room" in call(f"cli -m {thinker} -p x -n 2")[2]


def test_a_template_file_serves_a_model_without_one(call, tmp_path):
    model = write_scripted_model(tmp_path / "m.gguf", b"\nOK", chat_template=None)
    (file := tmp_path / "t.jinja").write_bytes("{{ messages[0].content }}\r\n\r\n".encode("utf-8-sig"))
    assert call(f"cli -m {model} -p x --chat-template-file {file}")[1] == "OK\n"
    assert "need a template" in call(f"cli -m {model} -p x -rea on")[2]


@pytest.mark.parametrize("flags", ["--spec-type lookup", "--spec-type ngram-mod", "-md MODEL"])
def test_speculation_changes_only_the_report(call, scripted, flags):
    line = f"cli -m MODEL --raw -p aaaaaaaa -n 9 --spec-fixed --spec-draft-n-max 3 {flags}"
    _, out, err = call(line.replace("MODEL", shlex.quote(str(scripted))))
    assert out == "a" * 9 + "\n"
    assert re.search(r"guesses: ([1-8]) right of \1\]", err)


def test_the_limit_on_threads_is_the_librarys(tiny):
    with pytest.raises(ValueError, match=f"1 to {options.MAX_THREADS},"):
        llama.Context(tiny, n_threads=options.MAX_THREADS + 1)


def test_a_model_without_a_template_says_what_it_does(call, tmp_path):
    path = write_scripted_model(tmp_path / "base.gguf", b"xy", b"n\n", chat_template=None)
    line = f"cli -m {shlex.quote(str(path))}"
    status, out, err = call(f"{line} -p q")
    assert (status, out) == (0, "\n")
    assert "continues the text" in err
    assert "The reply is empty: the model ended" in err
    assert "The reply is empty: --stop ended" in call(f"{line} -p x --stop y")[2]
    assert "The reply is empty: -n ended" in call(f"{line} -p n -n 1")[2]
    assert re.fullmatch(r"\[prompt: 1 token, \S+ \| reply: 1 token, \S+\n", call(f"{line} -p x --raw")[2])


@pytest.mark.parametrize("line", ["cli -m MODEL --raw -p a", "tokenize -m MODEL -p a", "--version", "-h"])
def test_a_closed_pipe_is_quiet(scripted, line):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [*COMMAND, *(scripted if word == "MODEL" else word for word in line.split())]
    with os.fdopen(writer) as pipe:
        done = subprocess.run(arguments, input=b"", stdout=pipe, stderr=subprocess.PIPE, check=False, timeout=60)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_ascii_locale_still_pipes_utf8(tiny_path, tmp_path, monkeypatch):
    path = write_scripted_model(tmp_path / "plain.gguf", "\né".encode())
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONUTF8", "0")
    assert output("cli", "-m", path, "-i", stdin="être\n".encode()) == "é\n"
    assert output("tokenize", "-m", tiny_path, "-p", "é", "--ids") == "[195, 169]\n"


def test_tokenize_keeps_a_final_newline_and_owns_up_to_an_unread_pipe(tiny_path):
    assert run("tokenize", "-m", tiny_path, "--ids", stdin=b"a\n") == (0, "[97, 10]\n", "")
    assert run("tokenize", "-m", tiny_path, "--ids", "-p", "b") == (0, "[98]\n", "")
    assert "standard input is not read" in run("tokenize", "-m", tiny_path, "-p", "b", stdin=b"a")[2]


def test_piped_text_goes_before_the_prompt(scripted, tmp_path):
    (file := tmp_path / "prompt.txt").write_text("x\n")
    for flags, n_tokens in [
        (["-p", "x"], "6 tokens"),
        (["-f", file], "6 tokens"),
        (["-p", "x", "--no-stdin"], "1 tok"),
    ]:
        status, out, err = run("cli", "-m", scripted, "--raw", *flags, stdin=b"doc\n")
        assert (status, out) == (0, "yz\n")
        assert err.startswith(f"[prompt: {n_tokens}")


def test_silent_and_slow_pipes(scripted):
    def start(*flags):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([*COMMAND, "cli", "-m", scripted, "--raw", "-p", "x", *flags], **pipes, bufsize=0)

    with start("--stdin") as patient, start() as halting, start() as idle:
        halting.stdin.write(b"do")
        assert idle.wait(60) == 0
        assert idle.stdout.read() == b"yz\n"
        assert b"--stdin waits" in idle.stderr.read()
        assert b"waiting for the rest" in halting.stderr.readline()
        assert halting.communicate(b"c", 60)[1].startswith(b"[prompt: 6 tokens")
        assert patient.communicate(b"doc", 60)[1].startswith(b"[prompt: 6 tokens")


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


def test_slash_commands(scripted):
    lines = b"\xef\xbb\xbf/help\r\n/hlep\n/set x\n/clear \n /hlep\n/usr/bin is what?\n/quit\nunread\n"
    status, out, err = run("cli", "-m", scripted, "-i", stdin=lines)
    assert (status, out) == (0, "[b]é\n" * 2)
    for said in ["/exit, /quit", "No such command: /hlep.", "No such command: /set x.", "is cleared"]:
        assert err.count(said) == 1
