import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llama.convert.source import anchored
from llama.server.replicas import _for_replicas, routing
from llama.server.replicas.cluster import gpus_for_each, threads_that_fit
from llama.server.replicas.routing import Clues, Router
from llama.server.settings import Settings

SYSTEM = "Be helpful. " * 200
IDLE = {0: 0, 1: 0, 2: 0}


def clues(path="/v1/chat/completions", **fields):
    return Clues.of(path, json.dumps(fields).encode())


def chat(*texts):
    return clues(messages=[{"role": "user", "content": text} for text in texts])


def test_conversations_with_one_system_prompt_spread_and_then_stay():
    router = Router(3, 16)
    homes = [router.choose(chat(SYSTEM, f"Question {i}"), IDLE) for i in range(60)]
    assert homes[:4] == [0] * 4
    assert min(Counter(homes)[replica] for replica in IDLE) >= 16
    assert [router.choose(chat(SYSTEM, f"Question {i}", "So.", "And?"), IDLE) for i in range(60)] == homes


def test_questions_about_one_image_stay_together_in_every_api():
    def forms(data, question):
        url, text = f"data:image/png;base64,{data}", {"type": "text", "text": question}
        source = {"type": "base64", "media_type": "image/png", "data": data}
        yield clues(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, text]}])
        yield clues(input=[{"role": "user", "content": [text, {"type": "input_image", "image_url": url}]}])
        yield clues(messages=[{"role": "user", "content": [{"type": "image", "source": source}, text, text]}])

    router = Router(3, 16)
    homes = [router.choose(next(forms(f"AAA{i}", "What is this?")), IDLE) for i in range(9)]
    assert Counter(homes) == {0: 3, 1: 3, 2: 3}
    for i in 4, 4, 0, 8, 4, 3:
        assert {router.choose(each, IDLE) for each in forms(f"AAA{i}", f"And where is {i}?")} == {homes[i]}


def test_a_burst_is_spread_evenly():
    router, loads = Router(3, 16), dict(IDLE)
    for i in range(30):
        loads[router.choose(chat(SYSTEM, str(i)), loads)] += 1
    assert loads == {0: 10, 1: 10, 2: 10}


def test_a_conversation_leaves_only_a_replica_that_is_much_busier_or_down():
    router = Router(2, 16)
    assert router.choose(chat("a"), {0: 0, 1: 0}) == 0
    assert router.choose(chat("a", "b"), {0: 7, 1: 0}) == 0
    assert router.choose(chat("a", "b", "c"), {0: 8, 1: 0}) == 1
    assert router.choose(chat("a", "b", "c", "d"), {0: 0, 1: 3}) == 1
    assert router.choose(chat("a", "b", "c", "d", "e"), {0: 9}) == 0


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        (
            "/v1/messages",
            {"system": "S", "messages": [{"content": [{"text": "a", "cache_control": {"type": "ephemeral"}}]}]},
            {"system": [{"text": "S"}], "messages": [{"content": "a"}, {"content": "b"}]},
        ),
        ("/v1/responses", {"input": "a"}, {"input": [{"role": "user", "content": "a"}, {"output": "b"}]}),
        ("/v1/completions", {"prompt": "a" * 300}, {"prompt": "a" * 300 + "b" * 300}),
        ("/completion", {"prompt": list(range(100))}, {"prompt": list(range(200))}),
        ("/infill", {"input_prefix": "a" * 300, "input_suffix": "b"}, {"input_prefix": "a" * 301}),
    ],
)
def test_each_api_finds_its_way_back(path, first, second):
    router = Router(2, 16)
    assert router.choose(clues(path, **first), {0: 1, 1: 0}) == 1
    assert router.choose(clues(path, **second), {0: 0, 1: 1}) == 1
    router.forget(1)
    assert router.choose(clues(path, **second), {0: 0, 1: 1}) == 0


def test_a_stored_response_is_followed_whatever_the_load():
    router = Router(2, 16)
    router.note_stored(1, "resp_a")
    router.note_stored(1, "msg_a")
    router.note_stored(0, "resp_a")  # As when a client keeps an id in another response's metadata.
    for each in (
        clues("/v1/responses", previous_response_id="resp_a", input="b"),
        clues("/v1/responses/input_tokens", previous_response_id="resp_a"),
        clues("/v1/responses", input=[{"content": "b"}, {"type": "item_reference", "id": "msg_a"}]),
        clues("/v1/responses/resp_a"),
        clues("/responses/resp_a/input_items"),
    ):
        assert router.choose(each, {0: 0, 1: 99}) == 1


def test_the_oldest_conversations_are_forgotten(monkeypatch):
    monkeypatch.setattr(routing, "REMEMBERED", 8)
    router = Router(2, 16)
    for i in range(9):
        router.choose(chat(str(i)), {1: 0})
    assert [router.choose(chat(str(i), "more"), {0: 0, 1: 1}) for i in (0, 8)] == [0, 1]


KEYS = st.sampled_from(["messages", "input", "system", "prompt", "content", "text", "previous_response_id"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=40)
@given(VALUES.map(json.dumps).map(str.encode) | st.binary() | st.just(b"[" * 100_000))
def test_any_body_is_routed(body):
    assert Router(3, 16).choose(Clues.of("/v1/responses", body), IDLE) == 0


@pytest.mark.parametrize(("cpus", "n_replicas", "threads"), [([8, 8], 2, 8), ([8, 8], 3, 4), ([0, 16, 4], 5, 4)])
def test_replicas_get_the_most_threads_that_fit(cpus, n_replicas, threads, caplog):
    assert threads_that_fit(cpus, n_replicas, None) == threads
    assert not caplog.text
    assert threads_that_fit(cpus, n_replicas, threads + 1) == threads + 1
    assert "no room" in caplog.text


@pytest.mark.parametrize(
    ("gpus", "n_replicas", "each"), [([0], 2, 0), ([8], 2, 4), ([2, 1], 3, 1), ([4, 0], 3, 1), ([1, 1], 3, 0.5)]
)
def test_replicas_share_the_gpus(gpus, n_replicas, each):
    assert gpus_for_each(gpus, n_replicas) == each


def test_replicas_find_their_files_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "eyes.gguf").touch()
    given = Settings(source="checkpoint:Q4_K_M", model={"mmproj": "eyes.gguf"}, draft="org/repo:Q8_0")
    own = _for_replicas(given, 1)
    assert (own.source, own.draft) == (f"{tmp_path / 'checkpoint'}:Q4_K_M", "org/repo:Q8_0")
    assert own.model == {"mmproj": str(tmp_path / "eyes.gguf")}
    assert own.name == Settings(source=own.source).name == "checkpoint:Q4_K_M"
    assert anchored(Path("absent/model")) == Path("absent/model")  # As a str, it would name a repository.
