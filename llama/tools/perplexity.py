"""Measures how well models predict a text, and how far they stray from a base model."""

import logging
import math
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from llama._native.gguf import Header, block_size
from llama.context import Context
from llama.convert.files import expand_home, quote
from llama.convert.resolve import resolve_unquantized
from llama.errors import ModelFormatError
from llama.model import Model, handle_of
from llama.tools.corpus import Progress, cut_into_chunks
from llama.tools.imatrix_file import refuse_imatrix_as_model

logger = logging.getLogger(__name__)

Source: TypeAlias = Model | str | os.PathLike[str]

PERCENTILES = {"median": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "max": 100}
_BASE_BYTES = 1 << 30  # The base's predictions that are held at once.
_LOGIT_ROWS = 256  # The tokens whose logits are computed at once.


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    error: float
    """The standard error, taking tokens as independent."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Divergence:
    kl: Estimate
    """The mean over tokens of KL(base || model), in nats."""
    kl_percentiles: dict[str, float]
    top_agreement: Estimate
    """The share of tokens at which both find the same one likeliest."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Quality:
    path: Path
    n_bytes: int
    """The size of the weights."""
    bits_per_weight: float
    n_chunks: int
    n_scored: int
    perplexity: Estimate
    divergence: Divergence | None
    source: str = ""
    """The model as it was named."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    base: Quality | None
    models: list[Quality]

    def names(self) -> list[str]:
        """For the base, if any, and then each model: as they were named, without folders if files differ without."""
        qualities = [self.base, *self.models] if self.base else self.models
        typed = [quality.source or str(quality.path) for quality in qualities]
        short = [
            quality.path.name if expand_home(name).absolute() == quality.path.absolute() else name
            for name, quality in zip(typed, qualities, strict=True)
        ]
        return short if len(set(short)) == len(set(typed)) else typed


def measure_quality(
    models: Source | Sequence[Source],
    text: str,
    *,
    base: Source | None = None,
    n_ctx: int = 512,
    n_chunks: int | None = None,
    n_threads: int | None = None,
    load: Callable[[Path], Model] = Model,
    progress: Progress | None = None,
) -> Report:
    """Score the second half of each chunk of a text.

    Args:
        models: Open models, or what `Model` takes. Those that are not open are loaded one at a time.
        base: What to compare them with, which reads the text once for them all. A folder or a repository gives
            its unquantized weights, unless a type is named.
        n_ctx: The tokens in a chunk. Each chunk starts from an empty context.
        n_chunks: The most chunks to use. None: the whole text.
        load: Opens a GGUF file, for choosing a device or other options.
    """
    sources = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    if not sources:
        raise ValueError("there is no model to measure")
    # Every vocabulary is opened first, so that a mistake in the last model does not cost the work on the others.
    if base is None:
        leader, subjects = None, [_Subject.alone(source, text, n_ctx, n_chunks) for source in sources]
        everyone = subjects
    else:
        exact = base if isinstance(base, Model) else resolve_unquantized(base)
        leader = _Subject.alone(exact, text, n_ctx, n_chunks)
        leader.name = _name_of(base)
        subjects = [leader.follower(source) for source in sources]
        everyone = [leader, *subjects]
        _warn_if_quantized(exact.path if isinstance(exact, Model) else exact)

    total, done = sum(len(subject.chunks) for subject in everyone), 0

    def predictions(subject: _Subject, part: slice) -> Iterator[_Prediction]:
        nonlocal done
        with subject.open(load) as model, Context(model, n_ctx, n_threads) as context:
            for chunk in subject.chunks[part]:
                yield from subject.predict(context, chunk)
                done += 1
                if progress:
                    progress(done, total)

    if progress:
        progress(0, total)
    if leader is None:
        for subject in subjects:
            for _ in predictions(subject, slice(None)):
                pass
    else:
        for part in leader.rounds():
            expected = list(predictions(leader, part))
            for subject in subjects:
                subject.compare(expected, predictions(subject, part))
            del expected
    return Report(base=leader.quality() if leader else None, models=[subject.quality() for subject in subjects])


class _Prediction(NamedTuple):
    log_probabilities: NDArray[np.float32]
    top: int


class _Subject:
    """One model, and its score for each token so far."""

    def __init__(self, source: Source, model: Model, chunks: NDArray[np.int32]) -> None:
        self.chunks = chunks
        self.name = _name_of(source)
        self._open_model = source if isinstance(source, Model) else None
        self._path, self._n_vocab = model.path, model.n_vocab
        self._n_bytes = self._n_params = 0
        self._surprises, self._divergences, self._agreements = array("f"), array("f"), array("b")

    @classmethod
    def alone(cls, source: Source, text: str, n_ctx: int, n_chunks: int | None) -> "_Subject":
        with _vocabulary_of(source) as model:
            return cls(source, model, cut_into_chunks(model, text, n_ctx, n_chunks))

    def follower(self, source: Source) -> "_Subject":
        """Another model, which will read this one's chunks."""
        with _vocabulary_of(self._open_model or self._path) as base, _vocabulary_of(source) as model:
            _require_same_vocabulary(base, model)
            return _Subject(source, model, self.chunks)

    def open(self, load: Callable[[Path], Model]) -> AbstractContextManager[Model]:
        model = self._open_model or load(self._path)
        self._n_bytes, self._n_params = model.n_bytes, model.n_params
        return nullcontext(model) if self._open_model else model

    def rounds(self) -> list[slice]:
        """Runs of chunks that are short enough to hold all of their predictions."""
        n_chunks, n_ctx = self.chunks.shape
        step = max(1, _BASE_BYTES // (n_ctx // 2 * self._n_vocab * 4))
        return [slice(start, start + step) for start in range(0, n_chunks, step)]

    def predict(self, context: Context, chunk: NDArray[np.int32]) -> Iterator[_Prediction]:
        tokens, half = chunk.tolist(), len(chunk) // 2
        inputs, targets = tokens[half:-1], tokens[half + 1 :]
        context.reset()
        context.decode(tokens[:half])
        for start in range(0, len(inputs), _LOGIT_ROWS):
            rows = slice(start, start + _LOGIT_ROWS)
            # A row at a time, so that each pass over it finds it in the processor's cache.
            for logits, target in zip(context.decode(inputs[rows], all_logits=True), targets[rows], strict=True):
                prediction = self._normalize(logits)
                self._surprises.append(-prediction.log_probabilities[target])
                yield prediction

    def _normalize(self, logits: NDArray[np.float32]) -> _Prediction:
        top = int(logits.argmax())
        if not math.isfinite(float(logits[top]) - float(logits.min())):
            raise ModelFormatError(f"'{self._path}' gives logits that are not finite: its weights are damaged")
        logits -= logits[top]
        logits -= np.log(np.exp(logits).sum())
        return _Prediction(logits, top)

    def compare(self, expected: list[_Prediction], found: Iterator[_Prediction]) -> None:
        for (log_p, base_top), (log_q, top) in zip(expected, found, strict=True):
            terms = np.subtract(log_p, log_q, out=log_q)
            terms *= np.exp(log_p)
            self._divergences.append(max(terms.sum(), 0))  # Rounding can take a tiny one below zero.
            self._agreements.append(top == base_top)

    def quality(self) -> Quality:
        surprise = _mean(self._surprises)
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(surprise.value))
        return Quality(
            path=self._path,
            source=self.name,
            n_bytes=self._n_bytes,
            bits_per_weight=8 * self._n_bytes / self._n_params,
            n_chunks=len(self.chunks),
            n_scored=len(self._surprises),
            perplexity=Estimate(perplexity, perplexity * surprise.error),
            divergence=self._divergence() if self._divergences else None,
        )

    def _divergence(self) -> Divergence:
        percentiles = np.percentile(self._divergences, list(PERCENTILES.values())).tolist()
        return Divergence(
            kl=_mean(self._divergences),
            kl_percentiles=dict(zip(PERCENTILES, percentiles, strict=True)),
            top_agreement=_mean(self._agreements),
        )


def _mean(samples: Sequence[float]) -> Estimate:
    values = np.asarray(samples, np.float64)
    return Estimate(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values)))


def _warn_if_quantized(base: Path) -> None:
    if any(block_size(tensor.type) > 1 for tensor in Header(base, all_parts=True).tensors()):
        logger.warning("the base '%s' is quantized, so this is not the divergence from the original model", base)


def _name_of(source: Source) -> str:
    return os.fspath(source.path if isinstance(source, Model) else source)


def _vocabulary_of(source: Source) -> AbstractContextManager[Model]:
    if isinstance(source, Model):
        return nullcontext(source)
    refuse_imatrix_as_model(source)
    return Model(source, vocab_only=True)


def _require_same_vocabulary(base: Model, model: Model) -> None:
    complaint = f"'{model.path}' and the base '{base.path}' have different vocabularies"
    if model.n_vocab != base.n_vocab:
        raise ValueError(f"{complaint}, of {model.n_vocab} and {base.n_vocab} tokens")
    for token in range(base.n_vocab):
        if (name := handle_of(model).name(token)) != (base_name := handle_of(base).name(token)):
            raise ValueError(f"{complaint}: token {token} is {quote(name)} and {quote(base_name)}")
