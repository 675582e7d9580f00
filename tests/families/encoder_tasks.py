"""Tasks whose outputs are not a plain decoder's logits. Both engines take the same C calls for them."""

import ctypes
import os
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from families.tasks import Decoder, assert_same_bits, some_tokens

POOLING_NONE, POOLING_RANK = 0, 4


class Engine:
    """A context of either library. `call(name, ...)` calls its function llama_name."""

    def __init__(self, call, model, context):
        self.call, self.model, self.context = call, model, context

    def run(self, step, sequences):
        """Encodes or decodes {sequence: tokens} as one batch, with an output for every token."""
        rows = [(token, pos, seq) for seq, tokens in sequences.items() for pos, token in enumerate(tokens)]
        tokens, positions, seqs = np.array(rows, np.int32).T.copy()
        arrays = {
            "token": tokens,
            "pos": positions,
            "n_seq_id": np.ones(len(rows), np.int32),
            "seq_id": np.array([seqs[i:].ctypes.data for i in range(len(rows))], np.uintp),
            "logits": np.ones(len(rows), np.int8),
        }
        batch = self.call("batch_get_one", ctypes.cast(tokens.ctypes.data, ctypes.POINTER(ctypes.c_int32)), len(rows))
        for name, kind, *_ in batch._fields_:
            if name in arrays:
                setattr(batch, name, ctypes.cast(arrays[name].ctypes.data, kind))
        assert self.call(step, self.context, batch) == 0

    def read(self, getter, indices, width):
        addresses = [self.call(getter, self.context, index) for index in indices]
        assert all(addresses)
        return np.stack([np.frombuffer(ctypes.string_at(address, 4 * width), np.float32) for address in addresses])


@contextmanager
def open_engine(call, path, **fields):
    model = call("model_load_from_file", os.fsencode(path), call("model_default_params"))
    assert model
    params = call("context_default_params")
    for name, value in ({"n_ctx": 1024, "n_batch": 512, "n_ubatch": 512, "n_seq_max": 2} | fields).items():
        setattr(params, name, value)
    context = call("init_from_model", model, params)
    try:
        assert context
        yield Engine(call, model, context)
    finally:
        call("free", context)
        call("model_free", model)


def call_ours(name, *arguments):
    from capi.binding import c

    return getattr(c, name)(*arguments)


def call_llama_cpp(name, *arguments):
    import llama_cpp

    return getattr(llama_cpp, f"llama_{name}")(*arguments)


@dataclass(frozen=True)
class Encoder(Decoder):
    """The last hidden state of each token."""

    auto_class: str = "AutoModel"
    length: int = 150

    def forward(self, model, ids):
        return model(input_ids=ids).last_hidden_state[0]

    def compute(self, call, path, neighbour=(), **fields):
        with open_engine(call, path, embeddings=True, pooling_type=POOLING_NONE, **fields) as engine:
            engine.run("decode", {0: neighbour, 1: self.tokens})
            indices = range(len(neighbour), len(neighbour) + self.length)
            return engine.read("get_embeddings_ith", indices, call("model_n_embd", engine.model))

    def llama_cpp(self, path):
        return self.compute(call_llama_cpp, path, n_threads=1, n_threads_batch=1, flash_attn_type=0, kv_unified=True)

    def ours(self, path):
        return self.compute(call_ours, path, n_threads=1, n_threads_batch=1)

    def check_same_bits(self, path, expected):
        assert_same_bits(self.compute(call_ours, path, some_tokens(37, 1), n_threads=3, n_threads_batch=3), expected)


@dataclass(frozen=True)
class Scorer(Encoder):
    """One row: a reranker's scores for several prefixes of the tokens."""

    auto_class: str = "AutoModelForSequenceClassification"

    @property
    def lengths(self):
        return range(self.length, 0, -20)

    def forward(self, model, ids):
        import torch

        return torch.cat([model(input_ids=ids[:, :length]).logits for length in self.lengths], dim=1)

    def compute(self, call, path, neighbour=(), **fields):
        scores = []
        with open_engine(call, path, embeddings=True, pooling_type=POOLING_RANK, **fields) as engine:
            for length in self.lengths:
                if memory := call("get_memory", engine.context):
                    call("memory_clear", memory, True)
                engine.run("decode", {0: neighbour, 1: self.tokens[:length]})
                scores.append(engine.read("get_embeddings_seq", [1], 1))
        return np.hstack(scores)


@dataclass(frozen=True)
class EncoderDecoder(Encoder):
    """The decoder's logits, given the tokens as the source and their reverse as the target."""

    auto_class: str = "AutoModelForSeq2SeqLM"

    def forward(self, model, ids):
        return model(input_ids=ids, decoder_input_ids=ids.flip(1), use_cache=False).logits[0]

    def compute(self, call, path, neighbour=(), **fields):
        with open_engine(call, path, **fields) as engine:
            engine.run("encode", {0: self.tokens, 1: neighbour})
            engine.run("decode", {0: self.tokens[::-1], 1: neighbour})
            n_vocab = call("vocab_n_tokens", call("model_get_vocab", engine.model))
            return engine.read("get_logits_ith", range(self.length), n_vocab)
