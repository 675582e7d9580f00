"""Reads a text, and cuts it into the chunks that are measured, as llama.cpp's tools do."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from llama._arguments import integer
from llama._text import read_text
from llama.model import Model, handle_of

Progress: TypeAlias = Callable[[int, int], object]
"""Takes the number of chunks done so far, and the number there will be."""

MIN_CHUNK_SIZE = 8
_SETTLED_TOKENS = 1024  # What follows in a text changes only the last few tokens before it.
_MOST_NULS = 0.05  # As a share of the characters. Even in Cyrillic, UTF-16 has one for each space.


def read_corpus(path: Path) -> str:
    text = read_text(path)
    if text.count("\0") > _MOST_NULS * len(text):
        raise ValueError(f"'{path}' is full of NUL characters, as UTF-16 without a BOM is: save it as UTF-8")
    return text


def cut_into_chunks(model: Model, text: str, n_ctx: int, n_chunks: int | None) -> NDArray[np.int32]:
    """The text's first whole chunks, [chunks, n_ctx]. If the model wants BOS, that replaces each one's first token."""
    n_ctx = integer("n_ctx", n_ctx, MIN_CHUNK_SIZE)
    wanted = None if n_chunks is None else integer("n_chunks", n_chunks, 1) * n_ctx
    tokens = model.tokenize(text) if wanted is None else _first_tokens(model, text, wanted)
    found = len(tokens) // n_ctx
    if not found:
        raise ValueError(f"the text is too short: it has {len(tokens)} tokens, and one chunk takes {n_ctx}")
    if n_chunks is not None and found < n_chunks:
        logging.getLogger("llama").warning("the text fills only %d of the %d chunks asked for", found, n_chunks)
    chunks = np.array(tokens, np.int32)[: found * n_ctx].reshape(found, n_ctx)
    if handle_of(model).add_bos:
        chunks[:, 0] = tokens[0]
    return chunks


def _first_tokens(model: Model, text: str, count: int) -> list[int]:
    """Spares tokenizing the whole of a large corpus for a few chunks."""
    length = 8 * (count + _SETTLED_TOKENS)
    while len(tokens := model.tokenize(text[:length])) < count + _SETTLED_TOKENS and length < len(text):
        length *= 4
    return tokens[:count]
