"""Removing, copying and shifting ranges.

In a model of one layer, keys and values depend on their own token alone, so an edited cache must match a fresh one.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama
from capi.binding import c, fails, refused, succeeds, types
from capi.session import fresh_logits, session, some_tokens
from families.case import all_cases
from families.tasks import Decoder
from memory.kinds import KINDS, assert_same_bits, error_of

TOKENS = some_tokens(300)
bounds = st.integers(0, 300) | st.sampled_from([0, 64, 128, 256, 300])


def floats(logits):
    return np.frombuffer(logits, np.float32)


@pytest.mark.parametrize("kind", ["one layer", "one windowed layer"])
@settings(max_examples=20)
@given(first=bounds, second=bounds)
def test_a_removed_range_is_as_if_it_had_never_been(model_of, kind, first, second):
    start, stop = sorted([first, second])
    context = llama.Context(model_of(kind), n_threads=1, n_seq_max=2, swa_full=True)
    context.decode(TOKENS)
    context.copy_sequence(0, 1)
    context.remove(start, stop)
    assert context.tokens() == TOKENS[:start] + TOKENS[stop:]
    assert error_of(context.decode([7]), llama.Context(model_of(kind)).decode(context.tokens())) < 2e-3
    assert_same_bits(context.decode([7], seq=1), llama.Context(model_of(kind)).decode([*TOKENS, 7]))


@pytest.mark.parametrize(
    ("start", "stop", "first_seen"), [(4, 100, 100), (4, 290, 236 - 44), (270, 290, 0), (0, 299, 299)]
)
def test_a_window_sees_what_it_still_holds_after_a_removal(model_of, start, stop, first_seen):
    context = llama.Context(model_of("one windowed layer"), n_ubatch=16)
    context.decode(TOKENS)
    context.remove(start, stop)
    seen = [token for i, token in enumerate(TOKENS) if i >= first_seen and not start <= i < stop]
    added = some_tokens(150, seed=1)
    expected = llama.Context(model_of("one windowed layer")).decode(seen + added, all_logits=True)[len(seen) :]
    assert error_of(context.decode(added, all_logits=True), expected) < 2e-3


@pytest.mark.parametrize(("start", "stop", "length"), [(100, 290, 100), (140, 299, 135)])
def test_a_removal_leaves_no_trace_once_the_sequence_steps_back_before_it(model_of, start, stop, length):
    context = llama.Context(model_of("window"), n_ubatch=16)
    context.decode(TOKENS)
    context.remove(start, stop)
    context.truncate(length)
    assert_same_bits(context.decode([7]), llama.Context(model_of("window")).decode([*TOKENS[:length], 7]))


@pytest.mark.parametrize(("type_k", "tolerance"), [("f16", 2e-3), ("q8_0", 0.02), ("q4_0", 0.2)])
def test_keys_of_each_type_turn_with_scaled_frequencies(model_of, type_k, tolerance):
    options = {"type_k": type_k, "rope_scaling": "yarn", "rope_freq_scale": 0.25, "yarn_orig_ctx": 128}
    context, fresh = (llama.Context(model_of("one layer"), **options) for _ in range(2))
    context.decode(TOKENS)
    context.remove(3, 170)
    assert error_of(context.decode([7]), fresh.decode(context.tokens())) < tolerance


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_context_goes_on_after_a_shift(c_model_of, kind):
    with session(c_model_of(kind), n_ctx=300) as running:
        assert c.memory_can_shift(running.memory)
        running.extend(TOKENS)
        for _ in range(3):
            assert running.decode([1]) == 1
            with succeeds():
                assert c.memory_seq_rm(running.memory, 0, 4, 154)
                c.memory_seq_add(running.memory, 0, 154, 300, -150)
            assert running.length() == 150
            assert np.isfinite(floats(running.extend(TOKENS[:150]))).all()


@pytest.mark.parametrize("name", [name for name, case in all_cases().items() if type(case.task) is Decoder])
def test_every_family_that_can_shift_cares_only_for_distances(c_model_of, name):
    model = c_model_of(name)
    with session(model, n_ctx=128) as running:
        if not c.memory_can_shift(running.memory):
            running.extend(TOKENS[:2])
            with fails(c.STATUS_UNSUPPORTED, "cannot be shifted"):
                c.memory_seq_add(running.memory, 0, -1, -1, 5)
            return
        assert running.decode(TOKENS[:12], pos=range(3, 15)) == 0
        c.memory_seq_add(running.memory, 0, -1, -1, -3)
        assert error_of(floats(running.extend([7])), floats(fresh_logits(model, [*TOKENS[:12], 7], n_ctx=128))) < 0.02


def test_tokens_keep_their_positions_across_a_gap(c_model_of):
    """Three ways to the same cache: by removal, by copying two ranges, and by moving tokens apart."""
    with session(c_model_of("one layer"), n_seq_max=3) as running, succeeds():
        running.extend(TOKENS, 0)
        c.memory_seq_cp(running.memory, 0, 1, 0, 10)
        c.memory_seq_cp(running.memory, 0, 1, 200, -1)
        c.memory_seq_rm(running.memory, 0, 10, 200)
        running.extend(TOKENS[:10] + TOKENS[200:], 2)
        c.memory_seq_add(running.memory, 2, 10, -1, 190)
        assert [running.length(seq) for seq in range(3)] == [300] * 3
        removed, copied, moved = (running.extend([7], seq) for seq in range(3))
    assert removed == copied
    assert error_of(floats(moved), floats(removed)) < 2e-3
    assert (
        error_of(floats(moved), floats(fresh_logits(c_model_of("one layer"), [*TOKENS[:10], *TOKENS[200:], 7]))) > 0.02
    )


def test_tokens_that_fall_below_zero_are_removed(c_model_of):
    with session(c_model_of("one layer")) as running:
        running.extend(TOKENS)
        c.memory_seq_add(running.memory, 0, -1, -1, -70)
        assert (c.memory_seq_pos_min(running.memory, 0), running.length()) == (0, 230)
        expected = fresh_logits(c_model_of("one layer"), [*TOKENS[70:], 7])
        assert error_of(floats(running.extend([7])), floats(expected)) < 2e-3


def test_division_gives_neighbours_one_position(c_model_of):
    with session(c_model_of("one layer")) as running:
        running.extend(np.repeat(TOKENS[:40], 2))
        c.memory_seq_div(running.memory, 0, -1, -1, 2)
        assert running.length() == 40
        divided = floats(running.extend([7]))
        c.memory_clear(running.memory, False)
        for position, token in enumerate(np.repeat(TOKENS[:40], 2)):
            running.extend([token])
            c.memory_seq_add(running.memory, 0, position // 2 + 1, -1, -1)
        assert error_of(divided, floats(running.extend([7]))) < 2e-3


def test_a_model_that_cannot_shift_computes_the_rest_again(model_of):
    context = llama.Context(model_of("gpt2"))
    context.decode(TOKENS[:40])
    context.remove(3, 20)
    assert_same_bits(context.decode([7]), llama.Context(model_of("gpt2")).decode([*TOKENS[:3], *TOKENS[20:40], 7]))


def test_python_names_a_wrong_range(model_of):
    context = llama.Context(model_of("full"))
    context.decode(TOKENS[:5])
    for start, stop in (3, 2), (-1, 2), (0, 6):
        with pytest.raises(ValueError, match=r"start|stop|which has 5"):
            context.remove(start, stop)
    assert context.tokens() == TOKENS[:5]


def test_vectors_bring_a_position_on_each_axis(c_model_of):
    model = c_model_of("hybrid")
    vectors = np.random.default_rng(0).standard_normal((6, c.model_n_embd(model)), np.float32)

    def logits_after(*axes, next_position=None, n_ubatch=512):
        with session(model, n_ubatch=n_ubatch) as running:
            running.extend([1, 2])
            positions = np.array(axes, np.int32)
            batch = types["llama_batch"](6, embd=vectors.ctypes.data, pos=positions.ctypes.data if axes else None)
            assert c.decode(running.context, batch) == 0, c.last_error()
            with refused("continues at"):
                running.decode([3], pos=[running.length() - 1])
            assert running.decode([3], pos=[next_position]) == 0, c.last_error()
            return running.logits()

    assert logits_after(*[range(2, 8)] * 4, next_position=8) == logits_after(next_position=8)
    time, rows, columns, unused = [2] * 6, [2, 2, 2, 3, 3, 3], [2, 3, 4] * 2, [0] * 6
    image = logits_after(time, rows, columns, unused, next_position=5)
    assert image == logits_after(time, rows, columns, unused, next_position=5, n_ubatch=4)
    assert image != logits_after(time, columns, rows, unused, next_position=5)


def test_rewinding_never_stops_among_the_patches_of_an_image(c_model_of):
    model = c_model_of("hybrid")
    vectors = np.random.default_rng(0).standard_normal((6, c.model_n_embd(model)), np.float32)
    positions = np.array([[2] * 6, [2, 2, 2, 3, 3, 3], [2, 3, 4] * 2, [0] * 6], np.int32)
    image = types["llama_batch"](6, embd=vectors.ctypes.data, pos=positions.ctypes.data)
    with session(model, n_ubatch=4) as running:

        def logits_after_the_image():
            assert c.decode(running.context, image) == running.decode([3], pos=[5]) == 0, c.last_error()
            return running.logits()

        running.extend([1, 2])
        expected = logits_after_the_image()
        assert c.memory_seq_rewind(running.memory, 0, 5) == 2
        assert logits_after_the_image() == expected
