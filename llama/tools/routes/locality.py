"""How unevenly experts are used, and how well a token's can be foreseen. Each figure is over the decoded tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from llama.tools.routes.replays import DEFAULT_CACHE
from llama.tools.routes.trace import Trace

_NEVER = -(1 << 30)


@dataclass(frozen=True, slots=True)
class Popularity:
    by_rank: list[float]
    """The share of a layer's choices that go to its most used expert, its second, and so on: the mean of the layers."""
    entropy: list[float]
    """Of each layer's choices, in bits."""
    n_unused: int

    def top(self, count: int) -> float:
        return sum(self.by_rank[:count])


@dataclass(frozen=True, slots=True)
class Reuse:
    """A token against those before it."""

    depth: int
    overlap: float
    """The share of its experts that the token so far back chose too."""
    retention: float
    """The share that any of the last so many chose."""
    held: float
    """The experts of a layer that those chose between them."""


def popularity(trace: Trace) -> Popularity:
    counts = np.array([chosen[trace.is_decoded].sum(axis=0) for chosen in _layers(trace)])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    entropy = -(shares * np.log2(shares, np.zeros_like(shares), where=shares > 0)).sum(axis=1)
    by_rank = np.sort(shares)[:, ::-1].mean(axis=0)
    return Popularity(by_rank.tolist(), entropy.tolist(), int((counts == 0).sum()))


def reuse(trace: Trace, depths: Sequence[int]) -> list[Reuse]:
    """Depths that the trace is too short for are left out."""
    sums = np.zeros((len(depths), 4))
    for chosen in _layers(trace):
        decoded = trace.is_decoded[chosen.any(axis=1)]
        ran = chosen[chosen.any(axis=1)]
        index = np.arange(len(ran), dtype=np.int32)[:, None]
        age = index - np.maximum.accumulate(np.where(ran, index, _NEVER))  # After each token.
        for row, depth in zip(sums, depths, strict=True):
            at = np.flatnonzero(decoded[depth:]) + depth
            now, held = ran[at], age[at - 1] < depth
            row[:] += len(at), (now & ran[at - depth]).sum(), (now & held).sum(), held.sum()
    return [
        Reuse(depth, overlap / count / trace.n_used, retained / count / trace.n_used, held / count)
        for depth, (count, overlap, retained, held) in zip(depths, sums.tolist(), strict=True)
        if count
    ]


def predictors(trace: Trace) -> dict[str, float]:
    """The share of a token's experts that each names, given as many guesses as the token has choices."""
    experts, decoded = trace.experts, trace.is_decoded
    found = {"chance": trace.n_used / trace.n_experts}
    guesses = {"last token": np.concatenate([np.full_like(experts[:1], -1), experts[:-1]])}
    guesses["frequency"] = _most_used_of_late(trace)
    if trace.early is not None:
        guesses["early gate"] = trace.early
    for name, guess in guesses.items():
        scored = decoded[:, None] & (guess[..., 0] >= 0) & (experts[..., 0] >= 0)
        if scored.any():
            real, guessed = experts[scored], guess[scored]
            found[name] = sum(int((real == column[:, None]).sum()) for column in guessed.T) / real.size
    return found


def _most_used_of_late(trace: Trace) -> NDArray[np.int16]:
    """By counts that fade as the default policy's do."""
    guesses = np.full_like(trace.experts, -1)
    scores = np.zeros((trace.n_layers, trace.n_experts + 1))  # The last column takes the -1s.
    layers, kept = np.arange(trace.n_layers)[:, None], 1 - 1 / DEFAULT_CACHE.memory
    for token in range(1, len(guesses)):
        scores *= kept
        scores[layers, trace.experts[token - 1]] += 1
        guesses[token] = np.argsort(-scores[:, :-1], kind="stable")[:, : trace.n_used]
    return guesses


def _layers(trace: Trace) -> Iterator[NDArray[np.bool_]]:
    """Whether each token chose each expert, a layer at a time."""
    for layer in range(trace.n_layers):
        chosen = np.zeros((len(trace.tokens), trace.n_experts + 1), bool)  # The last column takes the -1s.
        np.put_along_axis(chosen, trace.experts[:, layer], True, axis=1)
        yield chosen[:, :-1]
