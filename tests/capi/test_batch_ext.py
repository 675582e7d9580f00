"""A llama_batch_ext runs as the llama_batch that holds the same."""

import ctypes
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi.binding import c, fails, refused, types
from capi.session import fresh_logits, load_model, new_context, session, some_tokens
from families.conftest import converted  # noqa: F401
from media.case import write_model


class Entries:
    def __init__(self, handle):
        assert handle, c.last_error()
        self.handle = handle

    def add(self, content, seq=0):
        if isinstance(content, int):
            return c.batch_ext_add_token(self.handle, seq, content)
        rows = np.atleast_2d(content)
        return c.batch_ext_add_embd(self.handle, seq, types["llama_embd"](rows.ctypes.data, *rows.shape))

    def place(self, index, *axes):
        return c.batch_ext_set_pos(self.handle, index, (ctypes.c_int32 * len(axes))(*axes))

    def fill(self, contents):
        """Only the last wants its logits."""
        c.batch_ext_clear(self.handle)
        assert [self.add(content) for content in contents] == list(range(len(contents)))
        assert c.batch_ext_set_output_logits(self.handle, len(contents) - 1, True)

    def run(self, running, stage=c.PROCESS_TYPE_DECODE):
        return c.process(running.context, stage, self.handle)


@contextmanager
def batch_session(model, **fields):
    with session(model, **fields) as running:
        entries = Entries(c.batch_ext_init(running.context))
        yield running, entries
        c.batch_ext_free(entries.handle)


@contextmanager
def loaded(path):
    model = load_model(path)
    assert model, c.last_error()
    yield model
    c.model_free(model)


def vectors_for(model, count):
    return np.random.default_rng(0).standard_normal((count, c.model_n_embd_inp(model)), np.float32)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shared=st.lists(st.integers(0, 255), max_size=4),
    own=st.lists(st.tuples(st.integers(0, 255), st.integers(0, 2), st.booleans()), min_size=1, max_size=20),
    start=st.sampled_from([None, 0, 9]),
)
def test_any_entries_give_the_bits_of_a_plain_batch(model, shared, own, start):
    tokens, seqs, wanted = zip(
        *((token, [0, 1, 2], False) for token in shared),
        *((token, [seq], is_wanted) for token, seq, is_wanted in own),
        strict=True,
    )
    positions = [(start or 0) + sum(row[0] in before for before in seqs[:i]) for i, row in enumerate(seqs)]
    with batch_session(model, n_seq_max=3) as (running, entries), session(model, n_seq_max=3) as plain:
        for i, (token, row) in enumerate(zip(tokens, seqs, strict=True)):
            assert entries.add(token, row[0]) == i
            assert all(c.batch_ext_add_seq(entries.handle, i, seq) for seq in row)
            assert (c.batch_ext_set_output_embd if i % 2 else c.batch_ext_set_output_logits)(
                entries.handle, i, wanted[i]
            )
            assert start is None or entries.place(i, positions[i])
        assert entries.run(running) == plain.decode(tokens, positions, seqs, wanted) == 0
        assert [running.length(seq) for seq in range(3)] == [plain.length(seq) for seq in range(3)]
        for i, is_wanted in enumerate(wanted):
            assert running.logits(i) == plain.logits(i) if is_wanted else not c.get_logits_ith(running.context, i)


def test_it_grows_past_n_batch_and_loses_nothing_when_the_context_is_full(model):
    with batch_session(model, n_ctx=64, n_batch=4) as (running, entries):
        entries.fill(some_tokens(65))
        with fails(c.STATUS_CONTEXT_FULL, "65 more"):
            assert entries.run(running) == 1
        entries.fill(some_tokens(30))
        assert entries.run(running) == entries.run(running) == 0
        assert running.logits() == fresh_logits(model, 2 * some_tokens(30))


def test_embeddings_are_copied_and_may_come_in_rows(model):
    vectors = vectors_for(model, 5)
    with batch_session(model) as (running, entries), session(model) as plain:
        assert c.decode(plain.context, types["llama_batch"](n_tokens=5, embd=vectors.ctypes.data)) == 0
        entries.fill([*vectors[:4], vectors[4].reshape(2, -1)])
        vectors[:] = 0
        assert entries.run(running) == 0
        assert running.logits() == plain.logits()


def test_an_embedding_has_a_position_on_each_axis(tmp_path):
    axes = np.array([[3, 3, 3, 3], [3, 3, 4, 4], [3, 4, 3, 4], [0, 0, 0, 0]], np.int32)
    with loaded(write_model("qwen25vl", tmp_path)) as model:
        vectors = vectors_for(model, 4)
        with batch_session(model) as (running, entries), session(model) as plain:
            batch = types["llama_batch"](n_tokens=4, embd=vectors.ctypes.data, pos=axes.ctypes.data)
            entries.fill(vectors)
            assert all(entries.place(i, *axes[:, i]) for i in range(4))
            assert entries.run(running) == c.decode(plain.context, batch) == 0
            assert running.logits() == plain.logits()


def test_it_feeds_an_encoder(converted):  # noqa: F811
    tokens = np.arange(3, 9, dtype=np.int32)
    with loaded(converted("t5-flan")) as model, batch_session(model) as (running, entries), session(model) as plain:
        assert c.encode(plain.context, c.batch_get_one(tokens.ctypes.data, len(tokens))) == 0
        entries.fill(tokens.tolist())
        assert entries.run(running, c.PROCESS_TYPE_ENCODE) == 0
        entries.fill([0])
        assert entries.run(running) == 0
        assert running.logits() == plain.extend([0])


def test_a_refused_change_leaves_the_batch_as_it_was(model):
    vector = vectors_for(model, 1)[0]
    with batch_session(model, n_seq_max=2) as (running, entries):
        huge = types["llama_embd"](vector.ctypes.data, 2**63 + 1, len(vector))  # The product wraps round to the width.
        for embd in huge, types["llama_embd"](vector.ctypes.data, 1, 3), types["llama_embd"](None, 1, len(vector)):
            with refused("the model takes|NULL"):
                assert c.batch_ext_add_embd(entries.handle, 0, embd) == -2
        entries.fill([vector])
        with refused("either tokens or embeddings"):
            assert entries.add(1) == -2

        entries.fill([7, 8])
        for call, result, message in [
            (lambda: entries.add(-1), -2, "token id -1 is out of range"),
            (lambda: entries.add(running.n_vocab), -2, "out of range"),
            (lambda: entries.add(vector), -2, "either tokens or embeddings"),
            (lambda: entries.add(1, seq=2), -3, "sequence id 2"),
            (lambda: c.batch_ext_add_token(None, 0, 1), -1, "NULL"),
            (lambda: c.batch_ext_add_seq(entries.handle, 0, -1), False, "sequence id -1"),
            (lambda: entries.place(2, 0), False, "no entry 2: it has 2"),
            (lambda: c.batch_ext_set_pos(entries.handle, 0, None), False, "pos is NULL"),
            (lambda: c.batch_ext_set_output_logits(entries.handle, -1, True), False, "no entry -1"),
            (lambda: entries.run(running, 2), -1, "type cannot be 2"),
            (lambda: c.process(running.context, c.PROCESS_TYPE_DECODE, None), -1, "NULL"),
        ]:
            with refused(message):
                assert call() == result
        assert entries.run(running) == 0
        assert running.logits() == fresh_logits(model, [7, 8])


@pytest.mark.parametrize(("placed", "message"), [(0, "entry 1 has no position"), (2, "entry 0 has no position")])
def test_positions_are_for_every_entry_or_none(model, placed, message):
    with batch_session(model) as (running, entries):
        with refused("no tokens"):
            assert entries.run(running) == -1
        entries.fill([1, 2, 3])
        assert entries.place(placed, placed)
        with refused(message):
            assert entries.run(running) == -1
        assert running.length() == 0


def test_it_outlives_its_context_and_is_checked_against_another(model, converted):  # noqa: F811
    first = new_context(model)
    entries = Entries(c.batch_ext_init(first))
    c.free(first)
    entries.fill([1, 2])
    with session(model) as running:
        assert entries.run(running) == 0
        assert running.logits() == fresh_logits(model, [1, 2])
    entries.fill(vectors_for(model, 1))
    with loaded(converted("qwen2")) as narrower, session(narrower) as running, refused("another model"):
        assert entries.run(running) == -1
    c.batch_ext_free(entries.handle)
