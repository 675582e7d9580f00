import contextlib
import logging
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llama

IDS = list(b"Once upon a time")


@pytest.fixture
def context(tiny):
    with llama.Context(tiny, n_ctx=64, n_threads=1, n_seq_max=3) as context:
        yield context


def alone(model, ids, all_logits=False):
    return llama.Context(model, n_threads=1).decode(ids, all_logits)


@contextlib.contextmanager
def alarm(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_defaults_and_options(tiny):
    assert llama.Context(tiny).n_ctx == tiny.n_ctx_train
    context = llama.Context(tiny, 100, 2, n_ubatch=7, n_seq_max=3)
    assert (context.n_ctx, context.n_threads, context.n_ubatch, context.n_seq_max) == (100, 2, 7, 3)


@pytest.mark.parametrize("name", ["n_ctx", "n_threads", "n_ubatch", "n_seq_max"])
@pytest.mark.parametrize(
    ("value", "error"), [(0, ValueError), (2**32 + 1, ValueError), (1.0, TypeError), (True, TypeError)]
)
def test_wrong_options(tiny, name, value, error):
    with pytest.raises(error, match=name):
        llama.Context(tiny, **{name: value})


def test_logits_are_the_callers_to_keep(tiny, context):
    rows = alone(tiny, IDS, all_logits=True)
    assert (rows.shape, rows.dtype) == ((len(IDS), tiny.n_vocab), np.float32)
    steps = [context.decode([token]) for token in IDS]
    context.close()
    assert np.array_equal(steps, rows)


@pytest.mark.parametrize(
    "ids", [tuple(IDS), np.array(IDS), np.array(IDS, np.uint8), np.repeat(IDS, 2).astype(">i4")[::2]]
)
def test_ids_of_any_integer_type(tiny, context, ids):
    assert np.array_equal(context.decode(ids), alone(tiny, IDS))


@pytest.mark.parametrize(
    ("ids", "error"),
    [
        ([], ValueError),
        ([1, -1], ValueError),
        ([1, 261], ValueError),
        (np.array([2**32 + 1]), ValueError),
        ([1] * 49, llama.ContextFullError),
        ([1] * 1000, llama.ContextFullError),
        ([1.0], TypeError),
        ([True], TypeError),
        (np.ones(2), TypeError),
        (np.ones((2, 2), int), TypeError),
        ("text", TypeError),
        (b"text", TypeError),
        (1, TypeError),
    ],
)
def test_a_failed_decode_adds_nothing(tiny, context, ids, error):
    context.decode(IDS)
    with pytest.raises(error):
        context.decode(ids)
    with pytest.raises(error):
        context.decode_batch({1: [1], 0: ids})
    assert (context.tokens(0), context.tokens(1)) == (IDS, [])
    assert np.array_equal(context.decode([5]), alone(tiny, [*IDS, 5]))


@pytest.mark.parametrize("all_logits", [False, True])
def test_a_batch_of_sequences(tiny, context, all_logits):
    batch = {2: IDS, 0: [7], 1: IDS[3:]}
    logits = context.decode_batch(batch, all_logits)
    assert list(logits) == [2, 0, 1]
    for seq, ids in batch.items():
        assert np.array_equal(logits[seq], alone(tiny, ids, all_logits))


def test_wrong_sequences(context):
    for call in [lambda: context.decode([1], seq=3), lambda: context.tokens(-1), lambda: context.copy_sequence(0, 3)]:
        with pytest.raises(ValueError, match="seq must be from 0 to 2"):
            call()
    with pytest.raises(ValueError, match="which has 0"):
        context.truncate(1)


SEQS = st.integers(0, 2)
EDITS = st.tuples(st.sampled_from(["decode", "decode", "truncate", "copy", "reset"]), SEQS, SEQS, st.integers(1, 40))


@settings(max_examples=20)
@given(st.lists(EDITS, max_size=12))
def test_edits_leave_what_lists_would(tiny, edits):
    context, lists = llama.Context(tiny, n_threads=1, n_seq_max=3), [[], [], []]
    for edit, seq, other, count in edits:
        if edit == "decode":
            context.decode(range(count, 2 * count), seq=seq)
            lists[seq] += range(count, 2 * count)
        elif edit == "truncate":
            del lists[seq][count:]
            context.truncate(len(lists[seq]), seq)
        elif edit == "copy":
            context.copy_sequence(other, seq)
            lists[seq] = list(lists[other])
        else:
            context.reset()
            lists = [[], [], []]
    for seq, ids in enumerate(lists):
        assert context.tokens(seq) == ids
        assert np.array_equal(context.decode([9], seq=seq), alone(tiny, [*ids, 9]))


def test_ctrl_c_stops_a_prefill_and_undoes_it(slow_path):
    model = llama.Model(slow_path)
    context = llama.Context(model, n_threads=1, n_ubatch=32)
    context.decode(IDS)
    start = time.monotonic()
    with alarm(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        context.decode([1] * 30_000)
    assert time.monotonic() - start < 3
    assert context.tokens() == IDS
    assert np.array_equal(context.decode([5]), alone(model, [*IDS, 5]))


def test_a_signal_handler_cannot_reenter_but_may_close(slow_path):
    context = llama.Context(llama.Model(slow_path), n_threads=1)

    def handler(*_):
        try:
            context.reset()
        finally:
            context.close()

    with alarm(handler), pytest.raises(RuntimeError, match="is decoding"):
        context.decode([1] * 30_000)
    assert context.closed


def test_ctrl_c_stops_a_load(slow_path, caplog):
    class Interrupt(logging.Handler):
        def emit(self, record):
            raise KeyboardInterrupt

    logger, handler = logging.getLogger("llama"), Interrupt()
    logger.addHandler(handler)
    try:
        with caplog.at_level(logging.DEBUG, "llama"), pytest.raises(KeyboardInterrupt):
            llama.Model(slow_path)
    finally:
        logger.removeHandler(handler)


def test_threads_take_turns(tiny, context):
    def work(seq):
        return [context.decode([token], seq=seq) for token in IDS[seq:]][-1]

    with ThreadPoolExecutor(3) as pool:
        for seq, logits in enumerate(pool.map(work, range(3))):
            assert np.array_equal(logits, alone(tiny, IDS[seq:]))


def test_closing_under_another_thread(tiny_path):
    model = llama.Model(tiny_path)
    context, started = llama.Context(model, n_threads=1), threading.Event()

    def work():
        while True:
            context.decode([1] * 200)
            started.set()
            context.reset()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        started.wait(30)
        model.close()
        context.close()
        with pytest.raises(llama.ClosedError, match="the context is closed"):
            future.result()


EXIT_DURING_A_PREFILL = """
import os, sys, threading, time, llama

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

context = llama.Context(llama.Model(sys.argv[1]), n_threads=1, n_ubatch=1)
context.decode([1])
threading.Thread(target=context.decode, args=([1] * 30_000,), daemon=True).start()
time.sleep(0.1)
os.slow_to_go = SlowToGo()  # Keeps the interpreter half gone for a while.
"""


def test_the_interpreter_may_exit_while_another_thread_decodes(slow_path):
    done = subprocess.run([sys.executable, "-c", EXIT_DURING_A_PREFILL, slow_path], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
