import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
from llama.tools import perplexity
from llama.tools.corpus import cut_into_chunks
from llama.tools.perplexity import measure_quality
from support.tiny_models import SPECIAL_TOKENS, byte_tokens, write_tiny_model

BOS = 258


def scored(path, text, n_ctx, n_chunks, bos=False):
    """The method, stated in float64 on every logit: log-probabilities at the scored places, and the true tokens."""
    with llama.Model(path) as model:
        tokens = model.tokenize(text)
        rows, targets = [], []
        for index in range(n_chunks):
            chunk = tokens[index * n_ctx : (index + 1) * n_ctx]
            logits = llama.Context(model).decode([BOS if bos else chunk[0], *chunk[1:]], all_logits=True)
            for position in range(n_ctx // 2, n_ctx - 1):
                rows.append(logits[position].astype(np.float64))
                targets.append(chunk[position + 1])
    return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True), targets


def mean_and_error(values):
    return np.mean(values), np.sqrt((np.mean(np.square(values)) - np.mean(values) ** 2) / (len(values) - 1))


@pytest.mark.parametrize(("n_ctx", "n_chunks", "bos"), [(32, 5, False), (33, 3, True), (8, 1, True), (600, 2, False)])
def test_perplexity_and_its_error(tmp_path, text, n_ctx, n_chunks, bos):
    path = write_tiny_model(tmp_path / "model.gguf", add_bos=bos)
    log_p, targets = scored(path, 3 * text, n_ctx, n_chunks, bos)
    mean, error = mean_and_error(-log_p[np.arange(len(targets)), targets])

    report = measure_quality(path, 3 * text, n_ctx=n_ctx, n_chunks=n_chunks)
    (quality,) = report.models
    assert (report.base, quality.divergence) == (None, None)
    assert (quality.path, quality.n_chunks, quality.n_scored) == (path, n_chunks, len(targets))
    assert quality.perplexity.value == pytest.approx(np.exp(mean), rel=1e-5)
    assert quality.perplexity.error == pytest.approx(np.exp(mean) * error, rel=1e-5)


def test_divergence_from_a_base(tiny_path, quantized, text):
    report = measure_quality(quantized, text, base=tiny_path, n_ctx=64, n_chunks=6)
    assert report.base == measure_quality(tiny_path, text, n_ctx=64, n_chunks=6).models[0]
    log_p, _ = scored(tiny_path, text, 64, 6)
    for path, quality, bits in zip(quantized, report.models, [8.5, 4.5], strict=True):
        log_q, _ = scored(path, text, 64, 6)
        kl, found = (np.exp(log_p) * (log_p - log_q)).sum(axis=1), quality.divergence
        assert (found.kl.value, found.kl.error) == pytest.approx(mean_and_error(kl), rel=2e-3)
        assert list(found.kl_percentiles.values()) == pytest.approx(
            np.percentile(kl, [50, 90, 99, 99.9, 100]), abs=1e-6
        )
        same = log_p.argmax(axis=1) == log_q.argmax(axis=1)
        assert (found.top_agreement.value, found.top_agreement.error) == pytest.approx(mean_and_error(1.0 * same))
        assert quality.bits_per_weight == pytest.approx(bits, abs=0.05)
    assert report.models[1].divergence.top_agreement.value < 1


def test_open_models_are_used_and_left_open(tiny, text):
    (quality,) = measure_quality(tiny, text, base=tiny, n_ctx=16, load=None).models
    assert (quality.divergence.kl_percentiles["max"], quality.divergence.top_agreement.value) == (0, 1)
    assert not tiny.closed


def test_rounds_change_nothing_and_hold_one_model_at_a_time(tiny_path, quantized, text, monkeypatch):
    expected = measure_quality(quantized, text, base=tiny_path, n_ctx=32, n_chunks=5)
    monkeypatch.setattr(perplexity, "_BASE_BYTES", 2 * 16 * 261 * 4)
    loaded, steps = [], []

    def load(path):
        assert all(model.closed for model in loaded)
        loaded.append(llama.Model(path))
        return loaded[-1]

    options = {"load": load, "progress": lambda *step: steps.append(step)}
    assert measure_quality(quantized, text, base=tiny_path, n_ctx=32, n_chunks=5, **options) == expected
    assert [model.path for model in loaded] == [tiny_path, *quantized] * 3
    assert steps == [(done, 15) for done in range(16)]


def test_memory_does_not_grow_by_a_row_of_logits_for_each_token(tiny, text, monkeypatch):
    monkeypatch.setattr(perplexity, "_BASE_BYTES", 1)

    def peak(copies):
        tracemalloc.start()
        n_scored = measure_quality(tiny, text * copies, base=tiny, n_ctx=64).base.n_scored
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([size, n_scored])

    peak(1)
    more_bytes, more_tokens = peak(6) - peak(1)
    assert more_bytes / more_tokens < tiny.n_vocab * 4 / 10


def test_the_first_half_has_no_logits(tiny, text, monkeypatch):
    decode, sizes = llama.Context.decode, []

    def counted(*arguments, **options):
        sizes.append((logits := decode(*arguments, **options)).size)
        return logits

    monkeypatch.setattr(llama.Context, "decode", counted)
    measure_quality(tiny, text, n_ctx=64, n_chunks=1)
    assert sum(sizes) == 32 * tiny.n_vocab


@settings(max_examples=25)
@given(n_ctx=st.integers(8, 300), n_chunks=st.integers(1, 20))
def test_the_first_chunks_are_those_of_the_whole_text(tiny, text, n_ctx, n_chunks):
    assert np.array_equal(
        cut_into_chunks(tiny, 200 * text, n_ctx, n_chunks), cut_into_chunks(tiny, 200 * text, n_ctx, None)[:n_chunks]
    )


def test_markers_in_the_text_stay_text(tiny):
    assert cut_into_chunks(tiny, "<|im_end|>", 10, None).tolist() == [list(b"<|im_end|>")]


def test_a_short_text(tiny, caplog):
    with pytest.raises(ValueError, match="it has 31 tokens, and one chunk takes 32"):
        measure_quality(tiny, "a" * 31, n_ctx=32)
    assert measure_quality(tiny, "a" * 70, n_ctx=32, n_chunks=3).models[0].n_chunks == 2
    assert "only 2 of the 3 chunks" in caplog.text


def test_another_vocabulary_is_refused_before_any_work(tiny_path, text, tmp_path):
    tokens = [*byte_tokens(), "th", "the", *SPECIAL_TOKENS[:2], "<|other|>"]
    other = write_tiny_model(tmp_path / "other.gguf", metadata={"tokenizer.ggml.tokens": tokens})
    with pytest.raises(ValueError, match=r"different vocabularies: token 260 is '<\|other\|>' and '<\|im_end\|>'"):
        measure_quality([tiny_path, other], text, base=tiny_path, load=None)
    assert len(measure_quality([tiny_path, other], text, n_ctx=16, n_chunks=1).models) == 2


def test_nan_logits_name_the_model(tiny, nan_path, text):
    for model, base in [(nan_path, None), (nan_path, tiny), (tiny, nan_path)]:
        with pytest.raises(llama.ModelFormatError, match=r"nan\.gguf' gives logits that are not finite"):
            measure_quality(model, text, base=base, n_ctx=16)


def test_wrong_arguments(tiny, text):
    with pytest.raises(ValueError, match="no model"):
        measure_quality([], text)
    with pytest.raises(ValueError, match="n_ctx must be from 8"):
        measure_quality(tiny, text, n_ctx=2)
    with pytest.raises(ValueError, match="n_chunks must be from 1"):
        measure_quality(tiny, text, n_chunks=0)
