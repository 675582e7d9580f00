"""Guesses from the model's own multi-token head, which reads along inside the target's context."""

from collections.abc import Iterator, Sequence
from itertools import count

from llama._native.context import ContextHandle
from llama._native.draft import head_logits, use_head
from llama.speculation.drafter import Drafter, Guess, best_guess


class Head(Drafter):
    kind = "head"

    def __init__(self, target: ContextHandle) -> None:
        use_head(target)
        self._target = target

    def guesses(self, seq: int, tokens: Sequence[int]) -> Iterator[Guess]:
        token = tokens[-1]
        for position in count(len(tokens) - 1):
            if (logits := head_logits(self._target, seq, position, token)) is None:
                return
            guess = best_guess(logits)
            yield guess
            token = guess.token

    def forget(self, seq: int) -> None:
        """It sees for itself what becomes of a sequence."""
