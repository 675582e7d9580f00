"""Writes llama.cpp's logits for each window of tokens. It runs under the peer interpreter.

run_llama_cpp.py MODEL.gguf TOKENS.npy OUT.npy
"""

import os
import sys

import numpy as np
from llama_cpp import Llama


def main(path, tokens_file, out_file):
    windows = np.load(tokens_file)
    threads = {"n_threads": os.cpu_count(), "n_threads_batch": os.cpu_count()}
    model = Llama(path, n_ctx=windows.shape[1], logits_all=True, flash_attn=True, **threads)
    logits = np.lib.format.open_memmap(out_file, "w+", np.float32, (*windows.shape, model.n_vocab()))
    for window, out in zip(windows, logits, strict=True):
        model.reset()
        model.eval(window.tolist())
        out[:] = model.scores[: len(window)]
    logits.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
