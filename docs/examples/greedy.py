"""Prints the likeliest continuation of a prompt, with nothing but ctypes and the shared library.

python greedy.py path/to/libllama-engine.so.1 model.gguf "Once upon a time"
"""

import os
import sys
from contextlib import ExitStack
from ctypes import CDLL, Structure, c_bool, c_char, c_char_p, c_int32, c_uint64, c_void_p

MAX_TOKENS = 32
INT32_MIN = -(2**31)


class Params(Structure):
    """Parameter structs never change their size, so one whose fields are not needed can be passed along unread."""

    _fields_ = [("words", c_uint64 * 32)]


class Batch(Structure):
    _fields_ = [("n_tokens", c_int32), ("arrays", c_void_p * 6)]


# Each call's result, and then its arguments.
SIGNATURES = {
    "llama_last_error": [c_char_p],
    "llama_model_default_params": [Params],
    "llama_model_load_from_file": [c_void_p, c_char_p, Params],
    "llama_model_free": [None, c_void_p],
    "llama_model_get_vocab": [c_void_p, c_void_p],
    "llama_context_default_params": [Params],
    "llama_init_from_model": [c_void_p, c_void_p, Params],
    "llama_free": [None, c_void_p],
    "llama_sampler_init_greedy": [c_void_p],
    "llama_sampler_sample": [c_int32, c_void_p, c_void_p, c_int32],
    "llama_sampler_free": [None, c_void_p],
    "llama_batch_get_one": [Batch, c_void_p, c_int32],
    "llama_decode": [c_int32, c_void_p, Batch],
    "llama_vocab_is_eog": [c_bool, c_void_p, c_int32],
    "llama_tokenize": [c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool],
    "llama_detokenize": [c_int32, c_void_p, c_void_p, c_int32, c_void_p, c_int32, c_bool, c_bool],
}


def open_library(path):
    c = CDLL(path)
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(c, name)
        function.restype, function.argtypes = result, arguments
    return c


def complete(c, path, prompt):
    def check(ok):
        if not ok:
            raise RuntimeError(c.llama_last_error().decode(errors="replace"))

    def owned(handle, free):
        check(handle)
        handles.callback(free, handle)
        return handle

    def filled_by(item, fill):
        """Runs a call that fills a buffer: once to learn the size, and once to fill it."""
        minus_size = fill(None, 0)
        check(minus_size != INT32_MIN)
        buffer = (item * -minus_size)()
        check(fill(buffer, len(buffer)) >= 0)
        return buffer

    with ExitStack() as handles:
        model = owned(c.llama_model_load_from_file(path, c.llama_model_default_params()), c.llama_model_free)
        ctx = owned(c.llama_init_from_model(model, c.llama_context_default_params()), c.llama_free)
        sampler = owned(c.llama_sampler_init_greedy(), c.llama_sampler_free)
        vocab = c.llama_model_get_vocab(model)

        batch = filled_by(c_int32, lambda *buffer: c.llama_tokenize(vocab, prompt, len(prompt), *buffer, True, True))
        output = []
        while len(output) < MAX_TOKENS:
            check(c.llama_decode(ctx, c.llama_batch_get_one(batch, len(batch))) == 0)
            token = c.llama_sampler_sample(sampler, ctx, -1)
            check(token >= 0)
            if c.llama_vocab_is_eog(vocab, token):
                break
            output.append(token)
            batch = (c_int32 * 1)(token)
        ids = (c_int32 * len(output))(*output)
        text = filled_by(c_char, lambda *buffer: c.llama_detokenize(vocab, ids, len(ids), *buffer, False, False))
        return text.raw.decode(errors="replace")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        print("usage: greedy.py LIBRARY MODEL.gguf PROMPT", file=sys.stderr)
        sys.exit(2)
    try:
        print(complete(open_library(sys.argv[1]), *map(os.fsencode, sys.argv[2:])))
    except (OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
