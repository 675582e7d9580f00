"""Things that a host may do to the library at an awkward moment."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading

import pytest

from capi.binding import c, fails, refused, types
from capi.session import fresh_logits, load_model, new_context, session, some_tokens


@pytest.mark.parametrize("repack", [True, False])
def test_a_file_cut_after_loading_is_an_error(model_path, tmp_path, repack):
    path = shutil.copy(model_path, tmp_path)
    model = load_model(path, use_extra_bufts=repack)
    with session(model) as running:
        running.extend([1])
        os.truncate(path, 100)
        with fails(c.STATUS_IO, "has changed on disk"):
            assert running.decode([200]) == -3
        assert running.length() == 1
    c.model_free(model)


def test_a_copied_model_needs_its_file_no_more(model, model_path, tmp_path):
    path = shutil.copy(model_path, tmp_path)
    copied = load_model(path, use_mmap=False)
    os.truncate(path, 0)
    assert fresh_logits(copied, [1, 200]) == fresh_logits(model, [1, 200])
    c.model_free(copied)


def test_the_abort_callback_cannot_disturb_its_context(model):
    statuses, lengths = [], []
    with session(model) as running:

        @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
        def meddle(_):
            for call, *arguments in [
                (c.memory_clear, running.memory, True),
                (c.set_n_threads, running.context, 3, 3),
                (c.set_abort_callback, running.context, None, None),
                (running.decode, [1]),
                (c.free, running.context),
            ]:
                c.clear_error()
                call(*arguments)
                statuses.append(c.last_status())
            lengths.append(running.length())
            return False

        running.extend([5])
        c.set_abort_callback(running.context, meddle, None)
        assert running.extend([6, 7]) == fresh_logits(model, [5, 6, 7])
    assert lengths[0] == 1
    assert set(statuses) == {c.STATUS_INVALID_ARGUMENT}


def test_a_second_free_does_not_reach_a_newer_handle(model):
    old = new_context(model)
    c.free(old)
    with session(model) as running:
        with refused("freed"):
            c.free(old)
        running.extend([1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_go_on(model):
    expected, done = fresh_logits(model, [1, 2, 3]), threading.Event()

    def keep_calling():
        while not done.is_set():
            c.model_n_embd(model)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    try:
        with session(model) as running:
            running.extend([1])
            for _ in range(20):
                if (child := os.fork()) == 0:
                    ctypes.CDLL(None).alarm(20)
                    os._exit(0 if running.decode([2, 3]) == 0 and running.logits() == expected else 1)
                assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        caller.join()


def test_fields_from_a_newer_header_are_refused(model, model_path):
    for params, call in [
        (c.model_default_params(), lambda params: c.model_load_from_file(bytes(model_path), params)),
        (c.context_default_params(), lambda params: c.init_from_model(model, params)),
        (c.sampler_chain_default_params(), c.sampler_chain_init),
    ]:
        params.reserved[-1] = 1
        with fails(c.STATUS_UNSUPPORTED, "reserved"):
            assert not call(params)


def test_sizes_mean_what_they_do_in_llama_cpp(model):
    with session(model, n_ctx=1024, n_seq_max=4, n_batch=1 << 20, n_ubatch=1 << 20) as running:
        sizes = [call(running.context) for call in (c.n_ctx_seq, c.n_batch, c.n_ubatch)]
        assert sizes == [256, 1024, 1024]
    with session(model, n_ctx=1024, kv_unified=True) as running:
        assert (c.n_ctx_seq(running.context), c.n_seq_max(running.context)) == (1024, 1)
        assert running.extend(some_tokens(3), 255) == fresh_logits(model, some_tokens(3))


def test_draws_differ_even_when_nothing_is_accepted():
    sampler, chosen = c.sampler_init_dist(1), set()
    for _ in range(12):
        data = (types["llama_token_data"] * 50)(*[(i, 0, 0) for i in range(50)])
        array = types["llama_token_data_array"](ctypes.addressof(data), 50, -1, False)
        c.sampler_apply(sampler, ctypes.addressof(array))
        chosen.add(data[array.selected].id)
    c.sampler_free(sampler)
    assert len(chosen) > 6


def test_a_warning_on_stderr_names_the_library(library):
    program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).llama_synchronize(None)"
    stderr = subprocess.run([sys.executable, "-c", program, library], capture_output=True, text=True, check=True).stderr
    assert stderr == "llama: the context is NULL\n"
