"""Like worker.py, for embeddings. The setup's n_ctx is the tokens in one batch."""

import ctypes
import json
import sys
import time

import numpy as np

MOST_TEXTS = 64


class Ours:
    def __init__(self, path, n_ctx, threads, repack):
        import llama

        model = llama.Model(path, repack=repack)
        self.n_vocab, self.version = model.n_vocab, f"llama-engine {llama.__version__}"
        self.embed = lambda texts: model.embed(texts, n_threads=threads, n_ubatch=n_ctx)


class LlamaCpp:
    """Through the raw bindings of llama-cpp-python. Batches are filled by numpy, so that Python costs it little."""

    def __init__(self, path, n_ctx, threads, repack):
        import llama_cpp

        self.api = api = llama_cpp
        api.llama_backend_init()
        model_params = api.llama_model_default_params()
        model_params.n_gpu_layers, model_params.use_extra_bufts = 0, repack
        model = api.llama_model_load_from_file(path.encode(), model_params)
        params = api.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self.size = n_ctx
        params.n_threads = params.n_threads_batch = threads
        params.n_seq_max, params.kv_unified, params.embeddings = MOST_TEXTS, True, True
        self.context = model and api.llama_init_from_model(model, params)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self.vocab, self.width = api.llama_model_get_vocab(model), api.llama_model_n_embd(model)
        self.n_vocab, self.version = api.llama_vocab_n_tokens(self.vocab), f"llama-cpp-python {api.__version__}"

        self.batch = api.llama_batch_init(n_ctx, 0, 1)
        self.tokens, self.positions, counts, wanted = (
            np.ctypeslib.as_array(getattr(self.batch, name), [n_ctx]) for name in ("token", "pos", "n_seq_id", "logits")
        )
        counts[:] = wanted[:] = 1
        self.sequences = np.zeros(n_ctx, np.int32)
        for i in range(n_ctx):
            self.batch.seq_id[i] = self.sequences[i:].ctypes.data_as(ctypes.POINTER(ctypes.c_int32))

    def embed(self, texts):
        rows, n_texts, ids = [], 0, (ctypes.c_int32 * self.size)()
        for text in map(str.encode, texts):
            count = self.api.llama_tokenize(self.vocab, text, len(text), ids, self.size, True, False)
            if count < 0:
                raise RuntimeError(f"a sentence of {-count} tokens does not fit in its batch")
            if self.batch.n_tokens + count > self.size or n_texts == MOST_TEXTS:
                rows += self.run(n_texts)
                n_texts = 0
            place = slice(self.batch.n_tokens, self.batch.n_tokens + count)
            self.tokens[place] = np.frombuffer(ids, np.int32, count)
            self.positions[place], self.sequences[place] = np.arange(count), n_texts
            self.batch.n_tokens += count
            n_texts += 1
        vectors = np.stack(rows + self.run(n_texts))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def run(self, n_texts):
        if memory := self.api.llama_get_memory(self.context):
            self.api.llama_memory_clear(memory, False)
        if status := self.api.llama_decode(self.context, self.batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self.batch.n_tokens = 0
        pooled = (self.api.llama_get_embeddings_seq(self.context, seq) for seq in range(n_texts))
        return [np.ctypeslib.as_array(row, [self.width]).copy() for row in pooled]


def main():
    setup = json.loads(sys.stdin.readline())
    engine = {"ours": Ours, "llama.cpp": LlamaCpp}[setup.pop("engine")](**setup)
    print(json.dumps({"n_vocab": engine.n_vocab, "version": engine.version}), flush=True)
    for line in sys.stdin:
        texts, start = json.loads(line)["texts"], time.perf_counter()
        vectors = engine.embed(texts)
        print(json.dumps({"seconds": time.perf_counter() - start, "sample": vectors[::50].tolist()}), flush=True)


if __name__ == "__main__":
    main()
