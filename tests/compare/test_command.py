"""`llama bench --compare`, through the engine and through servers that the tests start."""

import base64
import hashlib
import json
import re
import socket
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest

import llama
from llama.tools.compare import local
from llama.tools.split import split
from support.servers import running, wait_until

BRIEFLY = "rounds = 2\nprobes = false\n[tests.t]\nwords = 12\nmax_tokens = 7\n"


@pytest.fixture
def compared(bench, write):
    def run(text, *flags):
        status, out, err = bench("--compare", write(text), "--json", *flags)
        assert status == 0, err
        return json.loads(out)

    return run


def test_each_configuration_has_the_memory_to_itself(compared, tiny_path, monkeypatch):
    opened = []

    def open_alone(self, *arguments, **keywords):
        assert all(model.closed for model, _ in opened)
        opened.append((self, keywords))
        original(self, *arguments, **keywords)

    original = llama.Model.__init__
    open_alone.__wrapped__ = original
    monkeypatch.setattr(local.Model, "__init__", open_alone)
    configs = "[configs.a]\nn_threads = 1\n[configs.b]\nrepack = false\nn_threads = 2\nn_ctx = 300"
    report = compared(BRIEFLY + configs, "-m", tiny_path, "-r", 3)

    a, b = {"room_for": {}, "mmproj": False}, {"room_for": {"n_ctx": 300}, "repack": False, "mmproj": False}
    assert [keywords for _, keywords in opened] == [a, b, b, a, b, a]
    assert [about["n_threads"] for about in report["configs"].values()] == [1, 2]
    base, other = report["rows"]
    assert [sample["completion_tokens"] for sample in other["samples"]] == [7] * 3
    assert base["decode"]["ratio"] is None
    assert other["decode"]["ratio"]["value"] == pytest.approx(other["decode"]["mean"] / base["decode"]["mean"])


def test_the_table_says_what_ran_where_and_probes_it(bench, write, experts_path):
    text = BRIEFLY.replace("probes = false", "") + '[configs.a]\n[configs."b|c"]\nspeculation = "lookup"'
    status, out, _ = bench("--compare", write(text), "-m", experts_path)
    assert status == 0
    assert re.search(r"^\| t +\| b\\\|c +\|.*\d\.\d\d \([\d.]+ to [\d.]+\) \|$", out, re.MULTILINE)
    assert f"experts.gguf: SHA-256 {hashlib.sha256(experts_path.read_bytes()).hexdigest()}" in out
    assert f"- a: experts.gguf, {llama.Model(experts_path).placement}" in out
    assert f"llama-engine {llama.__version__}" in out
    assert len(re.findall(r"^\| cpu, \d+ thread.* 0\.10 \|", out, re.MULTILINE)) == 1


def test_a_split_model_is_hashed_whole_and_may_have_a_draft(compared, tiny_path, tmp_path):
    parts = list(split(tiny_path, tmp_path / "part", max_tensors=12, progress=False))
    report = compared(f"{BRIEFLY}[configs.a]\nmodel = '{parts[0].name}'\nspeculation = {{model = '{tiny_path}'}}")
    assert report["configs"]["a"]["sha256"] == hashlib.sha256(b"".join(map(Path.read_bytes, parts))).hexdigest()


def test_the_engine_and_a_server_read_the_same_prompts_and_none_is_cached(compared, tiny):
    with running(tiny) as server:
        text = f"{BRIEFLY}[configs.here]\nmodel = '{tiny.path}'\n[configs.there]\nurl = '{server.url}'\n"
        report = compared(f"seed = 1\n{text}[configs.again]\nurl = '{server.url}'")
    samples = [sample for row in report["rows"] for sample in row["samples"]]
    assert len({(sample["prompt_tokens"], sample["completion_tokens"]) for sample in samples}) == 1
    assert all(sample["cached_tokens"] < 12 for sample in samples)
    assert all(sample["traffic"] == asdict(llama.WeightTraffic()) for sample in samples)
    assert report["configs"]["there"]["build"] == report["build"]


def test_images_go_to_a_server_as_parts_of_the_message(compared, mock, tmp_path, monkeypatch):
    (tmp_path / "cat.JPG").write_bytes(picture := bytes(range(256)))
    monkeypatch.setenv("ITS_KEY", "sesame")
    report = compared(
        f"rounds = 2\n[tests.t]\nprompt = 'What?'\nimages = ['cat.JPG']\n[configs.a]\nurl = '{mock.url}'\n"
        f"[configs.b]\nurl = '{mock.url}'\nmodel = 'm'\napi_key_env = 'ITS_KEY'\nbody = {{temperature = 1}}"
    )
    asked = mock.seen[1::2]
    a, b = ("first", None, 0), ("m", "Bearer sesame", 1)
    assert [(each["model"], each["key"], each["temperature"]) for each in asked] == [a, b, b, a]
    texts, images = zip(*(each["messages"][0]["content"] for each in asked), strict=True)
    assert len({part["text"] for part in texts if part["text"].endswith("\nWhat?")}) == 4
    url = f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
    assert images == ({"type": "image_url", "image_url": {"url": url}},) * 4
    assert (report["probes"], report["rows"][0]["promoted_bytes"]) == ([], None)
    assert "sesame" not in str(report)


def test_short_replies_are_pointed_out(bench, write, mock):
    _, _, err = bench("--compare", write(f"[configs.a]\nurl = '{mock.url}'"))
    assert "a wrote as few as 7 of the 128 tokens" in err


SERVING = """
import os, pathlib, sys
sys.path.insert(0, sys.argv[2])
from load.test_load import WHOLE, Handler, ThreadingHTTPServer
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
server.seen, server.respond = [], lambda _: (200, "text/event-stream", WHOLE)
with open("started", "a") as started: print(os.getpid(), file=started)
server.serve_forever()
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def started_by(name, port, script, *arguments):
    command = json.dumps([sys.executable, "-c", script, *map(str, arguments)])
    return f"[configs.{name}]\nurl = '127.0.0.1:{port}'\ncommand = {command}\n"


def test_servers_with_commands_run_one_at_a_time_and_so_may_share_a_port(compared, port, tmp_path):
    compared(BRIEFLY + "".join(started_by(name, port, SERVING, port, Path(__file__).parents[1]) for name in "ab"))
    pids = set(map(int, (tmp_path / "started").read_text().split()))
    assert len(pids) == 4
    assert not any(map(psutil.pid_exists, pids))


def test_a_server_is_stopped_when_the_command_is(write, port, tmp_path):
    script = "import os, time; os.mkdir(str(os.getpid())); time.sleep(600)"
    with subprocess.Popen(
        [sys.executable, "-m", "llama", "bench", "--compare", write(started_by("a", port, script))]
    ) as run:
        wait_until(lambda: any(tmp_path.glob("[0-9]*")))
        run.terminate()
    assert not psutil.pid_exists(int(next(tmp_path.glob("[0-9]*")).name))


def test_failures_name_their_configuration(bench, write, mock, port, tiny_path):
    mock.respond = lambda _: (400, "application/json", '{"error": {"message": "no ignore_eos here"}}')
    for text, complaint in [
        ("[configs.a]\nn_threads = 'two'", "n_threads must be an integer"),
        ("[configs.a]\ndevice = 'abacus'", "abacus"),
        ("[configs.a]\nn_ctx = 8", "context"),
        ("[configs.a]\nn_ctx = 300\n[tests.short]\nwords = 1\n[tests.long]\nwords = 400", "tests.long: the prompt"),
        (f"[configs.a]\nurl = '127.0.0.1:{port}'\ncommand = ['./absent']", "cannot run the program './absent'"),
        (f"[configs.a]\nurl = '{mock.url}'", "try ignore_eos = false"),
        (started_by("a", mock.server_port, ""), "already listens"),
        (started_by("a", port, "exit('no such model')"), "status 1: no such model"),
        (started_by("a", port, "import time; time.sleep(600)") + "timeout = 1", "not ready in 1 s"),
    ]:
        status, out, err = bench("--compare", write(text), "-m", tiny_path)
        assert (status, out) == (1, "")
        assert re.search(f"llama: error: configs.a: .*{complaint}", err)


@pytest.mark.parametrize(("flags", "complaint"), [("-t 2", "-t/--threads does not go with"), ("-r 1", "from 2 to")])
def test_flags_that_do_not_apply_are_refused(bench, write, flags, complaint):
    status, _, err = bench("--compare", write(""), *flags.split())
    assert status == 2
    assert complaint in err
