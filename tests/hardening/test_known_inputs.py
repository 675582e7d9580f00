"""Inputs on which other engines have failed, through the whole product. The tests of each part have more of them."""

import json
import shutil
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest

import llama
from memory.kinds import FORGETFUL, write_small_model
from server.test_safety import sent
from support.chat_models import QUESTION, TEMPLATES, TEXT, TOOLS, tool, write_chat_model
from support.checkpoints import write_safetensors
from support.scripted_models import SENTENCEPIECE, write_scripted_model
from support.servers import running, wait_until
from support.tiny_models import random_weights, write_tiny_model

CHAT = "/v1/chat/completions"
NO_LATE_SYSTEM = (
    "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('System goes first') }}{% endfor %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("known") / "chat.gguf"
    return llama.Model(write_chat_model(path, chat_template=NO_LATE_SYSTEM + TEMPLATES["hermes"]))


@pytest.fixture(scope="module")
def server(model):
    with running(model) as server:
        yield server


def events_of(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize("vocabulary", [{}, SENTENCEPIECE], ids=["bpe", "sentencepiece"])
def test_131072_of_one_character_on_a_small_stack(tmp_path, vocabulary):
    model = llama.Model(write_small_model(tmp_path / "m.gguf", metadata=vocabulary), vocab_only=True)

    def round_trip(text):
        start = time.thread_time()
        assert model.detokenize(model.tokenize(text)) == text
        return time.thread_time() - start

    usual = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert max(pool.map(round_trip, [character * 131_072 for character in "Z .中"])) < 2
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize(("max_tokens", "text"), [(9, "\ufffd🦙"), (3, "\ufffd\ufffd")])
def test_a_stray_byte_and_a_split_emoji_over_http(tmp_path, max_tokens, text):
    with running(llama.Model(write_scripted_model(tmp_path / "m.gguf", b"a\xff" + "🦙".encode()))) as server:
        body = {"prompt": "a", "max_tokens": max_tokens}
        whole, stream = (server.http.post("/v1/completions", json=body | {"stream": on}) for on in (False, True))
    pieces = [event["choices"][0]["text"] for event in events_of(stream)]
    assert whole.json()["choices"][0]["text"] == b"".join(map(str.encode, pieces)).decode() == text


@pytest.mark.parametrize("stream", [False, True])
def test_a_templates_refusal_is_a_400(server, stream):
    messages = [*QUESTION, {"role": "system", "content": "Be brief."}]
    response = server.http.post(CHAT, json={"messages": messages, "stream": stream})
    assert (response.status_code, response.json()["error"]["message"]) == (400, "System goes first")


def test_large_counts_and_empty_tools_compile_at_once(model):
    context = llama.Context(model, n_threads=1)
    context.stream_chat(QUESTION, tools=TOOLS)
    start = time.thread_time()
    for offered in tool(), tool(a={"type": "object", "properties": {"b": TEXT | {"maxLength": 2000}}}):
        context.chat(QUESTION, tools=[offered], tool_choice="required", max_tokens=1)
    sampler = llama.Sampler(model, grammar='root ::= "a"{1,5000}', temperature=0)
    logits = np.eye(1, model.n_vocab, ord("a"), np.float32)[0]
    assert sampler.sample(logits) == ord("a")
    assert time.thread_time() - start < 2
    assert {sampler.sample(logits) for _ in range(4999)} == {ord("a")}
    assert model.is_eog(sampler.sample(logits))


def test_two_calls_in_one_stream_over_http(server):
    offered, cities = [tool(city=TEXT)], ["Oslo", "Lima"]
    calls = (json.dumps({"name": "f", "arguments": {"city": city}}) for city in cities)
    server.say("\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls))
    arguments = {}
    for event in events_of(server.http.post(CHAT, json={"messages": QUESTION, "tools": offered, "stream": True})):
        for piece in event["choices"][0]["delta"].get("tool_calls", ()):
            arguments[piece["index"]] = arguments.get(piece["index"], "") + piece["function"]["arguments"]
    assert {index: json.loads(text)["city"] for index, text in arguments.items()} == dict(enumerate(cities))


def test_a_prompt_longer_than_the_context_over_http(server):
    response = server.http.post("/v1/completions", json={"prompt": [1] * 40_000})
    assert response.status_code == 400
    assert all(count in response.json()["error"]["message"] for count in ("40000", "32768"))


@pytest.mark.parametrize("kind", FORGETFUL)
def test_a_template_that_rewrites_earlier_turns(model_of, kind):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content if loop.last else m.content.split('!')[0] }}"
        "<|im_end|>{% endfor %}<|im_start|>assistant:"
    )
    model = model_of(kind)
    options = {"sampler": llama.Sampler(model, temperature=0), "max_tokens": 4, "chat_template": template}
    context = llama.Context(model, 512, 1)
    messages = [{"role": "system", "content": "Be so. " * 25}, {"role": "user", "content": "Why!" + " Say." * 30}]
    context.chat(messages, **options)
    messages += [{"role": "assistant", "content": "Because."}, {"role": "user", "content": "Oh."}]
    reply = context.chat(messages, **options)
    assert 175 < reply.usage.cached_tokens < 200
    assert reply == llama.Context(model, 512, 1).chat(messages, **options)


def test_a_file_named_q4_0_with_other_types_and_then_an_unknown_one(tmp_path):
    def mix(tensors):
        for name, kind, n_rows in ("blk.0.ffn_down.weight", "Q4_1", 256), ("token_embd.weight", "Q6_K", 261):
            tensors[name] = random_weights(np.random.default_rng(0), (n_rows, 256), kind, 0.06), kind

    metadata = {"general.file_type": int(gguf.LlamaFileType.MOSTLY_Q4_0)}
    path = write_tiny_model(tmp_path / "m-Q4_0.gguf", weight_type="Q4_0", metadata=metadata, edit=mix)
    ours, exact = (llama.Context(llama.Model(path, device=name)).decode([1, 2, 3]) for name in ("cpu", "reference"))
    assert np.linalg.norm(ours - exact) < 0.05 * np.linalg.norm(exact)

    entry = b"blk.0.ffn_down.weight" + struct.pack("<IQQ", 2, 256, 256)
    (other := tmp_path / "odd.gguf").write_bytes(path.read_bytes().replace(entry + b"\3", entry + b"\x63"))
    with pytest.raises(llama.UnsupportedModelError, match=r"'blk.0.ffn_down.weight' has the unknown type id 99"):
        llama.Model(other)


def test_ctrl_c_does_not_wait_for_the_end_of_a_long_micro_batch(slow_path):
    context = llama.Context(llama.Model(slow_path), n_threads=1, n_ubatch=4096)
    expected = context.decode([1, 2])
    context.truncate(1)
    arrival = []

    def interrupt():
        time.sleep(0.1)
        arrival.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    def decode_until_interrupted():
        threading.Thread(target=interrupt).start()
        context.decode([1] * 60_000)

    with pytest.raises(KeyboardInterrupt):
        decode_until_interrupted()
    assert time.process_time() - arrival[0] < 0.5
    assert np.array_equal(context.decode([2]), expected)


@pytest.mark.parametrize("stream", [False, True])
def test_a_connection_dropped_in_a_long_prefill(slow_path, stream):
    with running(llama.Model(slow_path), engine={"n_ubatch": 16}) as server:
        engine = server.service.engine
        with sent(server, "/v1/completions", {"prompt": [1] * 60_000, "stream": stream}):
            wait_until(lambda: engine.counters.steps >= 2)
        wait_until(lambda: not server.service.replies)
        n_steps = engine.counters.steps
        wait_until(lambda: engine.counters.cancelled == 1)
        assert engine.counters.steps <= n_steps + 1 < 1000
        usage = server.http.post("/v1/completions", json={"prompt": [1] * 33, "max_tokens": 1}).json()["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == 32


@pytest.mark.parametrize(
    ("flag", "content"),
    [
        ("--grammar-file", '# Two lines.\nroot ::= "é" last\nlast ::= (\n  "!"\n)\n'),
        ("--json-schema-file", '{\n  "const": "é!"\n}\n'),
        ("-f", "One\nTwo\n"),
    ],
    ids=["grammar", "schema", "prompt"],
)
def test_a_bom_crlf_and_an_odd_path_change_nothing(tiny_path, tmp_path, call, flag, content):
    def reply(folder, data):
        folder.mkdir()
        (file := folder / "file.txt").write_bytes(data)
        prompt = "" if flag == "-f" else "-p Hi"
        status, out, err = call(
            f"cli -m '{shutil.copy(tiny_path, folder)}' {flag} '{file}' {prompt} -n 40 -t 1 --seed 1"
        )
        assert status == 0, err
        return out, err.partition(" tokens")[0]

    plain = reply(tmp_path / "plain", content.encode())
    assert reply(tmp_path / "my földer 模型", content.replace("\n", "\r\n").encode("utf-8-sig")) == plain
    assert flag == "-f" or "é!" in plain[0]


def test_what_else_a_download_may_be(tiny_path, tmp_path):
    write_safetensors(path := tmp_path / "model.gguf", {"a": np.ones(8, np.float32)})
    for words, content in {
        "a safetensors file": path.read_bytes(),
        "cut short": tiny_path.read_bytes()[:100_000],
        "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
        "HTML page": b"<!DOCTYPE html><title>Sign in</title>",
    }.items():
        path.write_bytes(content)
        with pytest.raises(llama.ModelFormatError, match=words):
            llama.Model(path)
