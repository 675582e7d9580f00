import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
from families.encoder_tasks import Encoder
from families.tasks import assert_same_bits
from llama.embedding import batches
from support.embedders import converted, write_case

TEXTS = ["a", "the quick brown fox", "é" * 40, "x" * 70, "<|im_end|>"]


@dataclass(frozen=True)
class States(Encoder):
    tokens: tuple = ()


def states(model, text):
    """Each token's, through the C calls that are checked against transformers."""
    ids = model.tokenize(text)
    return States(length=len(ids), tokens=ids).ours(model.path)


@pytest.mark.parametrize(
    ("name", "mode", "pool"),
    [
        ("bert", "mean", lambda rows: rows.mean(0)),
        ("nomic-bert", "cls", lambda rows: rows[0]),
        ("t5encoder", "mean", lambda rows: rows.mean(0)),
        ("qwen3-yarn", "lasttoken", lambda rows: rows[-1]),
    ],
)
def test_pooling_comes_from_the_model(name, mode, pool, tmp_path):
    model = llama.Model(converted(write_case(tmp_path / "model", name, mode, {"lm_head.weight": None})))
    expected = np.stack([pool(states(model, text)) for text in TEXTS])
    np.testing.assert_allclose(model.embed(TEXTS, normalize=False), expected, atol=1e-5)
    vectors = model.embed(TEXTS)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-6)
    assert_same_bits(np.vstack([model.embed([text], n_ubatch=16) for text in TEXTS]), vectors)


def test_an_encoder_decoder_embeds_with_its_encoder(tmp_path):
    whole = write_case(tmp_path / "whole", "t5-tied-relu", relative_attention_max_distance=128)
    encoder = write_case(tmp_path / "encoder", "t5encoder", "mean")
    expected = llama.Model(converted(encoder)).embed(TEXTS)
    assert_same_bits(llama.Model(converted(whole)).embed(TEXTS, pooling="mean"), expected)


@settings(max_examples=8)
@given(st.lists(st.text("the a東\n", max_size=40), min_size=1, max_size=8), st.integers(1, 200), st.integers(1, 3))
def test_a_text_is_the_same_bits_alone_or_among_others(bert, texts, n_ubatch, n_threads):
    alone = np.vstack([bert.embed([text], n_threads=1) for text in texts])
    assert_same_bits(bert.embed(iter(texts), n_ubatch=n_ubatch, n_threads=n_threads), alone)


@given(st.lists(st.integers(1, 40)), st.integers(1, 64), st.integers(1, 6))
def test_batches_hold_each_text_once_and_are_full(lengths, n_tokens, n_texts):
    left = set(range(len(lengths)))
    for batch in batches(lengths, n_tokens, n_texts):
        for index in batch:
            left.remove(index)
        room = n_tokens - sum(lengths[i] for i in batch)
        assert len(batch) == 1 or (room >= 0 and len(batch) <= n_texts)
        assert len(batch) == n_texts or all(lengths[i] > room for i in left)
    assert not left


def test_no_texts_and_very_many(bert):
    assert bert.embed([]).shape == (0, 64)
    assert_same_bits(bert.embed(["", "a"] * 300), np.tile(bert.embed(["", "a"]), (300, 1)))


def test_a_text_longer_than_a_batch_is_read_whole(tmp_path):
    model = llama.Model(converted(write_case(tmp_path / "model", "nomic-bert", "cls")))
    text = "ab" * 496
    assert len(model.tokenize(text)) == 992
    vectors = model.embed([text, "a", text[:-1] + "z"], n_ubatch=512)
    assert_same_bits(vectors[:1], model.embed([text], n_ubatch=2048))
    assert not np.array_equal(vectors[0], vectors[2]), "the first token must see the last"


def test_a_text_is_cut_only_on_request(bert):
    with pytest.raises(llama.ContextFullError, match=r"texts\[1\] has 992 tokens, and the limit is 160"):
        bert.embed(["a", "x" * 990])
    with pytest.raises(llama.ContextFullError, match=r"992 tokens.*160"):
        bert.embed(["x" * 990], n_ctx=1000)
    assert_same_bits(bert.embed(["a", "xy" * 500], truncate=True), bert.embed(["a", "xy" * 79]))
    assert_same_bits(bert.embed(["xy" * 400], truncate=True, n_ctx=1000), bert.embed(["xy" * 79]))
    assert_same_bits(bert.embed(["abcdef"], truncate=True, n_ctx=5), bert.embed(["abc"]))
    with pytest.raises(llama.ContextFullError, match="no room"):
        bert.embed(["abc"], truncate=True, n_ctx=2)


@pytest.mark.parametrize(
    ("texts", "options", "error", "message"),
    [
        ("abc", {}, TypeError, r"pass \[text\]"),
        ({"a", "b"}, {}, TypeError, "not set"),
        (["a", None], {}, TypeError, r"texts\[1\] must be a str"),
        (["a\ud800"], {}, ValueError, "surrogate"),
        (["a"], {"pooling": "rank"}, ValueError, "pooling must be one of"),
        (["a"], {"normalize": "no"}, TypeError, "normalize"),
        (["a"], {"n_ubatch": 0}, ValueError, "n_ubatch"),
    ],
)
def test_mistakes_are_named(bert, texts, options, error, message):
    with pytest.raises(error, match=message):
        bert.embed(texts, **options)


def test_a_model_is_asked_only_for_what_it_can_do(bert, reranker, tiny):
    with pytest.raises(ValueError, match="names no pooling"):
        tiny.embed(["a"])
    assert tiny.embed(["a"], pooling="last").shape == (1, tiny.n_embd)
    with pytest.raises(ValueError, match=r"texts\[0\] has no tokens"):
        tiny.embed([""], pooling="last")
    with pytest.raises(ValueError, match="is a reranker"):
        reranker.embed(["a"])
    with pytest.raises(ValueError, match="no classifier"):
        bert.rerank("a", ["b"])
    with pytest.raises(ValueError, match="cannot predict"):
        llama.Context(bert).generate("a")
    with pytest.raises(ValueError, match="vocab"):
        llama.Model(bert.path, vocab_only=True).embed(["a"])


def test_threads_share_a_model_until_it_is_closed(bert):
    model, expected = llama.Model(bert.path), bert.embed(TEXTS)
    with ThreadPoolExecutor(4) as pool:
        for vectors in pool.map(lambda _: model.embed(TEXTS, n_threads=1), range(24)):
            assert_same_bits(vectors, expected)

    def closing_midway():
        yield from TEXTS
        model.close()

    assert_same_bits(model.embed(closing_midway()), expected)
    with pytest.raises(llama.ClosedError):
        model.embed(TEXTS)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_ctrl_c_stops_a_long_text(slow_path):
    model = llama.Model(slow_path)
    expected = model.embed(["a"], pooling="last", n_threads=1)
    previous, start = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.embed(["x" * 60_000], pooling="last", n_threads=1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - start < 3
    assert_same_bits(model.embed(["a"], pooling="last", n_threads=1), expected)
