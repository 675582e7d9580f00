"""What a source of guesses provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Kind = Literal["lookup", "head", "model"]

PROBABILITY_GRADES = (0.2, 0.4, 0.6, 0.8, 0.95)
"""The probabilities at which a network's guess passes to the next grade."""


class Guess(NamedTuple):
    token: int
    grade: int
    """How sure its source is. The speculator learns how often each grade is right."""


class Drafter(ABC):
    """A sequence's tokens only grow from call to call, until it is forgotten."""

    kind: ClassVar[Kind]
    is_free: ClassVar[bool] = False
    """Whether guessing takes no time to speak of."""
    expected_odds: ClassVar[tuple[float, ...]] = (0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
    """For each grade, how often it is taken to be right before any has been checked."""

    def catch_up(self, seq: int, tokens: Sequence[int]) -> bool:
        """Reads what it has missed, or as much as one step has time for. Returns whether it is ready to guess."""
        return True

    @abstractmethod
    def guesses(self, seq: int, tokens: Sequence[int]) -> Iterator[Guess]:
        """The tokens that follow, each worked out only when it is asked for."""

    @abstractmethod
    def forget(self, seq: int) -> None:
        """The sequence's next tokens need not continue its last."""


def best_guess(logits: NDArray[np.float32]) -> Guess:
    import numpy as np

    token = int(logits.argmax())
    with np.errstate(invalid="ignore"):  # A broken draft only guesses badly.
        probability = 1 / float(np.exp(logits - logits[token]).sum())
    return Guess(token, bisect(PROBABILITY_GRADES, probability))
