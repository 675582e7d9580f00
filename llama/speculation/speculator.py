"""What the generation loop asks for guesses, and tells how they fared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from time import perf_counter

from llama._native.model import ModelHandle
from llama.speculation.depth import AdaptiveDepth
from llama.speculation.drafter import Drafter, Kind

TAIL = 8
"""The tokens that are compared to see whether a sequence continues what was last seen of it."""


@dataclass(frozen=True)
class SpeculationCounters:
    """What speculation has done so far, over all requests."""

    kind: Kind
    """Where the guesses come from: "lookup", "head" or "model"."""
    steps: int = 0
    """The model's steps, with or without guesses, counted for each sequence."""
    proposed: int = 0
    """The guesses that the model has checked."""
    accepted: int = 0
    """Those that were right. Each saved a step."""
    seconds: float = 0
    """The time spent guessing."""

    @property
    def acceptance(self) -> float:
        """`accepted` over `proposed`, or 0 before any guess."""
        return self.accepted / self.proposed if self.proposed else 0


class Speculator:
    """Serves the sequences of one context, from one thread at a time."""

    def __init__(self, drafter: Drafter, target: ModelHandle, max_depth: int, adaptive: bool) -> None:
        self._drafter = drafter
        self._is_eog = target.is_eog
        self._max_depth = max_depth
        self._depth = AdaptiveDepth(drafter, redoes_rejected_steps=target.has_state) if adaptive else None
        self._ends: dict[int, tuple[int, list[int]]] = {}  # each sequence's length and last tokens, as last seen
        self._seconds = 0.0
        self.counters = SpeculationCounters(drafter.kind)

    def propose(self, seq: int, tokens: Sequence[int], limit: int) -> list[int]:
        """Up to `limit` guesses at what follows `tokens`, whose last the target has not decoded yet."""
        if limit < 1 or not tokens:
            return []
        start = perf_counter()
        length, tail = self._ends.get(seq, (0, []))
        if list(tokens[length - len(tail) : length]) != tail:
            self.forget(seq)
        self._ends[seq] = len(tokens), list(tokens[-TAIL:])

        guesses = self._depth.choose(seq, tokens) if self._depth else _all_guesses(self._drafter, seq, tokens)
        drafts = list(takewhile(self._is_worth_checking, islice(guesses, min(limit, self._max_depth))))
        self._seconds += perf_counter() - start
        return drafts

    def _is_worth_checking(self, guess: int) -> bool:
        """Nothing follows the end, and no model writes the vectors of media."""
        return guess >= 0 and not self._is_eog(guess)

    def verified(self, seq: int, n_proposed: int, n_accepted: int, seconds: float, n_batch_tokens: int) -> None:
        """Takes the outcome of a step, with or without guesses. The time and the size are those of its whole batch."""
        old = self.counters
        self.counters = SpeculationCounters(
            old.kind, old.steps + 1, old.proposed + n_proposed, old.accepted + n_accepted, self._seconds
        )
        if self._depth:
            self._depth.note_step(n_proposed, n_accepted, seconds, n_batch_tokens)

    def forget(self, seq: int) -> None:
        """The sequence's next tokens need not continue its last."""
        self._ends.pop(seq, None)
        self._drafter.forget(seq)
        if self._depth:
            self._depth.forget(seq)


def _all_guesses(drafter: Drafter, seq: int, tokens: Sequence[int]) -> Iterator[int]:
    if drafter.catch_up(seq, tokens):
        yield from (guess.token for guess in drafter.guesses(seq, tokens))
