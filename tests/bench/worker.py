"""One engine in a process of its own. It answers each line of JSON on stdin with one on stdout.

It runs under the peer's interpreter too, so it imports only the standard library and the engine it is asked for.
"""

import ctypes
import json
import re
import sys
import time
from pathlib import Path


class Ours:
    def __init__(self, path, n_ctx, threads, repack):
        import llama

        model = llama.Model(path, repack=repack)
        context = llama.Context(model, n_ctx=n_ctx, n_threads=threads)
        self.n_vocab = model.n_vocab
        self.version = f"llama-engine {llama.__version__}"
        self.decode = context.decode
        self.reset = context.reset

    def prepare(self, tokens):
        return tokens


class LlamaCpp:
    """llama.cpp through the raw bindings of llama-cpp-python. Batches are built before the clock starts."""

    def __init__(self, path, n_ctx, threads, repack):
        import llama_cpp

        self.api = api = llama_cpp
        api.llama_backend_init()
        model_params = api.llama_model_default_params()
        model_params.n_gpu_layers = 0
        model_params.use_extra_bufts = repack
        model = api.llama_model_load_from_file(path.encode(), model_params)
        params = api.llama_context_default_params()
        params.n_ctx = params.n_batch = n_ctx
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        self.context = model and api.llama_init_from_model(model, params)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self.n_vocab = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.version = f"llama-cpp-python {api.__version__}"

    def prepare(self, tokens):
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        return self.api.llama_batch_get_one(array, len(tokens)), array  # The batch only borrows the array.

    def decode(self, prepared):
        if status := self.api.llama_decode(self.context, prepared[0]):
            raise RuntimeError(f"llama_decode returned {status}")
        self.api.llama_get_logits_ith(self.context, -1)

    def reset(self):
        self.api.llama_memory_clear(self.api.llama_get_memory(self.context), False)


def seconds_for(engine, history, batches):
    engine.reset()
    if history:
        engine.decode(engine.prepare(history))
    prepared = [engine.prepare(batch) for batch in batches]
    start = time.perf_counter()
    for batch in prepared:
        engine.decode(batch)
    return time.perf_counter() - start


def peak_rss():
    """In bytes, where Linux tells it. getrusage would also count what the parent held before exec."""
    status = Path("/proc/self/status")
    return 1024 * int(re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())[1]) if status.exists() else None


def main():
    setup = json.loads(sys.stdin.readline())
    engine = {"ours": Ours, "llama.cpp": LlamaCpp}[setup.pop("engine")](**setup)
    print(json.dumps({"n_vocab": engine.n_vocab, "version": engine.version}), flush=True)
    for line in sys.stdin:
        print(json.dumps({"seconds": seconds_for(engine, **json.loads(line)), "peak_rss": peak_rss()}), flush=True)


if __name__ == "__main__":
    main()
