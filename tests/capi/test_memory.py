"""Whatever the memory calls have done, a sequence gives the bits of decoding its tokens afresh."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capi.binding import c, fails, refused
from capi.session import fresh_logits, session, some_tokens

N_SEQ = 3
sequences = st.integers(0, N_SEQ - 1)
lengths = st.integers(0, 140) | st.sampled_from([15, 16, 17, 31, 32, 33, 63, 64, 65, 128])  # around any page size
steps = st.tuples(
    st.sampled_from(["extend", "extend", "share", "remove", "remove_all", "copy", "copy", "keep", "clear"]),
    sequences,
    sequences,
    lengths,
)


def take_step(running, held, action, seq, other, length, tokens):
    """Does it to the context, and to `held`, the list of each sequence's tokens."""
    memory = running.memory
    match action:
        case "extend":
            running.extend(tokens, seq)
            held[seq] = held[seq] + tokens
        case "share" if seq != other:
            c.memory_seq_cp(memory, seq, other, -1, -1)
            running.extend(tokens, seq, other)
            held[seq] = held[other] = held[seq] + tokens
        case "remove":
            assert c.memory_seq_rm(memory, seq, length, -1)
            held[seq] = held[seq][:length]
        case "remove_all":
            assert c.memory_seq_rm(memory, -1, length, -1)
            held[:] = [each[:length] for each in held]
        case "copy" if seq != other:
            c.memory_seq_rm(memory, other, -1, -1)
            c.memory_seq_cp(memory, seq, other, 0, length)
            held[other] = held[seq][:length]
        case "keep":
            c.memory_seq_keep(memory, seq)
            held[:] = [each if i == seq else [] for i, each in enumerate(held)]
        case "clear":
            c.memory_clear(memory, bool(length % 2))
            held[:] = [[]] * N_SEQ


@settings(max_examples=40)
@given(st.lists(steps, min_size=2, max_size=8))
def test_any_history_gives_the_bits_of_fresh_decoding(model, history):
    with session(model, n_ctx=4096, n_seq_max=N_SEQ) as running:
        held = [some_tokens(70, seed=99), [], []]
        running.extend(held[0])
        for index, (action, seq, other, length) in enumerate(history):
            take_step(running, held, action, seq, other, length, some_tokens(max(length, 1), seed=index))
            assert [running.length(i) for i in range(N_SEQ)] == [len(tokens) for tokens in held]
            assert [c.memory_seq_pos_min(running.memory, i) for i in range(N_SEQ)] == [0 if t else -1 for t in held]

        # Twice, so that a sequence that wrote into a page it shares would show.
        for _ in range(2):
            assert running.decode(range(N_SEQ), seqs=[[i] for i in range(N_SEQ)], logits=[1] * N_SEQ) == 0
            held = [[*tokens, i] for i, tokens in enumerate(held)]
        assert [running.logits(i) for i in range(N_SEQ)] == [fresh_logits(model, tokens) for tokens in held]


@pytest.mark.parametrize("n_ubatch", [4, 512])
def test_sequences_part_within_the_batch_that_they_share(model, n_ubatch):
    prefix = some_tokens(37)
    with session(model, n_seq_max=2, n_ubatch=n_ubatch) as running:
        result = running.decode(
            [*prefix, 1, 2, 3],
            pos=[*range(37), 37, 37, 38],
            seqs=[*[[0, 1]] * 37, [0], [1], [0]],
            logits=[*[0] * 36, 1, 0, 1, 1],
        )
        assert result == 0, c.last_error()
        for index, tail in (36, []), (38, [2]), (39, [1, 3]):
            assert running.logits(index) == fresh_logits(model, prefix + tail)


def test_a_copy_takes_no_room_and_a_removal_gives_it_back(model):
    with session(model, n_ctx=512, n_seq_max=2) as running:
        for _ in range(3):
            running.extend(some_tokens(384), 0)
            c.memory_seq_cp(running.memory, 0, 1, -1, -1)
            running.extend([1], 1)
            assert c.memory_seq_rm(running.memory, -1, -1, -1)


def test_what_cannot_be_done_changes_nothing(model):
    tokens = some_tokens(30)
    with session(model, n_seq_max=2) as running:
        running.extend(tokens)
        with fails(c.STATUS_UNSUPPORTED, "past others"):
            c.memory_seq_add(running.memory, 0, 10, -1, -5)
        with fails(c.STATUS_UNSUPPORTED, "past others"):
            c.memory_seq_add(running.memory, 0, 0, 10, 5)
        for call, *arguments in [
            (c.memory_seq_cp, 0, 2, -1, -1),
            (c.memory_seq_rm, 2, -1, -1),
            (c.memory_seq_keep, 2),
            (c.memory_seq_add, 2, -1, -1, 1),
            (c.memory_seq_add, 0, -1, -1, 2**31 - 5),
            (c.memory_seq_div, 0, -1, -1, 0),
            (c.memory_seq_checkpoint, -1),
            (c.memory_seq_rewind, 2, 0),
        ]:
            with refused():
                call(running.memory, *arguments)
        assert running.length(1) == 0
        assert running.extend([1]) == fresh_logits(model, [*tokens, 1])


def test_a_partial_copy_adds_to_what_is_shared(model):
    tokens = some_tokens(8)
    with session(model, n_seq_max=3) as running:
        running.extend(tokens)
        c.memory_seq_cp(running.memory, 0, 1, 0, 4)
        c.memory_seq_cp(running.memory, 0, 1, 4, 8)
        running.extend([1, 2, 3], 1)
        c.memory_seq_cp(running.memory, 0, 1, 0, 8)
        c.memory_seq_cp(running.memory, 2, 1, 0, 8)
        assert running.extend([4], 1) == fresh_logits(model, [*tokens, 1, 2, 3, 4])


@settings(max_examples=25)
@given(st.lists(st.tuples(sequences, sequences, st.integers(0, 80), st.integers(1, 40)), max_size=6))
def test_the_context_holds_exactly_n_ctx_distinct_tokens(model, history):
    with session(model, n_ctx=300, n_seq_max=N_SEQ) as running:
        held = [[] for _ in range(N_SEQ)]
        for source, target, kept, added in history:
            c.memory_seq_cp(running.memory, source, target, -1, -1)
            c.memory_seq_rm(running.memory, target, kept, -1)
            running.extend(some_tokens(added), target)
            held[target] = held[source][:kept] + [object() for _ in range(added)]
        room = 300 - len(set().union(*held))
        assert running.decode(some_tokens(room + 1)) == 1
        assert running.decode(some_tokens(room)) == 0
