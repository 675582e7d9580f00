"""Runs many whole texts through a model, for their embeddings or a reranker's scores."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from llama._arguments import flag, integer
from llama._native.embedding import EmbeddingHandle
from llama._native.model import ModelHandle
from llama.embedding_inputs import Inputs
from llama.errors import DeviceMemoryError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

POOLINGS = ("mean", "cls", "last")
MICRO_BATCH = 512
MAX_TOKENS = 1 << 30  # of any context
# Each text takes at least a page of the KV cache. An encoder's holds one layer, and a decoder's all of them.
TEXTS_FOR_ENCODER, TEXTS_FOR_DECODER = 128, 32
_RERANKER = "a reranker, which scores texts against a query (rerank(), or --query)"


@dataclass(frozen=True)
class Settings:
    pooling: str | None
    n_ctx: int  # for one text
    n_threads: int
    n_ubatch: int

    @classmethod
    def checked(
        cls, model: ModelHandle, pooling: str | None, n_ctx: int | None, n_threads: int | None, n_ubatch: int | None
    ) -> Self:
        return cls(
            pooling,
            min(model.n_ctx_train, MAX_TOKENS) if n_ctx is None else integer("n_ctx", n_ctx, 1, MAX_TOKENS),
            0 if n_threads is None else integer("n_threads", n_threads, 1),
            MICRO_BATCH if n_ubatch is None else min(integer("n_ubatch", n_ubatch, 1), MAX_TOKENS),
        )


class Embedder:
    """Each call has a context to itself, and leaves it for the next one."""

    def __init__(self, model: ModelHandle) -> None:
        self.model = model
        self._idle: dict[Settings, EmbeddingHandle] = {}

    def embed(self, texts: Iterable[str], settings: Settings, normalize: bool, truncate: bool) -> NDArray[np.float32]:
        if settings.pooling is not None and settings.pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {', '.join(map(repr, POOLINGS))}, not {settings.pooling!r}")
        normalize, truncate = flag("normalize", normalize), flag("truncate", truncate)
        with self._context(settings) as context:
            if context.pooling not in POOLINGS:
                kind = _RERANKER if context.pooling == "rank" else "not an embedder, as it names no pooling"
                raise ValueError(
                    f"this model is {kind}: to embed with it all the same, choose mean, cls or last pooling"
                )
            vectors = self._run(context, self._inputs(context, settings, truncate).of_texts(texts), settings)
        return to_unit_length(vectors) if normalize else vectors

    def rerank(self, query: str, documents: Iterable[str], settings: Settings, truncate: bool) -> NDArray[np.float32]:
        truncate = flag("truncate", truncate)
        with self._context(settings) as context:
            scores = self._run(context, self._inputs(context, settings, truncate).of_pairs(query, documents), settings)
        return scores[:, 0].copy() if context.width == 1 or self.model.labels == ["yes", "no"] else scores

    def _inputs(self, context: EmbeddingHandle, settings: Settings, truncate: bool) -> Inputs:
        limit = min(settings.n_ctx, self.model.n_ctx_train) if context.has_position_table else settings.n_ctx
        return Inputs(self.model, limit, truncate)

    @property
    def _most_texts(self) -> int:
        return TEXTS_FOR_ENCODER if self.model.has_encoder else TEXTS_FOR_DECODER

    @contextmanager
    def _context(self, settings: Settings) -> Iterator[EmbeddingHandle]:
        context = self._idle.pop(settings, None) or EmbeddingHandle(
            self.model,
            pooling=settings.pooling,
            n_ctx=max(settings.n_ctx, settings.n_ubatch),
            n_threads=settings.n_threads,
            n_ubatch=settings.n_ubatch,
            n_seq_max=self._most_texts,
        )
        yield context
        self._idle = {settings: context}

    def _run(self, context: EmbeddingHandle, inputs: list[array[int]], settings: Settings) -> NDArray[np.float32]:
        import numpy as np

        results = np.empty((len(inputs), context.width), np.float32)
        n_at_once = self._most_texts
        for indices in batches([len(ids) for ids in inputs], settings.n_ubatch, n_at_once):
            while part := indices[:n_at_once]:
                try:
                    context.run(inputs, part, results)
                    del indices[:n_at_once]
                except DeviceMemoryError:  # A GPU may have kept room for the tokens, but not for a page a text.
                    if len(part) == 1:
                        raise
                    n_at_once = len(part) // 2
        return results


def to_unit_length(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scales the rows in place. One of zeros stays so."""
    import numpy as np

    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)).astype(np.float32)[:, None]
    np.divide(vectors, lengths, out=vectors, where=lengths > 0)
    return vectors


def batches(lengths: Sequence[int], n_tokens: int, n_texts: int) -> Iterator[list[int]]:
    """The indices for each batch: the longest texts that are left, and the shortest to fill it up.

    A text of more than `n_tokens` has one to itself.
    """
    waiting = deque(sorted(range(len(lengths)), key=lengths.__getitem__))
    while waiting:
        batch = [waiting.pop()]
        room = n_tokens - lengths[batch[0]]
        while waiting and len(batch) < n_texts and lengths[waiting[0]] <= room:
            batch.append(waiting.pop() if lengths[waiting[-1]] <= room else waiting.popleft())
            room -= lengths[batch[-1]]
        yield batch
