"""Models, contexts and batches through the C API."""

import ctypes
import os
from contextlib import contextmanager

import numpy as np

from capi.binding import c, types


def with_fields(params, **fields):
    for name, value in fields.items():
        assert hasattr(params, name)
        setattr(params, name, value)
    return params


def load_model(path, **fields):
    return c.model_load_from_file(os.fsencode(path), with_fields(c.model_default_params(), **fields))


def new_context(model, **fields):
    return c.init_from_model(model, with_fields(c.context_default_params(), **fields))


def some_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=count).tolist()


class Session:
    def __init__(self, context):
        self.context = context
        self.memory = c.get_memory(context)
        self.n_vocab = c.vocab_n_tokens(c.model_get_vocab(c.get_model(context)))

    def decode(self, tokens, pos=None, seqs=None, logits=None):
        """llama_decode's result. `seqs` holds a list of sequences for each token."""
        arrays = {"token": np.array(tokens, np.int32)}
        if pos is not None:
            arrays["pos"] = np.array(pos, np.int32)
        if logits is not None:
            arrays["logits"] = np.array(logits, np.int8)
        if seqs is not None:
            rows = [np.array(row, np.int32) for row in seqs]
            arrays["n_seq_id"] = np.array([len(row) for row in rows], np.int32)
            arrays["seq_id"] = np.array([row.ctypes.data for row in rows], np.uintp)
        addresses = {name: array.ctypes.data for name, array in arrays.items()}
        return c.decode(self.context, types["llama_batch"](n_tokens=len(tokens), **addresses))

    def logits(self, i=-1):
        """As bytes, so that equal means the same bits."""
        address = c.get_logits_ith(self.context, i)
        assert address, c.last_error()
        return ctypes.string_at(address, 4 * self.n_vocab)

    def extend(self, tokens, *seqs):
        """Adds the tokens to every one of `seqs`, or to sequence 0, and returns the last logits."""
        assert self.decode(tokens, seqs=[seqs] * len(tokens) if seqs else None) == 0, c.last_error()
        return self.logits()

    def length(self, seq=0):
        return c.memory_seq_pos_max(self.memory, seq) + 1

    def floats(self, i=-1):
        return np.frombuffer(self.logits(i), np.float32)

    def save(self, seq=None, flags=0):
        """The state of the context, or of a sequence."""
        which = () if seq is None else (seq, flags)
        size = (c.state_seq_get_size_ext if which else c.state_get_size)(self.context, *which)
        state = ctypes.create_string_buffer(size)
        assert (c.state_seq_get_data_ext if which else c.state_get_data)(self.context, state, size, *which) == size > 0
        return state.raw

    def load(self, state, seq=None, flags=0):
        """The bytes read, or 0."""
        if seq is None:
            return c.state_set_data(self.context, state, len(state))
        return c.state_seq_set_data_ext(self.context, state, len(state), seq, flags)


@contextmanager
def session(model, **fields):
    context = new_context(model, **{"n_threads": 2} | fields)
    assert context, c.last_error()
    try:
        yield Session(context)
    finally:
        c.free(context)


def fresh_logits(model, tokens, **fields):
    with session(model, **fields) as fresh:
        return fresh.extend(tokens)
