"""Tiny models that say what a test needs: each token has one successor."""

import itertools

import gguf
import numpy as np

from support.tiny_models import write_tiny_model

N_VOCAB = 261
BOS, START, END = 258, 259, 260
SPACE, SPACE_A = 256, 257  # In SENTENCEPIECE, which has the same ids for bytes and control tokens.

SENTENCEPIECE = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.pre": "default",
    "tokenizer.ggml.tokens": [
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        "▁a",
        "<s>",
        "<|im_start|>",
        "<|im_end|>",
    ],
    "tokenizer.ggml.token_type": [
        int(gguf.TokenType[kind]) for kind in ["BYTE"] * 256 + ["NORMAL"] * 2 + ["CONTROL"] * 3
    ],
    "tokenizer.ggml.scores": [0.0] * N_VOCAB,
    "tokenizer.ggml.unknown_token_id": BOS,
    "tokenizer.ggml.add_space_prefix": True,
    "tokenizer.ggml.add_bos_token": True,
}


def write_scripted_model(path, *chains, **options):
    """In each chain of ids or bytes, a token is followed by the next. Any other token is followed by END."""
    successors = dict(pair for chain in chains for pair in itertools.pairwise(chain))

    def edit(tensors):
        # The layer adds nothing, so the output matrix sees the one-hot embedding of the last token.
        embedding = np.eye(N_VOCAB, 288, dtype=np.float32)
        output = np.zeros_like(embedding)
        for token in range(N_VOCAB):
            output[successors.get(token, END), token] = 4
        tensors["token_embd.weight"] = (embedding, "F32")
        tensors["output.weight"] = (output, "F32")
        tensors["output_norm.weight"] = (np.ones(288, np.float32), "F32")
        for name in ["blk.0.attn_output.weight", "blk.0.ffn_down.weight"]:
            tensors[name][0][:] = 0

    return write_tiny_model(path, n_layer=1, n_embd=288, head_size=64, tied=False, edit=edit, **options)
