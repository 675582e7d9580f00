"""Each way to fail has its status, and leaves the context giving the same logits."""

import ctypes
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from capi.binding import c, fails, refused, types
from capi.session import fresh_logits, load_model, new_context, session, some_tokens
from support.tiny_models import write_tiny_model

PROMPT = some_tokens(20)


def address_of(callback):
    return ctypes.cast(callback, ctypes.c_void_p)


@pytest.fixture
def running(model):
    """A context that holds PROMPT. After the test it must still hold that, and continue it as a new one would."""
    with session(model, n_ctx=256, n_ubatch=16, n_seq_max=2) as current:
        current.extend(PROMPT)
        yield current
        assert (current.length(0), current.length(1)) == (len(PROMPT), 0)
        assert current.extend([7, 8]) == fresh_logits(model, [*PROMPT, 7, 8])


def test_a_missing_file(tmp_path):
    with fails(c.STATUS_NOT_FOUND, "absent.gguf"):
        assert load_model(tmp_path / "absent.gguf") is None


@pytest.mark.parametrize("length", [0, 3, 23, 1000, 100_000, -100])
def test_a_cut_file(model_path, tmp_path, length):
    (tmp_path / "cut.gguf").write_bytes(model_path.read_bytes()[:length])
    with fails(c.STATUS_BAD_FORMAT):
        assert load_model(tmp_path / "cut.gguf") is None


@pytest.mark.parametrize("offset", [0, 8, 16, 24], ids=["magic", "tensor count", "key count", "key length"])
def test_a_corrupt_file(model_path, tmp_path, offset):
    contents = bytearray(model_path.read_bytes())
    contents[offset : offset + 8] = b"\x7f" * 8
    (tmp_path / "corrupt.gguf").write_bytes(contents)
    with fails(c.STATUS_BAD_FORMAT):
        assert load_model(tmp_path / "corrupt.gguf") is None


def test_a_missing_tensor(tmp_path):
    path = write_tiny_model(tmp_path / "model.gguf", edit=lambda tensors: tensors.pop("blk.1.attn_k.weight"))
    with fails(c.STATUS_BAD_FORMAT, "blk.1.attn_k.weight"):
        assert load_model(path) is None


def test_an_unsupported_architecture(tmp_path):
    with fails(c.STATUS_UNSUPPORTED, "alpaca"):
        assert load_model(write_tiny_model(tmp_path / "model.gguf", arch="alpaca")) is None


def test_an_absent_device(model_path):
    with fails(c.STATUS_BACKEND, "abacus"):
        assert load_model(model_path, device=b"abacus") is None


def test_a_cancelled_load(model_path):
    cancel = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_float, ctypes.c_void_p)(lambda *_: False)
    with fails(c.STATUS_ABORTED):
        assert load_model(model_path, progress_callback=address_of(cancel)) is None


def test_an_unsupported_cache_type(model):
    with fails(c.STATUS_UNSUPPORTED, "Q4_K"):
        assert new_context(model, type_k=c.TYPE_Q4_K) is None


@pytest.mark.parametrize("token", [-1, 261, 2**31 - 1])
def test_a_token_out_of_range_in_a_late_micro_batch(running, token):
    with refused(str(token)):
        assert running.decode([*some_tokens(40), token]) == -1


@pytest.mark.parametrize(
    "batch",
    [
        {"tokens": []},
        {"tokens": [1], "pos": [-1]},
        {"tokens": [1], "pos": [19]},
        {"tokens": [1], "pos": [21]},
        {"tokens": [1, 2], "pos": [20, 22]},
        {"tokens": [1, 2], "pos": [21, 20]},
        {"tokens": [1, 2], "seqs": [[1], [2]]},
        {"tokens": [1], "seqs": [[-1]]},
        {"tokens": [1], "seqs": [[]]},
        {"tokens": [1], "seqs": [[0, 1]]},
    ],
    ids=str,
)
def test_an_invalid_batch(running, batch):
    with refused():
        assert running.decode(**batch) == -1


@pytest.mark.parametrize("n_tokens", [-1, 1])
def test_a_batch_with_no_arrays(running, n_tokens):
    with refused():
        assert c.decode(running.context, types["llama_batch"](n_tokens=n_tokens)) == -1


def test_a_full_context(running):
    room = c.n_ctx(running.context) - len(PROMPT)
    with fails(c.STATUS_CONTEXT_FULL, str(c.n_ctx(running.context))):
        assert running.decode(some_tokens(room + 1)) == 1
    running.extend(some_tokens(room))
    with fails(c.STATUS_CONTEXT_FULL):
        assert running.decode([1]) == 1
    assert c.memory_seq_rm(running.memory, 0, len(PROMPT), -1)


@pytest.mark.parametrize("index", [0, 20, -2])
def test_logits_that_were_not_asked_for(running, index):
    sampler = c.sampler_init_greedy()
    with refused():
        assert c.get_logits_ith(running.context, index) is None
    cause = c.last_error()
    with refused():
        assert c.sampler_sample(sampler, running.context, index) == -1
    assert c.last_error() == cause
    assert c.sampler_sample(sampler, running.context, -1) == np.frombuffer(running.logits(), np.float32).argmax()
    c.sampler_free(sampler)


@pytest.mark.parametrize("polls", [0, 2])
def test_an_abort_keeps_whole_micro_batches(model, running, polls):
    counter = itertools.count()
    stop = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(lambda _: next(counter) >= polls)
    tokens = PROMPT + some_tokens(100, seed=1)
    c.set_abort_callback(running.context, address_of(stop), None)
    with fails(c.STATUS_ABORTED):
        assert running.decode(tokens[len(PROMPT) :]) == 2
    c.set_abort_callback(running.context, None, None)

    assert running.length() - len(PROMPT) in range(0, 16 * polls + 1, 16)
    assert running.extend(tokens[running.length() :]) == fresh_logits(model, tokens)
    assert c.memory_seq_rm(running.memory, 0, len(PROMPT), -1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS and /proc")
def test_failed_allocations(build, model_path):
    program = build(Path(__file__).with_name("out_of_memory.c"), "c99")
    result = subprocess.run([program, model_path], capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    assert {"load", "decode"} <= set(result.stdout.split())


def test_errors_belong_to_their_thread():
    with refused("the sampler is NULL"), ThreadPoolExecutor(1) as other_thread:
        c.sampler_reset(None)
        assert other_thread.submit(c.last_status).result() == c.STATUS_OK
        other_thread.submit(c.n_ctx, None).result()
